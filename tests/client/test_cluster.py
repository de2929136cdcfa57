from heartbeat_tw.client import Announcer, Directory
from tests.cluster import support
from tests.support.real import Child, eventually


class ClusterTests(support.ClusterCase):
    async def test_killedDaemonLeavesNoGapAndBuriesNobody(self):
        await self.failOver(Child.kill)

    async def test_frozenDaemonLeavesNoGapAndBuriesNobody(self):
        await self.failOver(Child.freeze)

    async def failOver(self, fault):
        first, second = daemons = await self.daemons(2)
        announcer = Announcer([daemon.endpoint for daemon in daemons], "web", "w", ttl=6)
        web, changes = Directory([daemon.url for daemon in daemons], "web"), []
        web.subscribe(lambda member: changes.append(member.state))
        for service in announcer, web:
            service.startService()
            self.addCleanup(service.stopService)
        await eventually(web.members)
        await second.shows(w="up")
        fault(first.child)
        await eventually(lambda: (announcer.daemon, web.daemon) == (second.endpoint, second.url))
        self.assertEqual((web.pick().id, {*changes} - {"stale"}), ("w", {"up"}))
        await announcer.stopService()
        await eventually(lambda: changes[-1] == "left")

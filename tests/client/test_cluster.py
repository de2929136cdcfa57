from heartbeat_tw.client import Announcer, Directory
from tests.client.nginx import nginxCommand
from tests.cluster import support
from tests.support.real import Child, eventually, freePort, listening, scratch

BALANCER = """
upstream daemons {{ server 127.0.0.1:{}; server 127.0.0.1:{}; }}
server {{
    listen 127.0.0.1:{};
    location /hb/ {{ proxy_pass http://daemons/; proxy_set_header Host localhost; }}
}}
"""


class ClusterTests(support.ClusterCase):
    def start(self, service):
        service.startService()
        self.addCleanup(service.stopService)
        return service

    async def test_behindARoundRobinBalancerAndThroughAFailover(self):
        first, second = daemons = await self.daemons(2)
        here, port = scratch(self), freePort()
        site = BALANCER.format(first.httpPort, second.httpPort, port)
        Child(self, *nginxCommand(here, site), "-g", "master_process off;")
        announcer = self.start(Announcer([daemon.endpoint for daemon in daemons], ttl=9))
        for number in range(2001):  # two pages
            announcer.add("web", f"m{number}")
        await announcer.whenRegistered()
        await second.shows(m2000="up")
        await eventually(lambda: listening(port))

        balanced = self.start(Directory(f"http://127.0.0.1:{port}/hb/", "web"))
        direct = self.start(Directory([daemon.url for daemon in daemons], "web", timeout=3))
        changes = []
        for web in balanced, direct:
            await web.whenReady()
            web.subscribe(lambda member: changes.append(member.state))
        announcer.add("web", "new")
        await eventually(lambda: len(balanced.members()) == 2002 and not balanced.outOfDate)
        self.assertEqual((here / "access.log").read_text().count("GET /hb/v1/services"), 2)

        first.child.freeze()
        await eventually(lambda: announcer.daemon == second.endpoint and announcer.registered)
        await announcer.stopService()
        await eventually(lambda: not direct.members("up", "stale", "down"))
        self.assertEqual((direct.daemon, {*changes} - {"stale"}), (second.url, {"up", "left"}))

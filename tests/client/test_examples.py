import re

from twisted.trial.unittest import TestCase

from tests.support.daemon import Daemon
from tests.support.real import ROOT, Child, eventually, freePort

WORKER, CLIENT = ROOT / "examples" / "worker.py", ROOT / "examples" / "worker_client.py"


class WorkerExampleTests(TestCase):
    async def answersComeFrom(self, client, *names):
        """Wait for six fresh answers in a row that come from these workers, and from each."""
        start = len(client.output)

        def check():
            latest = re.findall(r"answer \d+ from (\w+)\n", client.output[start:])[-6:]
            return len(latest) == 6 and set(latest) == set(names)

        await eventually(check, 40, f"answers from {names}")

    async def killAndFreeze(self, client, workers):
        await self.answersComeFrom(client, "a", "b", "c")
        workers["a"].kill()
        workers["b"].freeze()
        await self.answersComeFrom(client, "c")

    async def test_withARegistry(self):
        daemon = await Daemon(self).start()
        client = Child.python(self, CLIENT, "--registry", daemon.url)
        workers = {
            name: Child.python(self, WORKER, name, 0, "--registry", daemon.endpoint)
            for name in "abc"
        }
        await self.killAndFreeze(client, workers)
        await client.says("a: down")
        await client.says("b: down")
        workers["b"].thaw()
        await self.answersComeFrom(client, "b", "c")
        workers["c"].process.terminate()
        await client.says("c: left")
        self.assertEqual(await workers["c"].exits(), 0)
        await self.answersComeFrom(client, "b")

    async def test_withNoRegistry(self):
        ports = {name: freePort() for name in "abc"}
        workers = {name: Child.python(self, WORKER, name, port) for name, port in ports.items()}
        client = Child.python(self, CLIENT, *(f"tcp:127.0.0.1:{port}" for port in ports.values()))
        await self.killAndFreeze(client, workers)
        workers["b"].thaw()
        await self.answersComeFrom(client, "b", "c")

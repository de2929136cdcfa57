import os
import re
import shlex

from twisted.trial.unittest import TestCase

from heartbeat_tw._daemon.options import Options
from tests.support.daemon import Daemon
from tests.support.real import ROOT, Child, need, scratch


class ExampleTests(TestCase):
    async def test_aCronJobBeatsOnlyWhenItSucceeds(self):
        need("curl")
        daemon = await Daemon(self, token="s3cret").start()
        settings = {"HEARTBEAT_URL": daemon.url, "HEARTBEAT_TOKEN_FILE": daemon.directory / "token"}
        environment = {"PATH": os.environ["PATH"], **settings}
        for job, status in ("true", 0), ("false", 1):
            child = Child(
                self, "sh", ROOT / "examples/cron_job.sh", job, "25h", job, env=environment
            )
            self.assertEqual(await child.exits(), status, child.output)
        members = await daemon.members("cron")
        self.assertEqual({id: member["ttl"] for id, member in members.items()}, {"true": 90000})

    def test_theSystemdUnitsFlagsAreAccepted(self):
        (directory := scratch(self)).joinpath("token").write_text("s3cret\n")
        unit = (ROOT / "examples/heartbeat.service").read_text().replace("\\\n", " ")
        flags = re.search(r"^ExecStart=.* --pidfile= heartbeat (.*)", unit, re.MULTILINE)[1]
        options = Options()
        options.parseOptions(shlex.split(re.sub(r"\$\{\w+_DIRECTORY}", str(directory), flags)))
        self.assertEqual((options["token"], options["http"]), ("s3cret", "tcp:8741"))

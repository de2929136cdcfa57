import re
import shlex

from twisted.trial.unittest import TestCase

from heartbeat_tw._daemon.options import Options
from tests.support.real import ROOT, scratch


class ExampleTests(TestCase):
    def test_theSystemdUnitsFlagsAreAccepted(self):
        (directory := scratch(self)).joinpath("token").write_text("s3cret\n")
        unit = (ROOT / "examples/heartbeat.service").read_text().replace("\\\n", " ")
        flags = re.search(r"^ExecStart=.* --pidfile= heartbeat (.*)", unit, re.MULTILINE)[1]
        options = Options()
        flags = re.sub(r"\$\{STATE_DIRECTORY}|/etc/heartbeat", str(directory), flags)
        options.parseOptions(shlex.split(flags))
        self.assertEqual((options["tokens"].write, options["http"]), (["s3cret"], "tcp:8741"))
        # systemd gives up after five starts in ten seconds.
        self.assertGreater(int(re.search(r"^RestartSec=(\d+)$", unit, re.MULTILINE)[1]), 2)

"""Each way of installing gives a `twistd heartbeat` that runs away from the checkout."""

import shutil
import site
import subprocess
import sys
import zipfile
from pathlib import Path

from twisted.trial.unittest import TestCase

from tests.support.daemon import Daemon
from tests.support.real import ROOT, need, scratch

SOURCES = ("heartbeat_tw", "twisted", "setup.cfg", "pyproject.toml", "README.md", "LICENSE")


class InstallTests(TestCase):
    timeout = 300

    def setUp(self):
        self.home = scratch(self)
        self.source = self.home / "source"
        self.source.mkdir()
        for name in SOURCES:
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(
                ROOT / name, self.source / name
            )
        # An environment with our dependencies. Their .pth files, and so this checkout, stay out.
        self.call(sys.executable, "-m", "venv", "--without-pip", "venv")
        self.python = self.home / "venv/bin/python"
        (self.packages,) = self.home.glob("venv/lib/*/site-packages")
        for entry in Path(site.getsitepackages()[0]).iterdir():
            if entry.name == "twisted":  # Plugins are installed into it.
                ours = shutil.ignore_patterns("heartbeat_*", "dropin.cache", "test")
                shutil.copytree(entry, self.packages / entry.name, ignore=ours)
            elif "heartbeat_tw" not in entry.name and entry.suffix != ".pth":
                (self.packages / entry.name).symlink_to(entry)

    def call(self, *command, cwd=None):
        done = subprocess.run(command, cwd=cwd or self.home, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def build(self, kind):
        self.call(self.python, "-m", "build", "--no-isolation", kind, "-o", "dist", "source")
        (built,) = (self.home / "dist").iterdir()
        return built

    async def installAndRun(self, *what, runner=None):
        offline = ("--no-deps", "--no-index", "--no-build-isolation")
        self.call(self.python, "-m", "pip", "install", *offline, *what)
        where = self.call(self.python, "-c", "import heartbeat_tw; print(heartbeat_tw.__file__)")
        self.assertTrue(Path(where).resolve().is_relative_to(self.home.resolve()), where)
        daemon = Daemon(self)
        daemon.runner = (self.python, *(runner or daemon.runner[1:]))
        await daemon.start()
        await daemon.beat("a")
        self.assertEqual(await daemon.states(), {"a": "up"})
        self.assertIn("<title>", await daemon.ok("GET", "/"))
        daemon.kill()
        return daemon

    async def test_wheel(self):
        wheel = self.build("--wheel")
        with zipfile.ZipFile(wheel) as archive:
            self.assertIn("heartbeat_tw/py.typed", archive.namelist())
            self.assertNotIn("twisted/__init__.py", archive.namelist())
        daemon = await self.installAndRun(wheel)
        # With no plugin cache, a plugin that imported the reactor would break this.
        (self.packages / "twisted/plugins/dropin.cache").unlink()
        daemon.runner += ("--reactor=poll",)
        await daemon.start()
        self.assertIn("PollReactor", daemon.child.output)

    async def test_sdistUnderTwist(self):
        await self.installAndRun(self.build("--sdist"), runner=("-m", "twisted"))

    async def test_gitURL(self):
        git = (need("git"), "-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for step in ("init", "add .", "commit -m test"):
            self.call(*git, *step.split(), cwd=self.source)
        await self.installAndRun(f"git+{self.source.as_uri()}")

    async def test_editable(self):
        await self.installAndRun("--editable", self.source)


class ImportTests(TestCase):
    def test_importingIsLight(self):
        code = "import sys, heartbeat_tw; print(*sys.modules)"
        loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
        heavy = {"twisted.internet.reactor", "twisted.web", "treq", "sqlite3", "kazoo"}
        self.assertIn("heartbeat_tw", loaded)
        self.assertEqual(heavy & set(loaded), set())

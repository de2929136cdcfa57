"""The manual's snippets run, its links lead somewhere, and it covers every public name."""

import ast
import importlib
import re
import sys

from twisted.trial.unittest import TestCase

from heartbeat_tw._daemon.options import Options
from tests.support.manual import PAGES, blocks, script
from tests.support.real import ROOT, Child, scratch


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


class DocsTests(TestCase):
    async def test_snippets(self):
        """A `python` block runs, after those above it. A `py` block is only compiled."""
        ran = 0
        for page in PAGES:
            for block in blocks(page, "py"):
                compile(block, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if program := script(page):
                child = Child(self, sys.executable, "-c", program, cwd=scratch(self))
                self.assertEqual(await child.exits(), 0, f"{page.name}:\n{child.output}")
                self.assertNotIn("Traceback", child.output, page.name)
                ran += 1
        self.assertGreater(ran, 3)

    def test_links(self):
        for page in PAGES:
            for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
                path, _, anchor = link.partition("#")
                target = page.parent / path if path else page
                self.assertTrue(target.exists(), f"{page.name}: {link}")
                if anchor:
                    self.assertIn(anchor, anchors(target), f"{page.name}: {link}")

    def test_everyPublicNameAndFlagIsInAReference(self):
        references = [ROOT / "docs/timer.md", *ROOT.glob("docs/reference-*.md")]
        text = "".join(page.read_text("utf-8") for page in references)
        names = [
            f"--{flag.rstrip('=')}" for flag in Options().longOpt if flag not in ("help", "version")
        ]
        for module in ("", ".client", ".interfaces", ".prometheus", ".testing"):
            names += importlib.import_module(f"heartbeat_tw{module}").__all__
        self.assertEqual([name for name in names if not re.search(rf"{name}\b", text)], [])

"""The how-tos' own text, for the tests that follow it."""

import re

from tests.support.real import ROOT


def page(name):
    return (ROOT / "docs" / "how-to" / f"{name}.md").read_text("utf-8")


def blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.M | re.S)


def block(name, language, holding):
    [found] = [text for text in blocks(name, language) if holding in text]
    return found

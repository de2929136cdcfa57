"""The how-tos' own text, for the tests that follow it."""

from tests.support import manual

HOW_TO = manual.ROOT / "docs" / "how-to"


def page(name):
    return (HOW_TO / f"{name}.md").read_text("utf-8")


def blocks(name, language):
    return manual.blocks(HOW_TO / f"{name}.md", language)


def block(name, language, holding):
    [found] = [text for text in blocks(name, language) if holding in text]
    return found

"""The pages under docs/ stay true to the code and to each other."""

import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from typer.main import get_command

import bitmill
import write_api_reference
from bitmill.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def parsed(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    tokens = parsed(page)
    titles = [tokens[place + 1].content for place, each in enumerate(tokens) if each.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    inline = (child for token in parsed(page) for child in token.children or ())
    targets = (each.attrs.get("href") or each.attrs.get("src") for each in inline)
    return {target for target in targets if target and "://" not in target}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    def resolves(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not resolves(link)] == []


def test_the_api_reference_is_current_and_whole():
    written = write_api_reference.PAGE.read_text(encoding="utf-8")
    assert written == write_api_reference.page(), "Run: python scripts/write_api_reference.py"
    assert [name for name in bitmill.__all__ if f"`bitmill.{name}`" not in written] == []


def test_every_command_and_option_is_in_the_synopsis_and_has_help():
    text = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
    for name, command in get_command(app).commands.items():
        [synopsis] = re.findall(rf"^bitmill {name}\b.*", text.split("```")[1], re.MULTILINE)
        for parameter in command.params:
            assert parameter.help, (name, parameter.name)
            flags = [flag for flag in parameter.opts if flag.startswith("-") and flag != "--json"]
            assert not flags or any(flag in synopsis for flag in flags), (name, flags)

"""Every link in the Markdown files, and every page of the manual that the code names, leads somewhere."""

import re

import pytest

from tests.manual_screenshots import FOLDER, PICTURES
from tests.support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
SOURCES = ("benchmarks", "dashboard", "deploy", "headroom", "integrations", "jobs", "nodes", "policies", "templates")
TEXT_SUFFIXES = {".py", ".html", ".env", ".service", ".yaml", ".yml", ".conf", ".lua"}


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def links(page):
    return re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, folder, page=None):
    path, _, anchor = link.partition("#")
    target = folder / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_links_resolve(page):
    assert [link for link in links(page) if not resolves(link, page.parent, page)] == []


def test_the_pages_that_other_files_name_exist():
    files = [path for folder in SOURCES for path in (ROOT / folder).rglob("*") if path.suffix in TEXT_SUFFIXES]
    text = "\n".join(path.read_text(encoding="utf-8", errors="replace") for path in [*files, *PAGES])
    named = set(re.findall(r"(?<![\w/])docs/[\w/-]+\.md(?:#[\w-]+)?", text))
    assert len(named) > 10
    assert [link for link in named if not resolves(link, ROOT)] == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {(index.parent / link.partition("#")[0]).resolve() for link in links(index)}
    assert set(ROOT.glob("docs/**/*.md")) - listed == {index}


def test_the_script_takes_exactly_the_pictures_that_are_shown():
    shown = {(page.parent / link).resolve() for page in PAGES for link in links(page) if link.endswith(".png")}
    assert shown == {FOLDER / f"{name}.png" for name in PICTURES} == set(FOLDER.iterdir())

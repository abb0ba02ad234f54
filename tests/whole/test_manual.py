"""The manual says only what the program does. tests/real/test_documented_commands.py runs its commands."""

import re
import runpy
import shlex

import pytest
from manual import PAGES, ROOT, blocks

from dsdoctor.cli import COMMANDS, build_parser


def test_the_problem_reference_is_current():
    generated = runpy.run_path(ROOT / "docs/generate.py")["problems"]()
    assert (ROOT / "docs/problems.md").read_text() == generated, "run: python docs/generate.py problems"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_every_command_and_option_is_documented():
    text = "\n".join(page.read_text() for page in PAGES)
    commands = build_parser().get_default("commands")
    options = {
        tuple(each.option_strings) for name in COMMANDS for each in commands[name]._actions if each.dest != "help"
    }
    missing = [names for names in options if names and not any(re.search(rf"{name}\b", text) for name in names)]
    assert missing + [name for name in COMMANDS if f"dsdoctor {name}" not in text] == []


def test_nothing_installs_the_strangers_package():
    for page in (*PAGES, *filter(lambda path: path.is_file(), ROOT.glob("docs/examples/**/*.*[!c]"))):
        assert not re.search(r"(pipx?|tool) install( -\S+)* ['\"]?dsdoctor\b(?![/-])", page.read_text()), page


def test_the_readme_gives_the_test_command_that_ci_runs():
    (command,) = [shlex.split(block) for block in blocks(PAGES[0], "sh") if block.startswith("tests/")]
    assert shlex.join(command) in (ROOT / ".ci/run").read_text().splitlines()

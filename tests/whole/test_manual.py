"""The manual says only what the program does. tests/real/test_documented_commands.py runs its commands."""

import re
import runpy
import shlex

import pytest
from manual import PAGES, ROOT, blocks

from dsdoctor.cli import COMMANDS, build_parser


@pytest.mark.parametrize("name", ["problems", "facts"])
def test_a_generated_page_is_current(name):
    generated = runpy.run_path(ROOT / "docs/generate.py")[name]()
    is_current = (ROOT / f"docs/{name}.md").read_text() == generated  # A diff of these long pages would be slow.
    assert is_current, f"run: python docs/generate.py {name}"


@pytest.mark.parametrize("name", ["architecture.md", "plugins.md", "testing.md"])
def test_the_source_files_that_a_page_names_exist(name):
    paths = re.findall(r"`((?:dsdoctor|checks|recipes|tests|benchmarks)/[\w./]*)`", (ROOT / "docs" / name).read_text())
    assert [path for path in paths if "NAME" not in path and not (ROOT / path).exists()] == []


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

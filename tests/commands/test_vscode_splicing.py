"""Merging into launch.json, against json5 as a second reader."""

import json
from pathlib import Path

import json5
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsdoctor.commands.vscode.configuration import OURS
from dsdoctor.commands.vscode.splicing import merged
from dsdoctor.job import jsonc

NEW = {"name": "新", "type": "debugpy", "args": ["--a", 'b "c" // d'], "env": {"A": None}, "justMyCode": False}
SAMPLE = (Path(__file__).parents[1] / "data/samples/launch.json").read_text()
GAPS = st.sampled_from(["", " ", "\n\t", "\r\n  ", ' // ] , "x\n', "/* }, */", "\n  // 注释\n  "])
OTHER = ['{ "name" : "a//b" , "args" : [ "]" , ] }', '{ "name" : 1 }', "null"]


@st.composite
def files(draw):
    entries = " , ".join(draw(st.lists(st.sampled_from(OTHER), max_size=2)))
    members = [f'"configurations" : [ {entries} {"," * bool(entries and draw(st.booleans()))} ]', '"version" : "0.2.0"']
    members = draw(st.permutations(members))[: draw(st.integers(0, 2))]
    tokens = f"{{ {' , '.join(members)} {',' * bool(members and draw(st.booleans()))} }}".split()
    return draw(st.sampled_from(["", "\ufeff"])) + "".join(draw(GAPS) + token for token in [*tokens, ""])


def is_inside(old, new):
    remaining = iter(new)
    return all(character in remaining for character in old)


@settings(max_examples=100)
@given(files())
def test_merging_only_inserts(text):
    result = merged(text, [NEW], OURS)
    before = json5.loads(text.removeprefix("\ufeff"))
    assert jsonc.parse(text).value == before and is_inside(text, result)
    assert jsonc.parse(result).value == {**before, "configurations": [*before.get("configurations", []), NEW]}
    assert merged(result, [NEW], OURS) == result


@pytest.mark.parametrize("text", ["", "\ufeff", "// nothing yet", "{}", '{"configurations": []}'])
def test_a_file_with_no_configuration(text):
    result = merged(text, [NEW], OURS)
    assert json5.loads(result.removeprefix("\ufeff"))["configurations"] == [NEW] and is_inside(text, result)


def test_an_update_keeps_the_users_variables_and_the_comments_among_the_arguments():
    text = '{"configurations": [{"name": "新", "env": {"MINE": "1", "A": "2"}, "args": ["x", // tuned\n]}]}'
    result = merged(text, [NEW], OURS)
    (entry,) = json5.loads(result)["configurations"]
    assert (entry["env"], entry["args"]) == ({"MINE": "1", "A": None}, NEW["args"]) and "// tuned" in result


def test_the_files_own_line_ends_and_indentation_are_used():
    added = merged(SAMPLE.replace("\n", "\r\n"), [NEW], OURS)
    assert '\r\n\t\t{\r\n\t\t\t"name": "新",\r\n' in added and "\n" not in added.replace("\r\n", "")


def test_an_update_keeps_comments_and_the_users_own_keys():
    text = SAMPLE.replace('"request"', '"console": "mine", // why\n\t\t\t"request"')
    wanted = {"name": "old", "type": "debugpy", "request": "launch", "module": "m", "args": ["a"], "justMyCode": False}
    result = merged(text, [wanted], OURS)
    del wanted["justMyCode"]
    assert json5.loads(result)["configurations"] == [{**wanted, "console": "mine"}]
    assert all(comment in result for comment in ("// why", "/* launcher */", "keep this comment"))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{\n"a": 1\n"b": 2}', "line 3: expected a comma"),
        ('{\n"a": "b\n}', "line 2: a string is not closed"),
        ("{\n/* a\n}", "line 2: a comment is not closed"),
        ("{'a': 1}", "line 1"),
        ("{}\n{}", "line 2: expected the end"),
        ('{"a": "\\d"}', "escape"),
        ("[" * 1000, "nested"),
    ],
)
def test_a_fault_is_named_with_its_line(text, said):
    with pytest.raises(jsonc.Malformed, match=said):
        jsonc.parse(text)


@given(
    st.recursive(
        st.none() | st.integers() | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=8,
    )
)
def test_any_json_is_read_as_json_reads_it(value):
    assert jsonc.parse(json.dumps(value, ensure_ascii=False)).value == value

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsdoctor import UsageError
from dsdoctor.facts.job import ConfigFaultKind, ConfigReader, Location
from dsdoctor.job.config import parse_config

HERE = Location("ds.json")
NAMES = st.text("ab_ :,{/#中", min_size=1, max_size=4)
BLOCKS = st.recursive(
    st.dictionaries(NAMES, st.integers() | st.booleans() | NAMES, max_size=4),
    lambda inner: st.dictionaries(NAMES, inner | st.integers(), max_size=3),
)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    BLOCKS,
    st.sampled_from([ConfigReader.HJSON, ConfigReader.STRICT_JSON, None]),
    st.sampled_from(["\n", "\r\n", '\n// "a": 1\n']),
)
def test_every_key_is_on_the_line_given(data, reader, line_end):
    text = json.dumps(data, indent=2, ensure_ascii=False).replace("\n", line_end)
    config = parse_config(text, reader, HERE)
    assert config.written == data
    for key, line in config.lines.items():
        assert text.split("\n")[line - 1].strip().startswith(f'"{key.rpartition(".")[2]}":')


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"{}[],:\"'\n #/*\\a1", "'''", "1e999", "\ufeff"]), max_size=12).map("".join))
def test_any_text_is_a_config_or_a_syntax_fault(text):
    config = parse_config(text, ConfigReader.HJSON, HERE)
    assert isinstance(config.written, dict) != any(fault.kind is ConfigFaultKind.SYNTAX for fault in config.faults)


@pytest.mark.parametrize(
    "text", ['{"a":' * 40 + "1" + "}" * 40, "[" * 100_000, " " * 300_000], ids=["deep", "deeper", "large"]
)
def test_past_the_limits_it_is_refused(project, text):
    with pytest.raises(UsageError, match="over"):
        project.job(config=project.write("big.json", text))

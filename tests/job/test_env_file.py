import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsdoctor import UsageError
from dsdoctor.job import env_file

TEXT = st.text("a :'\"$`\\\n;#*~中(){}", max_size=8)
LINES = st.one_of(
    st.builds(env_file.setting, st.sampled_from(["A", "CPATH"]), TEXT | st.none()),
    st.builds(env_file.addition, st.sampled_from(["CPATH", "LIBRARY_PATH"]), TEXT.map("/{}".format), st.booleans()),
)


@settings(max_examples=60)
@given(st.lists(LINES, max_size=4))
def test_it_is_parsed_as_sh_sources_it(tmp_path_factory, lines):
    folder = tmp_path_factory.getbasetemp()
    (folder / env_file.NAME).write_text("\n".join(lines) + "\n")
    env = {"CPATH": "/first", "PATH": "/usr/bin:/bin"}
    output = subprocess.check_output(["sh", "-c", ". ./dsdoctor.env; env -0"], env=env, cwd=folder, text=True)
    sourced = dict(entry.split("=", 1) for entry in output.split("\0") if entry)
    parsed = env_file.applied(env, str(folder))
    (folder / env_file.NAME).unlink()
    assert parsed == {name: value for name, value in sourced.items() if name not in ("PWD", "SHLVL", "_")}


def test_it_is_pending_until_it_is_sourced(tmp_path):
    (tmp_path / env_file.NAME).write_text("\ufeff" + env_file.addition("PATH", "/环境") + "\r\nunset CXX\r\n")
    env = {"PATH": "/bin", "CXX": "gone"}
    assert env_file.is_pending(str(tmp_path), env)
    assert not env_file.is_pending(str(tmp_path), env_file.applied(env, str(tmp_path)))


@pytest.mark.parametrize("line", ["touch ran", "export A=$(touch ran)", "module load gcc", "exit 1"])
def test_it_is_never_executed(tmp_path, line):
    (tmp_path / env_file.NAME).write_text(line)
    with pytest.raises(UsageError, match=r"dsdoctor\.env"):
        env_file.applied({"PATH": "/usr/bin"}, str(tmp_path))
    assert not (tmp_path / "ran").exists()

"""Seeded properties of everything that reads another program's text."""

import subprocess

import pytest
from dsdoctor.checks._diagnosis.visible_devices import first_unusable_entry
from hypothesis import given
from hypothesis import strategies as st

from dsdoctor._util.redact import Redactor
from dsdoctor._util.versions import between, numbers
from dsdoctor.facts import Gpu, Nvidia
from dsdoctor.knowledge.cuda import runs_on
from dsdoctor.probes.alternatives import parse_modules
from dsdoctor.probes.folders import parse_mounts
from dsdoctor.probes.machine import cgroup_limit
from dsdoctor.probes.trial import parse_depfile
from dsdoctor.probing.requirements import unmet_requirements

releases = st.tuples(*[st.integers(0, 30)] * 3)
paths = st.text("ab #$中\t", min_size=1, max_size=12).map("/{}.h".format)
secrets = st.text("abcXYZ0189-_.%!:", min_size=8, max_size=30).map("Q{}Q".format)


def dotted(release):
    return ".".join(map(str, release))


@given(releases, releases, releases, st.sampled_from(["", "+cu124", "a0+ecf3bae.nv25.1", ".dev20250101", "rc1"]))
def test_versions_compare_by_their_release(version, first, before, suffix):
    assert numbers(dotted(version) + suffix) == version
    assert between(dotted(version) + suffix, dotted(first), dotted(before)) == (first <= version < before)


@given(st.lists(paths.filter(lambda path: "\t" not in path), max_size=6))
def test_depfile(headers):
    escaped = (path.replace("$", "$$").replace(" ", "\\ ").replace("#", "\\#") for path in headers)
    assert parse_depfile("a.o: a.cpp " + " \\\n ".join(escaped) + "\n") == headers


def test_depfile_of_a_real_compiler(tmp_path):
    header = tmp_path / "a b#$中.h"
    header.touch()
    output = subprocess.check_output(["g++", "-MM", "-x", "c++", "-"], input=f'#include "{header}"', text=True)
    assert parse_depfile(output) == [str(header)]


@given(st.dictionaries(paths, st.sampled_from(["ext4", "nfs4", "fuse.sshfs"])))
def test_mounts(mounts):
    lines = (
        f"device {path.replace(' ', chr(92) + '040').replace(chr(9), chr(92) + '011')} {kind} rw 0 0\n"
        for path, kind in mounts.items()
    )
    assert parse_mounts("".join(lines)) == mounts


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/slurm/job/step", "slurm/job/memory.max"), ("4:memory:/docker/abc", "memory/memory.limit_in_bytes")],
)
def test_cgroup_limit_of_a_parent(tmp_path, membership, file):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("4096\n")
    (tmp_path / "memory.max").write_text("max\n")
    assert [cgroup_limit(membership, str(tmp_path), total) for total in (8192, 4096)] == [4096, None]


def test_module_listings():
    listing = (
        "/opt/modulefiles:\ngcc/\ngcc/9.3.0(default)\ncompiler/gcc/7.3.1\nCUDA/12.4.0 <L>\nopenmpi/4.1\n/opt/gcc/12:\n"
    )
    assert parse_modules(listing) == ["gcc/9.3.0", "compiler/gcc/7.3.1", "CUDA/12.4.0"]


@given(st.lists(st.integers(-1, 5), min_size=1, unique=True), st.text(max_size=20))
def test_visible_devices(indices, anything):
    nvidia = Nvidia(gpus=tuple(Gpu(index, "A100", f"GPU-{index}") for index in range(4)))
    unusable = first_unusable_entry(",".join(map(str, indices)), nvidia)
    assert bool(unusable) == any(index not in range(4) for index in indices)
    assert bool(unusable and unusable.leaves_none) == (indices[0] not in range(4))
    assert first_unusable_entry("x" + anything, nvidia).leaves_none


@pytest.mark.parametrize(
    ("code", "gpu", "runs"),
    [
        ("sm_86", 89, True),
        ("sm_86", 80, False),
        ("sm_86", 90, False),
        ("compute_86", 120, True),
        ("sm_90a", 90, True),
        ("compute_90a", 100, False),
    ],
)
def test_gpu_code(code, gpu, runs):
    assert runs_on([code], gpu) == runs


def test_requirements():
    requires = ["torch==2.6.0", "numpy<2; python_version < '3.9'", "deepspeed>=1; extra == 'deepspeed'", "absent", "?!"]
    versions = {"torch": "2.6.0a0+ecf3bae.nv25.1", "numpy": "2.0", "deepspeed": "0.9"}
    installed = {
        "a": {"version": "1", "requires": requires},
        **{name: {"version": each} for name, each in versions.items()},
    }
    assert [each["package"] for each in unmet_requirements("3.11.7", installed)] == ["deepspeed", "absent"]


@given(
    secrets,
    st.sampled_from(
        [
            "https://me:{}@host/x",
            "https://{}@host",
            "HF_TOKEN={} x",
            "--api-key {}",
            "--hub_token={}",
            "x?access_token={}&a=1",
            "{{'dbPassword': '{}'}}",
            "PGPASSWORD='{} more'",
            "a=b --secret {}",
            "URL=https://host/?key={}",
        ]
    ),
)
def test_secrets_are_masked(secret, form):
    assert secret not in Redactor({}).text(form.format(secret))
    assert secret not in Redactor({"MY_AUTH": secret}).text(f"failed: ({secret})")


@pytest.mark.parametrize(
    "text",
    [
        "--tokenizer gpt2",
        "--max_tokens=512",
        "TOKENIZERS_PARALLELISM=false",
        "/run/agent.sock",
        "/task-a-very-long-folder-name-here",
        "https://host/a@b",
    ],
)
def test_look_alikes_are_kept(text):
    assert Redactor({"USE_AUTH": "false", "SSH_AUTH_SOCK": "/"}).text(text) == text


@given(st.text())
def test_no_terminal_escape_survives(text):
    assert "\x1b" not in Redactor({}).text(f"\x1b]0;{text}\x1b[31m\x1b")

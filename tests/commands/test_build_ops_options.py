import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from machines import problems, report_on
from packaging.version import Version

from dsdoctor import UsageError, remove_ops
from dsdoctor.cli import main
from dsdoctor.commands import cache
from dsdoctor.commands.build_ops.install import BuiltOps
from dsdoctor.commands.build_ops.options import default_jobs, parse_arch
from dsdoctor.commands.build_ops.wheel import local_version
from dsdoctor.probes.build_ops import store
from dsdoctor.probes.build_ops.graph import wall_seconds
from dsdoctor.probes.machine import cgroup_cores

GIB = 1 << 30


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("8.0;9.0+PTX", "8.0;9.0+PTX"),
        ("sm_80, 86 H100+ptx", "8.0;8.6;9.0+PTX"),
        ("sm_90a,100,12.0,b200", "9.0a;10.0;12.0"),
    ],
)
def test_arch_list(given, expected):
    assert parse_arch(given) == expected


@given(st.text("0189.+,; _aPTXsm$", max_size=12))
def test_any_arch_list_is_refused_or_comes_out_in_torchs_form(text):
    try:
        parsed = parse_arch(text)
    except UsageError as error:
        assert "--arch" in str(error)
    else:
        assert parse_arch(parsed) == parsed and set(parsed) <= set("0189.a;+PTX")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["-j", "0"], "-j must be"),
        (["--cpu", "avx3"], "baseline"),
        (["--arch", ""], "not a GPU architecture"),
        (["--wheel", "/dev/null/x"], "not a folder"),
        (["--ops", "cpu_adm"], "'cpu_adam'"),
        (["--remove", "--ops", "cpu_adm"], "'cpu_adam'"),
        (["--remove", "--ops", ""], "names no op"),
        (["--remove", "--arch", "8.0"], "cannot be used with --arch"),
    ],
)
def test_wrong_usage(capsys, arguments, said):
    assert main(["build-ops", *arguments]) == 2 and said in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cores", "memory", "env", "jobs"),
    [(64, 512 * GIB, {}, 64), (64, 8 * GIB, {}, 4), (8, GIB, {"MAX_JOBS": "x"}, 1), (8, None, {"MAX_JOBS": "3"}, 3)],
)
def test_default_jobs(cores, memory, env, jobs):
    assert default_jobs(cores, memory, env) == jobs


def test_an_empty_list_of_ops_does_not_remove_them_all():
    with pytest.raises(UsageError):
        remove_ops([])


def test_the_time_of_an_op_is_not_the_sum_of_its_parallel_steps():
    steps = [(1000, 9000, "a/0.o"), (1000, 11000, "a/1.o"), (0, 30000, "b/0.o"), (11000, 12500, "a/op.so")]
    log = "# ninja log v6\n" + "".join(f"{start}\t{end}\t17\t{output}\tabc\n" for start, end, output in steps)
    assert wall_seconds(log, {"a/0.o", "a/1.o", "a/op.so"}) == 11.5 and wall_seconds(log, {"c/0.o"}) == 0


def test_cpu_quota_of_a_container(tmp_path):
    (tmp_path / "pod").mkdir()
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert cgroup_cores("0::/pod\n", str(tmp_path)) is None
    (tmp_path / "pod/cpu.max").write_text("250000 100000\n")
    assert cgroup_cores("0::/pod\n", str(tmp_path)) == 3


@pytest.mark.parametrize(
    ("version", "torch", "label"),
    [
        ("0.20.4", "2.14.1+cu130", "torch2.14.1.cu130.cuda.sm90.avx2"),
        (
            "0.20.4+ab12.torch2.6.0.cpu.native",
            "2.6.0a0+ecf3bae.nv25.01",
            "ab12.torch2.6.0a0.ecf3bae.nv25.1.cuda.sm90.avx2",
        ),
    ],
)
def test_a_wheels_version_says_what_it_was_built_for(version, torch, label):
    notes = {
        "fused_adam": {"gpu_code": ["compute_90", "sm_90"], "cpu": ""},
        "cpu_adam": {"gpu_code": [], "cpu": "avx2"},
    }
    local = local_version(version, BuiltOps({"torch": torch, "accelerator_name": "cuda"}, {}, notes))
    assert local == str(Version(local)) == f"0.20.4+{label}"


@pytest.mark.parametrize(
    ("note", "proof", "expected"),
    [
        ({"lacking_features": ["avx512bw", "avx512f"]}, "loaded", {"ops.illegal-instruction": "fail"}),
        ({"lacking_features": ["avx512_fp16"]}, "loaded", {"ops.illegal-instruction": "warn"}),
        ({"torch_release": "2.0.99"}, "stepped", {"ops.built-for-other-torch": "warn"}),
        ({}, "stepped", {}),
    ],
)
def test_check_reads_what_an_op_was_built_for(note, proof, expected):
    op = {
        "name": "async_io",
        "source": "prebuilt",
        "proof": proof,
        "prebuilt": {"accelerator": "cuda", "torch": "2", **note},
    }
    assert problems(report_on(ops=[op])) == expected


def add_entry(tmp_path, name, days_old=0):
    library = tmp_path / "built"
    library.write_bytes(b"code" * 100_000)
    store.add(cache.folder(), name, {"torch": "2.13.0", "accelerator": "cpu", "cpu": "avx2"}, str(library))
    os.utime(os.path.join(cache.folder(), name), (0, time.time() - days_old * cache.DAY))


def test_list_and_prune(tmp_path, capsys):
    for name, days_old in (("cpu_adam-1", 1), ("cpu_lion-2", 40), ("async_io-3", 0)):
        add_entry(tmp_path, name, days_old)
    os.truncate(os.path.join(cache.folder(), "async_io-3", store.DESCRIPTION), 5)
    assert main(["cache"]) == 0 and "cpu avx2" in (listed := capsys.readouterr().out) and "damaged" in listed
    assert main(["cache", "prune", "--format", "json"]) == 0
    assert [entry["op"] for entry in json.loads(capsys.readouterr().out)["entries"]] == ["cpu_adam"]
    assert main(["cache", "prune", "--all"]) == 0 and os.listdir(cache.folder()) == []


def test_writers_and_pruners_at_once_never_serve_a_partial_entry(tmp_path):
    add_entry(tmp_path, "cpu_adam-1")

    def work(number):
        store.add(cache.folder(), "cpu_adam-1", {}, str(tmp_path / "built"))
        copy = tmp_path / str(number)
        served = [store.fetch(folder, found, str(copy)) for folder, found in store.entries(cache.folder()) if found]
        return any(served) and copy.read_bytes()

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(work, range(64))) - {False} == {b"code" * 100_000}
    assert os.listdir(cache.folder()) == ["cpu_adam-1"]

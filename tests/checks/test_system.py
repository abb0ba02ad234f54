import pytest
from machines import BASE, advice, problems, report_on

MIB, GIB = 1 << 20, 1 << 30
DOCKER_SHM = {"size": 64 * MIB, "free": 64 * MIB}
NEW_NCCL = {"devices": {"nccl": "2.27.7"}}


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        (["docker"], "--shm-size=8g"),
        (["docker"], "shm_size:"),
        (["podman"], "--shm-size=8g"),
        (["kubernetes", "docker"], "emptyDir"),
        (["apptainer", "slurm"], "--bind /dev/shm"),
        ([], "sudo mount -o remount"),
    ],
)
def test_shm_advice_fits_the_place(places, expected):
    assert expected in advice(report_on(machine={"shm": DOCKER_SHM, "places": places}))


@pytest.mark.parametrize(
    ("name", "machine", "changes", "status"),
    [
        ("a100", {}, {}, "fail"),
        ("rtx-4090", {}, {}, "warn"),
        ("a100", {}, {"job": {"ops": ["fused_adam"]}}, "warn"),
        ("a100", {}, NEW_NCCL, "warn"),
        ("a100", {"places": ["docker"]}, NEW_NCCL, "fail"),
        ("a100", {"places": ["docker"], "has_sys_nice": True}, NEW_NCCL, "warn"),
    ],
)
def test_tiny_shm_fails_only_several_ranks_on_an_nccl_that_uses_it(name, machine, changes, status):
    report = report_on(name, machine={"shm": DOCKER_SHM, **machine}, **changes)
    assert problems(report) == {"system.shm-too-small": status}


def test_leftovers_are_the_one_cause_of_a_full_shm():
    shm = {"size": 8 * GIB, "free": MIB, "leftovers": {"/dev/shm/torch_1 x": 7 * GIB}}
    report = report_on(machine={"shm": shm})
    assert problems(report) == {"system.shm-leftovers": "fail"} and advice(report) == "rm -- '/dev/shm/torch_1 x'"


@pytest.mark.parametrize(
    ("limit", "max_jobs", "expected"),
    [
        (512 * MIB, "", {"toolchain.compiler-killed": "fail"}),
        (3 * GIB, "", {"toolchain.compiler-killed": "warn"}),
        (3 * GIB, "1", {}),
    ],
)
def test_cgroup_limit_against_the_compilers(limit, max_jobs, expected):
    assert (
        problems(report_on(machine={"memory": {"cgroup_limit": limit}}, variables={"MAX_JOBS": max_jobs})) == expected
    )


def test_memlock_matters_only_with_infiniband():
    limit = {"memlock": {"soft": 65536, "hard": None}}
    assert problems(report_on(machine=limit)) == {}
    assert advice(report_on(machine={**limit, "has_infiniband": True})) == "ulimit -l unlimited"


def test_open_files():
    assert advice(report_on(machine={"open_files": {"soft": 256, "hard": 4096}})) == "ulimit -n 4096"


@pytest.mark.parametrize(
    ("is_network", "age", "status"), [(False, 5, "fail"), (True, 3599, "warn"), (True, 3600, "fail")]
)
def test_lock_without_a_builder(is_network, age, status):
    folder = {"is_network": is_network, "lock": {"path": "/ext/fused_adam/lock", "age": age}}
    assert problems(report_on(folders={"/ext/fused_adam": folder})) == {"ops.stale-lock": status}


def test_triton_cache_on_nfs():
    folder = {"path": "/home/u/.triton/autotune", "existing": "/home/u", "file_system": "nfs4"}
    report = report_on(triton_cache=folder["path"], folders={**BASE["folders"], folder["path"]: folder})
    assert problems(report) == {"deps.triton-cache-on-nfs": "warn"} and "TRITON_CACHE_DIR" in advice(report)

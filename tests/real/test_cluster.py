"""Several nodes, each with a real sshd or slurmd. A fault is pinned on the node that has it."""

import json
import shlex
from pathlib import Path

import pytest
import stacks
from lab import DSDOCTOR, Result

thorough = pytest.mark.thorough
JOB = shlex.split("deepspeed --hostfile hosts train.py --deepspeed_config ds.json")
DEAD = "exit 0"  # Before its daemon starts.
BLOCKED_PORT = "ip rule add ipproto tcp dport 29500 prohibit"
SMALL_SHM = "mount -t tmpfs -o size=1m tmpfs /dev/shm"


def another_deepspeed():
    ours, older = stacks.site_packages("cpu"), stacks.site_packages("older")
    pairs = (
        (older / "deepspeed", ours / "deepspeed"),
        (next(older.glob("deepspeed-*")), next(ours.glob("deepspeed-*"))),
    )
    return "; ".join(f"mount --bind {source} {place}" for source, place in pairs)


def pinned(result):
    assert result.findings, (result.status, result.stderr)
    return {(each["id"], *each["hosts"]) for each in result.with_status("fail", "unknown", "warn")}


def assert_job_does_not_end_well(rig, *arguments):
    done = rig.run(["timeout", "-k", "1", "75", *JOB, *arguments])
    assert done.returncode or done.stdout.count("exits successfully") < len(rig.names), done.stdout[-2000:]


def test_a_healthy_cluster_is_ready_and_trains_with_no_dsdoctor_on_its_nodes(rig):
    for name in rig.names:
        rig.faults[name].append(f"mount -t tmpfs tmpfs {Path(__file__).parents[2] / 'dsdoctor'}")
    result = rig.dsdoctor("check", "--", *JOB)
    result.assert_ready()
    assert (result.ids("warn"), result.report["good_hosts"]) == ([], {"n1": 1, "n2": 1, "n3": 1})
    assert rig.run(JOB).stdout.count("exits successfully") == 3


@pytest.mark.parametrize("rig", [6], indirect=True)
def test_each_fault_is_pinned_on_its_node(rig):
    rig.faults.update(n2=[DEAD], n3=[BLOCKED_PORT], n4=[another_deepspeed()], n5=[SMALL_SHM])
    (rig.lab.home / ".bashrc").write_text('echo Welcome; [ "$(hostname)" != n6 ] || sleep 600\n')
    result = rig.dsdoctor("check", "--strict", "--good-hosts", "good", "--", *JOB)
    assert pinned(result) == {
        ("launch.ssh-failed", "n2"),
        ("launch.master-unreachable", "n3"),
        ("launch.node-env-differs", "n4"),
        ("system.shm-too-small", "n5"),
        ("cluster.node-hangs", "n6"),
    }, repr(result)
    assert (rig.lab.workdir / "good").read_text() == "n1 slots=1\n"


@thorough
@pytest.mark.parametrize(("fault", "workers"), [(DEAD, "0"), (BLOCKED_PORT, "0"), (SMALL_SHM, "1")])
def test_where_it_blocks_the_real_job_fails(rig, fault, workers):
    rig.faults["n3"] = [fault]
    assert_job_does_not_end_well(rig, "--workers", workers)
    result = rig.dsdoctor("check", "--", *JOB, "--workers", workers)
    assert [each["hosts"] for each in result.with_status("fail")] == [["n3"]]


@thorough
def test_where_it_warns_the_real_job_trains(rig):
    rig.faults.update(n2=[another_deepspeed()], n3=[SMALL_SHM])
    rig.dsdoctor("check", "--", *JOB).assert_ready()
    assert rig.run(JOB).stdout.count("exits successfully") == 3


def test_an_unknown_host_key_or_a_name_that_is_an_option_is_never_let_through(rig):
    known = rig.lab.home / ".ssh/known_hosts"
    known.write_text("")
    rig.lab.write("hosts", "n1 slots=1\n-oProxyCommand=touch${IFS}ran slots=1\n")
    result = rig.dsdoctor("check", "--hostfile", "hosts")
    assert result.ids("fail") == ["launch.ssh-failed", "launch.hostfile-invalid"], repr(result)
    assert "Host key verification failed" in result.findings[0]["summary"]
    assert known.read_text() == "" and not (rig.lab.workdir / "ran").exists()


@thorough
def test_fix_forwards_what_the_nodes_lack(rig):
    (rig.lab.workdir / ".deepspeed_env").unlink()
    rig.lab.remove(*Path("/usr/bin").glob("ninja"))
    assert_job_does_not_end_well(rig)
    rig.dsdoctor("fix", "--yes", "--", *JOB).assert_ready()
    assert rig.run(JOB).stdout.count("exits successfully") == 3


@thorough
def test_names_that_resolve_to_loopback(rig):
    for name in rig.names:
        own = rig.lab.write(
            f"hosts-{name}",
            f"127.0.1.1 {name}\n" + (rig.lab.folder / "etc/hosts").read_text().replace(f" {name}\n", " x\n"),
        )
        rig.faults[name] = [f"mount --bind {own} /etc/hosts"]
    assert_job_does_not_end_well(rig)
    assert pinned(rig.dsdoctor("check", "--", *JOB)) == {("cluster.name-is-loopback", "n1", "n2", "n3")}


@thorough
def test_smoke_finds_the_slow_node_and_leaves_nothing(rig):
    for name in rig.names:
        rig.faults[name] = [f"mount --bind $(mktemp -d {rig.lab.tmp}/shm-XXXX) /dev/shm"]
    rig.faults["n2"].append("tc qdisc add dev eth0 root tbf rate 80mbit burst 64k latency 100ms")
    result = rig.dsdoctor("smoke", "--", *JOB)
    result.assert_ready()
    assert [(each["id"], each["hosts"]) for each in result.with_status("warn")] == [("cluster.node-slow", ["n2"])]
    assert result.report["smoke"]["ranks"] == 3 and not list(rig.lab.tmp.glob("shm-*/*"))


@thorough
def test_smoke_narrows_a_hang_down_to_the_node(rig):
    """Small packets pass, so logging in and meeting work. Large ones are lost, as with a wrong MTU."""
    rig.faults["n2"] = [
        "ip route add 10.7.0.254 dev eth0 mtu 900",
        "tc qdisc add dev eth0 root tbf rate 1gbit burst 1000 limit 100k mtu 1000",
    ]
    result = rig.dsdoctor("smoke", "--timeout", "30", "--", *JOB)
    assert pinned(result) == {("smoke.hung", "n2")}, repr(result)


def test_slurm(rig):
    rig.uses_slurm = True
    rig.faults["n3"] = [another_deepspeed()]
    assert pinned(rig.dsdoctor("check", "--slurm", "--config", "ds.json")) == {("launch.node-env-differs", "n3")}


@pytest.mark.parametrize("rig", [2], indirect=True)
@pytest.mark.parametrize(
    ("asked", "gpus"),
    [
        ("--gpus=5", [2, 3]),
        ("--gpus-per-task=1 --ntasks-per-node=2", [2, 2]),
        ("--gpus=4 --ntasks-per-gpu=1", None),
        ("--gres=gpu:2", [2, 2]),
        ("--gpus-per-node=2", [2, 2]),
    ],
)
@thorough
def test_each_node_is_examined_with_all_its_gpus_however_slurm_was_asked(rig, asked, gpus):
    rig.uses_slurm = True
    # The stack has no CUDA, so the target's interpreter notes what each step was given.
    noting = f'echo "$SLURMD_NODENAME $CUDA_VISIBLE_DEVICES" >> {rig.lab.workdir}/given; exec {rig.lab.python} "$@"'
    job = f"{DSDOCTOR} {{}} --slurm --python {rig.lab.script('python', noting)} --format json --config ds.json"
    rig.lab.write(
        "job.sh", f"#!/bin/sh\n{job.format('check')} > check.json; {job.format('smoke')} > smoke.json; touch done"
    )
    submit = f"sbatch --nodes=2 {asked} job.sh && until [ -e done ]; do sleep 0.2; done"  # --wait polls slowly.
    rig.run(["sh", "-c", submit])
    check, smoke = (json.loads((rig.lab.workdir / f"{name}.json").read_text()) for name in ("check", "smoke"))
    for report in (check, smoke):
        assert report["verdict"] == "ready", report["findings"][0]["summary"]
    lines = [line.split() for line in (rig.lab.workdir / "given").read_text().splitlines()]
    counts = sorted(max(len(given.split(",")) for host, given in lines if host == name) for name in rig.names)
    assert counts == gpus if gpus else sum(counts) == 4
    assert smoke["smoke"]["ranks"] == 2 * counts[0]


@thorough
def test_a_healthy_allocation_is_ready_and_trains(rig):
    rig.uses_slurm = True
    launch = "srun torchrun --nnodes 3 --nproc_per_node 1 --rdzv_backend c10d --rdzv_endpoint n1:29400"
    job = shlex.split(f"{launch} train.py --deepspeed_config ds.json")
    rig.dsdoctor("check", "--slurm", "--", *job).assert_ready()
    assert rig.run(["salloc", "--nodes=3", *job]).returncode == 0
    for arguments in (["--slurm"], ["--", *job]):
        assert rig.dsdoctor("smoke", *arguments).report["smoke"]["ranks"] == 3


@thorough
@pytest.mark.parametrize("rig", [5], indirect=True)
def test_each_fault_is_pinned_under_slurm(rig):
    rig.uses_slurm = True
    rig.faults.update(n2=[BLOCKED_PORT], n3=[SMALL_SHM])
    # Once they are allocated, one node's slurmd dies and another's stops.
    script = 'kill -KILL $(cat /run/slurm/n4.pid); kill -STOP $(cat /run/slurm/n5.pid); exec "$@"'
    check = [DSDOCTOR, "check", "--slurm", "--format", "json", "--config", "ds.json"]
    found = pinned(Result(rig.run(["salloc", "--quiet", "--nodes=5", "sh", "-c", script, "-", *check])))
    assert {each[1:] for each in found} >= {("n2",), ("n3",)} and {host for _, *hosts in found for host in hosts} == {
        "n2",
        "n3",
        "n4",
        "n5",
    }

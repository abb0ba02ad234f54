"""Which GPUs a job is judged on, and what the libraries above DeepSpeed make of them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jobs import AUTO, TRAINER
from machines import BASE, advice, problems, report_on

from dsdoctor.cluster.routes import route_of
from dsdoctor.facts.job import slots_on
from dsdoctor.probing.gpus import fewest, gpus_request

SCRIPT = "train.py --deepspeed_config ds.json"
RANK_3 = "env RANK=3 LOCAL_RANK=3 WORLD_SIZE=4 MASTER_ADDR=a MASTER_PORT=1"


def gpus(name, capability, count=2):
    visible = [
        {**BASE["devices"]["visible"][0], "index": n, "name": name, "capability": capability} for n in range(count)
    ]
    return {"devices": {"visible": visible}, "nvidia": {"gpus": [{"index": n, "name": name} for n in range(count)]}}


@pytest.mark.parametrize(
    ("launcher", "wanted"),
    [
        ("torchrun --nproc_per_node 2", [0, 1]),
        ("torchrun --nproc_per_node gpu", None),
        ("deepspeed", None),
        ("deepspeed --include localhost:4,5", [0, 1]),
        ("accelerate launch --num_processes 3", [0, 1, 2]),
        (f"{RANK_3} python", [3]),
    ],
)
def test_the_gpus_that_are_tried(project, launcher, wanted):
    (plan,) = project.plans(f"{launcher} {SCRIPT}")
    assert gpus_request(plan.job, plan.env)["wanted"] == wanted
    assert gpus_request(plan.job, {**plan.env, "DS_ACCELERATOR": "cpu"}) is None


@pytest.mark.parametrize(
    ("flag", "slots"),
    [("--include a:4,5@b", ["4,5", "0,1,2"]), ("--exclude b:0", ["0,1,2,3,4,5", "1,2"]), ("--num_gpus 2", ["0,1"] * 2)],
)
def test_each_node_is_examined_on_its_own_slots(project, flag, slots):
    project.write("hosts", "a slots=6\nb slots=3\n")
    (plan,) = project.plans(f"deepspeed --hostfile hosts {flag} {SCRIPT}")
    assert [slots_on(plan.job.launch, host, count) for host, count in route_of(plan, False).slots.items()] == slots


@given(
    st.integers(1, 24).flatmap(lambda count: st.tuples(st.just(count), st.sets(st.integers(0, count - 1), min_size=1)))
)
def test_just_the_variables_that_are_to_blame_are_found(case):
    names, culprits = [f"V{number}" for number in range(case[0])], {f"V{number}" for number in case[1]}
    assert sorted(fewest(names, culprits.issubset)) == sorted(culprits)


@pytest.mark.parametrize(("version", "is_refused"), [("0.14.0", False), ("0.14.5", True), ("0.16.9", False)])
def test_a_launcher_that_counts_only_the_visible_gpus(project, version, is_refused):
    facts = {**gpus("A100", [8, 0], 8), "devices": BASE["devices"], "deepspeed": {"version": version}}
    report = project.judged(f"env CUDA_VISIBLE_DEVICES=4,5 deepspeed {SCRIPT}", facts=facts)
    assert ("launch.include-visible-devices" in problems(report)) == is_refused
    assert not is_refused or "--include localhost:4,5" in advice(report)


@pytest.mark.parametrize(
    ("capability", "value", "is_refused"), [([7, 5], True, True), ([7, 5], False, False), ([8, 0], True, False)]
)
def test_tf32(project, capability, value, is_refused):
    project.write("ds.json", AUTO)
    report = project.judged(f"{TRAINER} --tf32 {value}", facts=gpus("GPU", capability))
    assert ("config.tf32-unsupported" in problems(report)) == is_refused


@pytest.mark.parametrize(
    ("driver", "variables", "is_refused"),
    [
        ("535.104.05", (), True),
        ("535.104.05", ("NCCL_P2P_DISABLE", "NCCL_IB_DISABLE"), False),
        ("550.54.14", (), False),
    ],
)
def test_several_rtx_40_cards_under_the_trainer(project, driver, variables, is_refused):
    project.write("ds.json", AUTO)
    facts = {**gpus("NVIDIA GeForce RTX 4090", [8, 9]), "variables": dict.fromkeys(variables, "1")}
    facts["nvidia"]["driver"] = driver
    assert ("nccl.p2p-broken" in problems(project.judged(TRAINER, facts=facts))) == is_refused


def test_fix_sets_what_accelerate_requires_of_rtx_40_cards(project):
    facts = gpus("NVIDIA GeForce RTX 4090", [8, 9])
    facts["nvidia"]["driver"] = "535.104.05"
    assert "nccl.p2p-broken" in problems(project.judged(TRAINER, facts=facts))
    assert "nccl.p2p-broken" not in problems(project.fixed(TRAINER, facts))
    assert "export NCCL_P2P_DISABLE=1" in (project.folder / "dsdoctor.env").read_text()


@pytest.mark.parametrize(("capability", "warns"), [([9, 0], False), ([12, 0], True)])
def test_blackwell_has_an_assembler_of_its_own(capability, warns):
    triton = {"triton": {"ptxas": "12.9", "blackwell_ptxas": "13.3"}}
    report = report_on(companions=triton, ops=[], **gpus("GPU", capability))
    assert ("deps.triton-mismatch" in problems(report)) == warns
    assert not warns or "TRITON_PTXAS_BLACKWELL_PATH" in advice(report)

"""Every op that gets the lean build is compared with its stock build, on the newest stack and on an old one."""

import json

import pytest
from lab import DATA

from dsdoctor.probes.build_ops import shortcut

OLDEST = ("async_io", "cpu_adagrad", "cpu_adam")  # The others came after DeepSpeed 0.9.2.
CASES = [
    *(("cpu", op) for op in shortcut.OPS),
    *(("old", op) for op in OLDEST),
    *(("middle", op) for op in shortcut.OPS if op not in OLDEST),
]


def describe(lab, op):
    lab.must([lab.python, DATA / "describe_op.py", op])
    description = json.loads((lab.workdir / "description.json").read_text())
    assert description["signatures"] and description["results"]
    return description.pop("library"), description


def assert_lean_equals_stock(lab, op):
    lab.use_own_deepspeed()
    described = {}
    # With one compiler, the sources are one unit: the lean build that is least like the stock one.
    for source, options in (("lean build", ("-j", "1")), ("stock build", ("--stock",))):
        result = lab.build_ops("--ops", op, *options, timeout=900)
        result.assert_ready()
        assert result.op(op)["source"] == source, result.op(op)
        library, described[source] = describe(lab, op)
        assert library.startswith(str(lab.site))
    assert described["lean build"] == described["stock build"]


@pytest.mark.parametrize("op", ["cpu_adam", "fused_adam", "deepspeed_shm_comm"])
def test_training_ops_equal_those_of_deepspeeds_own_jit(cached, op):
    cached.build_ops("--ops", op).assert_ready()
    ours, lean = describe(cached, op)
    cached.python = str(cached.stack_python)
    cached.warm_cache()
    theirs, stock = describe(cached, op)
    assert ours.startswith(str(cached.site)) and theirs.startswith(str(cached.cache)) and lean == stock


@pytest.mark.thorough
@pytest.mark.parametrize(("stack", "op"), CASES)
def test_cpu_op(request, stack, op):
    lab = request.getfixturevalue(stack)
    lab.env["DS_ACCELERATOR"] = "cpu"
    lab.use_libaio()
    assert_lean_equals_stock(lab, op)


@pytest.mark.thorough
@pytest.mark.parametrize("stack", ["cuda", "middle"])
def test_fused_adam_has_identical_device_code(request, stack):
    assert_lean_equals_stock(request.getfixturevalue(stack), "fused_adam")

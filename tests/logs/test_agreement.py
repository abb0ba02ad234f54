"""`check` and `explain` give the same problem id to the same error text.

test_examples.py shows that `explain` gives each example the id in its heading. Here `check` gets the same text.
"""

import re

from machines import BASE, merged, report_on

from dsdoctor.findings import Status

NO_NVCC = {"path": "", "version": ""}
# The machine on which such an error happens, where that differs from the healthy one. The key is an id, or some text.
MACHINES = {
    "cuda.version-mismatch": {"toolchain": {"toolkit": {"nvcc": {"version": "11.8"}}}},
    "cuda.toolkit-missing": {"toolchain": {"toolkit": {"home": "", "nvcc": NO_NVCC}}},
    "cuda.home-wrong": {"toolchain": {"toolkit": {"home": "/opt/cuda", "nvcc": NO_NVCC}}},
    "toolchain.path-unsafe": {"torch": {"path": "/my env/torch"}},
    "torch.cpu-only-build": {"torch": {"version": "2.6.0+cpu", "cuda": ""}},
    "torch.cuda-libs-shadowed": {"loader_conflict": {"libraries": ["/usr/local/cuda/lib64/libnvJitLink.so.12"]}},
    "fatal error: optional": {"toolchain": {"compiler": {"version": "4.8.5"}}},
}
VERSIONS = {
    "deps.numpy-2": {"numpy": "2.1.3"},
    "deps.pydantic-mismatch": {"deepspeed": "0.9.2", "pydantic": "2.5.0"},
    "field_serializer": {"deepspeed": "0.16.9", "pydantic": "1.10.13"},
    "python.version-unsupported": {"deepspeed": "0.19.2", "python": "3.8.10"},
    "torch.too-new": {"deepspeed": "0.9.2"},
    "torch.too-old": {"deepspeed": "0.19.0", "torch": "2.3.1"},
}
# Where a fact that the text does not show changes the answer: some text, the facts, `check`'s id, and why.
EXCEPTIONS = [
    (
        "fatal error: optional",
        {},
        "toolchain.system-headers-missing",
        "gcc 11 has this header, so its files are missing and its age is not the cause",
    ),
    (
        "undefined symbol: __nvJitLinkComplete",
        {},
        "deps.import-failed",
        "the probe also imported torch without LD_LIBRARY_PATH, and that failed too",
    ),
    (
        "cannot find -lc10_cuda",
        {},
        "deps.install-damaged",
        "this torch is a CUDA build, so it has lost the library",
    ),
    (
        "fatal error: cusparse.h",
        {"toolchain": {"toolkit": {"nvcc": {"version": "11.8"}}}},
        "cuda.version-mismatch",
        "the toolkit has the wrong major version, so adding the header would not help",
    ),
]
MODULE = re.compile(r"No module named '([\w.]+)'|cannot import name .* from '([\w.]+)'|module '([\w.]+)' has no attr")
TOOL_STEPS = ("compile", "link")


def failure_of(example):
    """As a probe reports it."""
    lines = example.text.splitlines()
    if example.step not in TOOL_STEPS:
        frames, module = re.findall(r'File "(.+?)"', example.text), MODULE.search(lines[-1])
        return {
            "step": example.step,
            "message": lines[-1].split(":")[0].rpartition(".")[2] + ":" + lines[-1].partition(":")[2],
            "output": example.text,
            "origin": frames[-1] if frames else "",
            "module": module[module.lastindex] if module else "",
        }
    _, command, *lines = lines  # The first line is ninja's.
    return {"step": example.step, "message": "exit status 1", "command": command, "output": "\n".join(lines)}


def usual_machine(example):
    def applies(key):
        return key == example.id or key in example.text

    machine = {}
    for key in filter(applies, MACHINES):
        machine = merged(machine, MACHINES[key])
    for key in filter(applies, VERSIONS):
        installed = {name: {"version": version} for name, version in VERSIONS[key].items()}
        python = installed.pop("python", {})
        machine = merged(machine, {"packages": {"installed": installed}, "python": python})
    return machine


def ids_from_check(example, machine):
    failure = failure_of(example)
    if example.step.startswith("import "):
        facts = {"import_failure": failure, "deepspeed": None, "ops": None, "toolchain": None}
    elif example.step == "kernel":
        device = {**BASE["devices"]["visible"][0], "failure": failure}
        facts = {"devices": {"visible": [device]}}
    else:
        built = re.match(r"FAILED: (gds|async_io)", example.text)
        op = {**BASE["ops"][0], "name": built[1] if built else "fused_adam", "failures": [failure]}
        if example.step == "load":
            op["source"] = "prebuilt" if "deepspeed/ops/adam" in example.text else "cached"
        facts = {"ops": [op]}
    report = report_on(**{**machine, **facts})
    return [finding.id for finding in report.findings if finding.status is Status.FAIL]


def known_to_check(examples):
    return [example for module in examples.values() for example in module if example.step]


def test_check_gives_the_id_that_explain_gives(examples):
    differences = []
    for example in known_to_check(examples):
        ids = ids_from_check(example, usual_machine(example))
        if ids != [example.id]:
            differences.append(f"{example.place}: check reports {ids}, and explain {example.id}.")
    assert not differences, "\n".join(differences)


def test_check_differs_where_it_knows_more(examples):
    for text, machine, id, reason in EXCEPTIONS:
        (example,) = (example for example in known_to_check(examples) if text in example.text)
        assert ids_from_check(example, machine) == [id] != [example.id], reason

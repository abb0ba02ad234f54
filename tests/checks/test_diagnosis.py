"""Errors of stacks that the real tests do not install, model-written after the code that prints them."""

import re

import pytest
from machines import BASE, advice, problems, report_on, skipped


def failed_import(message, origin="/env/lib/python3.11/site-packages/deepspeed/x.py", **versions):
    installed = {name: {"version": version} for name, version in versions.items()}
    module = re.search(r"(?:module named|from|module) '([\w.]+)'", message)
    failure = {
        "step": "import deepspeed",
        "message": message,
        "output": f'Traceback (most recent call last):\n  File "{origin}", line 9, in <module>\n{message}\n',
        "origin": origin,
        "module": module[1] if module else "",
    }
    changes = {"torch": {"version": versions.get("torch", "2.6.0")}, "packages": {"installed": installed}}
    return report_on(import_failure=failure, deepspeed=None, ops=None, toolchain=None, **changes)


def failed_build(output, step="preprocess", message="exit status 1", **changes):
    failure = {"step": step, "message": message, "output": output}
    return report_on(ops=[{**BASE["ops"][0], "failures": [failure]}], **changes)


@pytest.mark.parametrize(
    ("message", "versions", "cause", "fix"),
    [
        (
            "AttributeError: module 'torch.library' has no attribute 'custom_op'",
            {"torch": "2.3.1", "deepspeed": "0.19.0"},
            "torch.too-old",
            ",<0.18.7",
        ),
        (
            "ModuleNotFoundError: No module named 'torch._six'",
            {"deepspeed": "0.8.0"},
            "torch.too-new",
            "deepspeed>=0.16.0",
        ),
        (
            "ImportError: cannot import name 'x' from 'torch.fx'",
            {"torch": "2.17.0"},
            "torch.too-new",
            "deepspeed>=0.19.5",
        ),
        (
            "RuntimeError: 0 active drivers ([]). There should only be one.",
            {},
            "deps.triton-no-driver",
            "deepspeed>=0.16.4",
        ),
        ("MissingCUDAException: CUDA_HOME does not exist, unable to", {}, "cuda.toolkit-missing", "deepspeed>=0.19.5"),
        (
            "FileNotFoundError: [Errno 2] No such file or directory: ':/usr/local/cuda/bin/nvcc'",
            {},
            "cuda.home-wrong",
            "cuda-version=12.4",
        ),
        ("ModuleNotFoundError: No module named 'distutils'", {}, "deps.setuptools-mismatch", "setuptools"),
        ("ModuleNotFoundError: No module named '_lzma'", {}, "python.broken", "venv"),
        ("ModuleNotFoundError: No module named '_cffi_backend'", {}, "deps.import-failed", "import deepspeed"),
    ],
)
def test_import_errors(message, versions, cause, fix):
    report = failed_import(message, **versions)
    assert problems(report) == {cause: "fail"} and fix in advice(report)
    assert {each.summary for each in skipped(report)} == {f"Not judged because of {cause}."}


def test_the_error_behind_the_first_is_foretold():
    report = failed_import(
        "AttributeError: 'FieldInfo' object has no attribute 'required'",
        deepspeed="0.9.2",
        pydantic="2.5",
        numpy="2.1",
        torch="1.13.1",
    )
    assert problems(report) == {"deps.pydantic-mismatch": "fail", "deps.numpy-2": "warn"}


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (
            "/usr/include/c++/11/bits/std_function.h:435:145: error: parameter packs not expanded",
            "toolchain.gcc-too-new",
        ),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_1.'", "cuda.arch-unsupported"),
        (
            "/x/a.h:9:2: error: #error You're trying to build PyTorch with a too old version of GCC.",
            "toolchain.gcc-too-old",
        ),
        ("/x/a.h:1:10: fatal error: 'omp.h' file not found", "toolchain.openmp-missing"),
        ("/x/a.h:1:10: fatal error: thrust/complex.h: No such file or directory", "cuda.headers-missing"),
        ("/usr/bin/ld: cannot find -lcurand: No such file or directory", "cuda.libs-not-linkable"),
        ("/usr/bin/ld: cannot find crti.o: No such file or directory", "toolchain.system-headers-missing"),
        ("c++: fatal error: Killed signal terminated program cc1plus", "toolchain.compiler-killed"),
        ("/x/a.cpp:3:1: error: something new", "ops.build-failed"),
    ],
)
def test_build_errors(output, cause):
    assert problems(failed_build(output)) == {cause: "fail"}


def test_minor_mismatch_is_fixed_by_the_deepspeed_that_lists_it():
    message = (
        "CUDAMismatchException: Installed CUDA version 12.9 does not match the version torch was compiled with 12.4"
    )
    report = failed_build("", "builder", message, toolchain={"toolkit": {"nvcc": {"version": "12.9"}}})
    assert problems(report) == {"cuda.version-mismatch": "fail"}
    assert report.problems[0].fixes[0].commands == ("/env/bin/python -m pip install 'deepspeed>=0.17.2'",)


def test_modules_within_both_limits_are_named():
    alternatives = {
        "modules": ["gcc/4.8.5", "compiler/gcc/12.3.0", "gcc/14.1.0", "cuda/11.8", "cuda/12.4.1", "cuda/12.6"]
    }
    assert "module load compiler/gcc/12.3.0\n" in advice(
        failed_build("unsupported GNU version!", alternatives=alternatives)
    )
    assert "module load cuda/12.4.1\n" in advice(
        failed_build("a.h:1:1: fatal error: cublas_v2.h: No such file", alternatives=alternatives)
    )


def test_transformers_skew_warns():
    assert problems(report_on(packages={"installed": {"transformers": {"version": "4.46.3"}}})) == {
        "deps.no-sync-conflict": "warn"
    }
    unmet = {
        "of": "accelerate",
        "of_version": "1.2",
        "package": "deepspeed",
        "requirement": "deepspeed>=0.17",
        "installed": "0.16.9",
    }
    report = report_on(unmet_requirements=[unmet])
    assert problems(report) == {"deps.hf-version-skew": "warn"} and advice(report).endswith("'deepspeed>=0.17'")


@pytest.mark.parametrize(
    ("python", "cause"), [("3.14.0", "python.version-unsupported"), ("3.13.1", "deps.import-failed")]
)
def test_any_error_in_deepspeeds_own_import_on_a_python_that_it_predates(python, cause):
    failure = {
        "step": "import deepspeed",
        "message": "ValueError: not found in this layer",
        "origin": "/e/deepspeed/a.py",
    }
    installed = {"installed": {"deepspeed": {"version": "0.18.4"}}}
    report = report_on(import_failure=failure, python={"version": python}, packages=installed, deepspeed=None, ops=None)
    assert report.cause.id == cause

"""The plan as a script, a Dockerfile or a requirements file, for a machine that we are not on."""

from __future__ import annotations

import platform
from collections.abc import Iterator, Sequence
from shlex import join, quote

from dsdoctor._util.versions import between, major
from dsdoctor.commands.install.choice import Choice
from dsdoctor.knowledge import cuda, deepspeed, pytorch

DOCKER_PYTHON = "3.10"  # Ubuntu 22.04's, which every torch that we know runs on.
OLDER_DOCKER_PYTHON = "3.8"  # Of Ubuntu 20.04.
NO_ISOLATION = ("--no-build-isolation", "--no-cache-dir")


def emit(kind: str, choice: Choice, ops: Sequence[str], arch: str, venv: str | None) -> str:
    header = [
        "# Written by dsdoctor.",
        *(f"# {reason.partition(' What this machine')[0]}" for reason in choice.reasons),
    ]
    if kind == "sh":
        return "\n".join(["#!/bin/sh", *header, *_script(choice, ops, arch, venv), ""])
    return "\n".join([*header, *(_dockerfile if kind == "dockerfile" else _requirements)(choice, ops, arch), ""])


def _torch(choice: Choice) -> tuple[list[str], list[str]]:
    """Requirements, and pip's flags for them."""
    build = pytorch.label(choice.cuda)
    sources = list(pytorch.sources([f"torch=={choice.torch}"], build, "", platform.machine()))
    requirements, index = next(each for each in sources if each[1] or "+" not in each[0][0])
    return [*(each.replace("===", "==") for each in requirements), *choice.others], [
        "--extra-index-url",
        index,
    ] if index else []


def _build_variables(choice: Choice, ops: Sequence[str], arch: str) -> str:
    if not ops:
        return "CUDA_VISIBLE_DEVICES= " * bool(choice.cuda)  # With a GPU in sight, setup.py would want nvcc.
    variables = {deepspeed.build_variable(op): "1" for op in ops}
    variables.update(choice.accelerator_variable(bool(choice.cuda)))
    variables.update({"TORCH_CUDA_ARCH_LIST": arch} if arch else {})
    return "".join(f"{name}={quote(value)} " for name, value in variables.items())


def _build_deepspeed(pip: str, choice: Choice, ops: Sequence[str], arch: str) -> list[str]:
    """Commands for one shell. With ops it is forced, or pip would keep an installed DeepSpeed that lacks them."""
    wanted = ["--force-reinstall", "--no-deps", f"deepspeed=={choice.deepspeed}"] if ops else _with_pins(choice)
    command = f"{_build_variables(choice, ops, arch)}{pip} install {join([*NO_ISOLATION, *wanted])}"
    if not choice.cuda or deepspeed.BUILT_BESIDE_TRITON.intersection(ops):
        return [command]
    # setup.py imports DeepSpeed, and with no GPU in sight triton may then raise.
    return [
        "NO_TRITON=$(mktemp -d)",
        "echo 'raise ImportError' > \"$NO_TRITON/triton.py\"",
        f'PYTHONPATH="$NO_TRITON${{PYTHONPATH:+:$PYTHONPATH}}" {command}',
        'rm -r "$NO_TRITON"',
    ]


def _with_pins(choice: Choice) -> list[str]:
    return [f"deepspeed=={choice.deepspeed}", *(each for each in _torch(choice)[0] if each != "wheel")]


def _steps(python: str, choice: Choice, ops: Sequence[str], arch: str) -> Iterator[list[str]]:
    pip = f"{python} -m pip"
    requirements, flags = _torch(choice)
    yield [f"{pip} install {join([*flags, *requirements])}"]
    yield _build_deepspeed(pip, choice, ops, arch)
    if ops:
        yield [f"{pip} install {join(_with_pins(choice))}"]


def _script(choice: Choice, ops: Sequence[str], arch: str, venv: str | None) -> Iterator[str]:
    oldest, newest = (tuple(map(int, each.split("."))) for each in choice.pythons)
    yield from ("set -eu", 'PYTHON="${PYTHON:-python3}"')
    message = f"Set PYTHON to a Python from {' to '.join(choice.pythons)}."
    yield '"$PYTHON" -c ' + quote(
        f'import sys; sys.exit(None if {oldest} <= sys.version_info[:2] <= {newest} else "{message}")'
    )
    if venv:
        yield from (
            f'"$PYTHON" -m venv -- {quote(venv)}',
            f"PYTHON={quote(venv if venv.startswith('/') else './' + venv)}/bin/python",
        )
    if choice.cuda:
        yield from _toolkit(choice.cuda)
    for step in _steps('"$PYTHON"', choice, ops, arch):
        yield from step


def _toolkit(version: str) -> Iterator[str]:
    nvcc = '"${CUDA_HOME:+$CUDA_HOME/bin/}nvcc"'
    yield f'if ! {nvcc} --version 2>/dev/null | grep -q "release {major(version)}\\."; then'
    lack = f'echo "This needs a CUDA {version} toolkit: set CUDA_HOME to one." >&2; exit 1'
    if between(version, "12"):
        yield f"    CONDA=$(command -v micromamba || command -v mamba || command -v conda) || {{ {lack}; }}"
        yield f'    PREFIX="$PWD/cuda-{version}"'
        packages = join(cuda.conda_toolkit(version))
        yield f'    "$CONDA" create -y -p "$PREFIX" --override-channels -c conda-forge {packages}'
        yield '    export CUDA_HOME="$PREFIX/toolkit"'
        yield '    mkdir -p "$CUDA_HOME"'
        for name, source in cuda.CONDA_TOOLKIT_LINKS.items():
            yield f'    ln -sfn "$PREFIX"/{source} "$CUDA_HOME/{name}"'
        yield '    echo "For jobs, set CUDA_HOME=$CUDA_HOME"'
    else:
        yield f"    {lack}"
    yield "fi"


def _dockerfile(choice: Choice, ops: Sequence[str], arch: str) -> Iterator[str]:
    packages = ["g++", "python3-dev", "python3-venv", *["libaio-dev"] * bool({"async_io", "gds"} & set(ops))]
    yield f"FROM {cuda.devel_image(choice.cuda)}" if choice.cuda else "FROM ubuntu:22.04"
    yield f"RUN apt-get update && apt-get install -y --no-install-recommends {join(packages)}"
    yield from ("RUN python3 -m venv /opt/venv", "ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1")
    if ops:
        yield "# CPU ops are built for the processor that builds the image."
    yield from ("RUN " + " \\\n && ".join(step) for step in _steps("python", choice, ops, arch))


def _requirements(choice: Choice, ops: Sequence[str], arch: str) -> Iterator[str]:
    requirements, flags = _torch(choice)
    if ops:
        yield "# To build the ops too, install this file, and then:"
        yield from (f"#   {command}" for command in _build_deepspeed("pip", choice, ops, arch))
    yield from [" ".join(flags)] if flags else []
    yield from (*requirements, f"deepspeed=={choice.deepspeed}")

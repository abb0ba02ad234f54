"""The plan as a script, a Dockerfile or a requirements file, to use on another machine."""

from __future__ import annotations

import platform
from collections.abc import Iterator, Sequence
from shlex import join, quote

from dsdoctor._util.kinds import Kind
from dsdoctor._util.versions import between, major, numbers
from dsdoctor.commands.install.choice import Choice
from dsdoctor.errors import UsageError
from dsdoctor.knowledge import cuda, deepspeed, pytorch

DOCKER_PYTHON = "3.10"  # Ubuntu 22.04 has this version.
OLDER_DOCKER_PYTHON = "3.8"  # Ubuntu 20.04 has this one.
OPS_THAT_NEED_LIBAIO = frozenset({"async_io", "gds"})
NO_ISOLATION = ("--no-build-isolation", "--no-cache-dir")


class Format(Kind):
    SH = "sh"
    DOCKERFILE = "dockerfile"
    REQUIREMENTS = "requirements"

    @classmethod
    def from_option(cls, text: str) -> Format:
        try:
            return cls(text)
        except ValueError:
            raise UsageError(f"--emit must be sh, dockerfile or requirements, not {text!r}") from None


def emit(file_format: Format, choice: Choice, ops: Sequence[str], arch: str, venv: str | None) -> str:
    header = ["# Written by dsdoctor.", *(f"# {reason}" for reason in choice.reasons)]
    if file_format is Format.SH:
        lines = ["#!/bin/sh", *header, *_script(choice, ops, arch, venv)]
    elif file_format is Format.DOCKERFILE:
        lines = [*header, *_dockerfile(choice, ops, arch)]
    else:
        lines = [*header, *_requirements(choice, ops, arch)]
    return "\n".join(lines) + "\n"


def _torch(choice: Choice) -> tuple[list[str], list[str]]:
    """The requirements to install before DeepSpeed, and pip's options for them."""
    build = pytorch.label(choice.cuda)
    if pytorch.is_on_pypi(choice.torch, build, platform.machine()):
        return [f"torch=={choice.torch}", *choice.others], []
    return [f"torch=={choice.torch}+{build}", *choice.others], ["--extra-index-url", pytorch.INDEX + build]


def _build_variables(choice: Choice, ops: Sequence[str], arch: str) -> str:
    if not ops:
        # If setup.py sees a GPU, it needs nvcc even when it builds nothing.
        return "CUDA_VISIBLE_DEVICES= " if choice.cuda else ""
    variables = {deepspeed.build_variable(op): "1" for op in ops}
    variables.update(choice.accelerator_variable(bool(choice.cuda)))
    if arch:
        variables["TORCH_CUDA_ARCH_LIST"] = arch
    return "".join(f"{name}={quote(value)} " for name, value in variables.items())


def _build_deepspeed(pip: str, choice: Choice, ops: Sequence[str], arch: str) -> list[str]:
    """Commands for one shell. Ops force a reinstall, or pip would keep an installed DeepSpeed that lacks them."""
    wanted = ["--force-reinstall", "--no-deps", f"deepspeed=={choice.deepspeed}"] if ops else _with_pins(choice)
    command = f"{_build_variables(choice, ops, arch)}{pip} install {join([*NO_ISOLATION, *wanted])}"
    if not choice.cuda or deepspeed.BUILT_BESIDE_TRITON.intersection(ops):
        return [command]
    # setup.py imports DeepSpeed, which imports triton, and triton may raise when no GPU is visible.
    return [
        "NO_TRITON=$(mktemp -d)",
        "echo 'raise ImportError' > \"$NO_TRITON/triton.py\"",
        f'PYTHONPATH="$NO_TRITON${{PYTHONPATH:+:$PYTHONPATH}}" {command}',
        'rm -r "$NO_TRITON"',
    ]


def _with_pins(choice: Choice) -> list[str]:
    """DeepSpeed, with the earlier requirements repeated so that pip does not replace them."""
    requirements, _ = _torch(choice)
    return [f"deepspeed=={choice.deepspeed}", *(name for name in requirements if name != "wheel")]


def _steps(python: str, choice: Choice, ops: Sequence[str], arch: str) -> Iterator[list[str]]:
    pip = f"{python} -m pip"
    requirements, flags = _torch(choice)
    yield [f"{pip} install {join([*flags, *requirements])}"]
    yield _build_deepspeed(pip, choice, ops, arch)
    if ops:
        yield [f"{pip} install {join(_with_pins(choice))}"]


def _script(choice: Choice, ops: Sequence[str], arch: str, venv: str | None) -> Iterator[str]:
    yield "set -eu"
    yield 'PYTHON="${PYTHON:-python3}"'
    if choice.pythons:
        yield _require_python(choice.pythons[0], choice.pythons[-1])
    if venv:
        folder = venv if venv.startswith("/") else f"./{venv}"
        yield f'"$PYTHON" -m venv -- {quote(venv)}'
        yield f"PYTHON={quote(folder)}/bin/python"
    if choice.cuda:
        yield from _toolkit(choice.cuda)
    for step in _steps('"$PYTHON"', choice, ops, arch):
        yield from step


def _require_python(oldest: str, newest: str) -> str:
    fits = f"{numbers(oldest)} <= sys.version_info[:2] <= {numbers(newest)}"
    message = f"Set PYTHON to a Python from {oldest} to {newest}."
    return '"$PYTHON" -c ' + quote(f'import sys; sys.exit(None if {fits} else "{message}")')


def _toolkit(version: str) -> Iterator[str]:
    nvcc = '"${CUDA_HOME:+$CUDA_HOME/bin/}nvcc"'
    yield f'if ! {nvcc} --version 2>/dev/null | grep -q "release {major(version)}\\."; then'
    give_up = f'echo "This needs a CUDA {version} toolkit: set CUDA_HOME to one." >&2; exit 1'
    if between(version, "12"):
        yield f"    CONDA=$(command -v micromamba || command -v mamba || command -v conda) || {{ {give_up}; }}"
        yield f'    PREFIX="$PWD/cuda-{version}"'
        packages = join(cuda.conda_toolkit(version))
        yield f'    "$CONDA" create -y -p "$PREFIX" --override-channels -c conda-forge {packages}'
        yield '    export CUDA_HOME="$PREFIX/toolkit"'
        yield '    mkdir -p "$CUDA_HOME"'
        for name, source in cuda.CONDA_TOOLKIT_LINKS.items():
            yield f'    ln -sfn "$PREFIX"/{source} "$CUDA_HOME/{name}"'
        yield '    echo "For jobs, set CUDA_HOME=$CUDA_HOME"'
    else:
        yield f"    {give_up}"
    yield "fi"


def _dockerfile(choice: Choice, ops: Sequence[str], arch: str) -> Iterator[str]:
    packages = ["g++", "python3-dev", "python3-venv"]
    if OPS_THAT_NEED_LIBAIO.intersection(ops):
        packages.append("libaio-dev")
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
    if flags:
        yield " ".join(flags)
    yield from (*requirements, f"deepspeed=={choice.deepspeed}")

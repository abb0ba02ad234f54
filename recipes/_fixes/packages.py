"""Changes to the target's Python packages."""

import os
import re
from collections.abc import Iterable, Sequence
from shlex import join

from dsdoctor import actions
from dsdoctor._util.versions import major_minor
from dsdoctor.actions import Command
from dsdoctor.findings import Fix
from dsdoctor.knowledge import pytorch
from dsdoctor.knowledge.cuda import torch_build
from dsdoctor.knowledge.deepspeed import OLDEST_SUPPORTED, has_release_for, requirement_for
from dsdoctor.knowledge.places import may_change_python
from dsdoctor.situation import Situation

from .commands import python
from .grades import confirm, manual


def pip(here: Situation, action: str, *arguments: str) -> str:
    """With the target's own installer."""
    if here.locked_by and action in ("install", "uninstall") and "--target" not in arguments:
        return _through_the_lock_file(here, action, arguments)
    if (uv := here.uv or "uv" * (here.locked_by == "uv")) and not here.version("pip"):
        text = join([uv, "pip", action, "--python", here.python, *(each for each in arguments if each != "--yes")])
    else:
        bootstrap = (
            ""
            if here.version("pip") or here.is_from_log or not here.versions
            else python(here, "-m", "ensurepip") + " && "
        )
        text = bootstrap + python(here, "-m", "pip", action, *arguments)
    index, names = _index_and_requirements(arguments)
    if action == "uninstall":
        return Command(text, actions.Packages(remove=names))
    flags = ("--force-reinstall" in arguments, "--upgrade" in arguments, "--no-deps" in arguments)
    is_plain = action == "install" and "--target" not in arguments and all(names)
    return Command(text, actions.Packages(names, (), *flags, index.removeprefix(pytorch.INDEX))) if is_plain else text


def _index_and_requirements(arguments: Sequence[str]) -> tuple[str, tuple[str, ...]]:
    index = next((each for each in arguments if each.startswith(pytorch.INDEX)), "")
    return index, tuple(each for each in arguments if not each.startswith("-") and each != index)


def _through_the_lock_file(here: Situation, action: str, arguments: Sequence[str]) -> str:
    tool, project = here.locked_by, os.path.dirname(here.lock_file)
    index, requirements = _index_and_requirements(arguments)
    names = [re.split(r"[^\w.-]", each)[0] for each in requirements]
    if action == "uninstall":
        commands = [[tool, "remove", *(["--pypi"] if tool == "pixi" else []), *names]]
    elif "--force-reinstall" in arguments:
        again = {
            "uv": [["uv", "sync", *(f"--reinstall-package={name}" for name in names)]],
            "poetry": [["poetry", "run", "pip", "uninstall", "--yes", *names], ["poetry", "install"]],
            "pixi": [["pixi", "reinstall", *names]],
        }
        commands = again[tool]
    elif tool == "poetry":
        source = [["poetry", "source", "add", "--priority=explicit", "pytorch", index]] if index else []
        commands = [*source, ["poetry", "add", *(["--source", "pytorch"] if index else []), *requirements]]
    elif tool == "pixi":
        commands = [["pixi", "add", "--pypi", *(["--index", index] if index else []), *requirements]]
    else:
        commands = [["uv", "add", *(["--index", f"pytorch={index}"] if index else []), *requirements]]
    return f"({' && '.join(map(join, [['cd', project or '.'], *commands]))})"


def pinned(here: Situation, package: str) -> str:
    return f"{package}=={here.version(package) or 'VERSION'}"


def change_packages(here: Situation, title: str, *commands: str) -> Fix:
    if here.locked_by:
        return manual(f"{title}, through {os.path.basename(here.lock_file)}, which decides this environment", *commands)
    return (confirm if may_change_python(here.python_kind, here.places) else manual)(title, *commands)


def install(here: Situation, title: str, *arguments: str) -> Fix:
    return change_packages(here, title, pip(here, "install", *arguments))


def reinstall(here: Situation, package: str) -> Fix:
    version = here.version(package)
    index = ["--index-url", torch_index(here)] if package == "torch" and "+" in version else []
    requirement = f"{package}=={version.partition('+')[0]}" if version else package
    return install(
        here, f"Install {package} again", "--force-reinstall", "--no-deps", "--no-cache-dir", requirement, *index
    )


def upgrade_deepspeed(here: Situation, why: str, at_least: str = OLDEST_SUPPORTED, *options: str) -> Fix:
    if not has_release_for(here.versions, at_least):
        title = f"No DeepSpeed {why} runs on this torch and Python, so make a new environment"
        return manual(title, "dsdoctor install --venv deepspeed-venv")
    return install(here, f"Install a DeepSpeed {why}", *options, requirement_for(here.versions, at_least))


def torch_index(here: Situation) -> str:
    """Where the installed torch's kind of build comes from."""
    if here.torch_hip:
        return f"{pytorch.INDEX}rocm{major_minor(here.torch_hip)}"
    label = here.version("torch").partition("+")[2]
    if label.startswith(("cu", "rocm", "xpu")):
        return pytorch.INDEX + label
    return pytorch.INDEX + ("BUILD" if here.is_from_log and not here.torch_cuda else pytorch.label(here.torch_cuda))


def torch_for_gpus(here: Situation, gpus: Iterable[int] | None = None, cuda_major: int = 0) -> Fix | None:
    """The nearest torch whose CUDA suits the driver and the GPUs, with its companions kept in step."""
    if here.is_from_log and not (here.driver_cuda or cuda_major or gpus):
        return manual(
            "On that machine, let dsdoctor choose a torch for its driver and GPUs",
            join(["dsdoctor", "install", "--python", here.python]),
        )
    release, cuda = torch_build(
        here.version("torch"),
        here.driver_cuda,
        tuple(here.gpus if gpus is None else gpus),
        cuda_major,
        here.version("python"),
    )
    if not release:
        return None
    build = pytorch.label(cuda)
    companions = [name for name in pytorch.FAMILY[1:] if here.version(name)]
    # pip takes 2.6.0+cpu to satisfy 2.6.*, so the old build must go first.
    removal = (
        [pip(here, "uninstall", "--yes", "torch", *companions)] if here.version("torch") or here.is_from_log else []
    )
    fix = install(
        here,
        f"Install torch {release} for CUDA {cuda}",
        f"torch=={release}.*",
        *companions,
        "--index-url",
        pytorch.INDEX + build,
    )
    return Fix(fix.title, (*removal, *fix.commands), fix.safety)


def new_venv(here: Situation, title: str, interpreter: str) -> Fix:
    pins = [
        f"{name}=={version.partition('+')[0]}" for name in ("torch", "deepspeed") if (version := here.version(name))
    ]
    commands = (f"{interpreter} -m venv ~/deepspeed-venv", ". ~/deepspeed-venv/bin/activate")
    return manual(title, *commands, *(join(["pip", "install", pin]) for pin in pins or ("torch", "deepspeed")))

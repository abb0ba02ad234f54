"""Changes to the target's Python packages."""

from collections.abc import Iterable
from shlex import join

from dsdoctor import actions
from dsdoctor.actions import Command
from dsdoctor.findings import Fix
from dsdoctor.knowledge import pytorch
from dsdoctor.knowledge.cuda import torch_build
from dsdoctor.knowledge.deepspeed import OLDEST_SUPPORTED, has_release_for, requirement_for
from dsdoctor.knowledge.places import may_change_python
from dsdoctor.situation import Situation
from dsdoctor.versions import major_minor

from ._commands import python
from ._fixes import confirm, manual


def pip(here: Situation, action: str, *arguments: str) -> str:
    """With the target's own installer."""
    if here.uv and not here.version("pip"):
        text = join([here.uv, "pip", action, "--python", here.python, *(each for each in arguments if each != "--yes")])
    else:
        bootstrap = (
            ""
            if here.version("pip") or here.is_from_log or not here.versions
            else python(here, "-m", "ensurepip") + " && "
        )
        text = bootstrap + python(here, "-m", "pip", action, *arguments)
    index = next((each for each in arguments if each.startswith(pytorch.INDEX)), "")
    names = tuple(each for each in arguments if not each.startswith("-") and each != index)
    if action == "uninstall":
        return Command(text, actions.Packages(remove=names))
    flags = ("--force-reinstall" in arguments, "--upgrade" in arguments, "--no-deps" in arguments)
    is_plain = action == "install" and "--target" not in arguments and all(names)
    return Command(text, actions.Packages(names, (), *flags, index.removeprefix(pytorch.INDEX))) if is_plain else text


def pinned(here: Situation, package: str) -> str:
    return f"{package}=={here.version(package) or 'VERSION'}"


def change_packages(here: Situation, title: str, *commands: str) -> Fix:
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
        here.version("torch"), here.driver_cuda, tuple(here.gpus if gpus is None else gpus), cuda_major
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

"""Building blocks of fixes. Every value that came from the machine is quoted."""

import glob
import os
from collections.abc import Iterable
from shlex import join, quote

from dsdoctor import actions, env_file
from dsdoctor.actions import Command
from dsdoctor.findings import Fix, Safety
from dsdoctor.knowledge import pytorch
from dsdoctor.knowledge.cuda import torch_build
from dsdoctor.knowledge.deepspeed import OLDEST_SUPPORTED, build_variable, requirement_for
from dsdoctor.knowledge.places import CONTAINERS
from dsdoctor.situation import Situation
from dsdoctor.versions import major_minor

MICROMAMBA = "https://micro.mamba.pm/api/micromamba"
INSTALL = {
    "apt-get": "apt-get install -y",
    "dnf": "dnf install -y",
    "yum": "yum install -y",
    "zypper": "zypper install -y",
    "pacman": "pacman -S --needed",
    "apk": "apk add",
}


def safe(title: str, *commands: str) -> Fix:
    return Fix(title, commands, Safety.SAFE)


def confirm(title: str, *commands: str) -> Fix:
    return Fix(title, commands, Safety.CONFIRM)


def manual(title: str, *commands: str) -> Fix:
    return Fix(title, commands, Safety.MANUAL)


def by_choice(fix: Fix | None) -> Fix | None:
    """A cure that costs the user something, such as their torch, when that is not itself the fault."""
    return fix and manual(fix.title, *fix.commands)


def export(name: str, value: str) -> str:
    return Command(env_file.setting(name, value), actions.SetVariable(name, value))


def unset(*names: str) -> str:
    return Command(f"unset {join(names)}", *(actions.SetVariable(name, None) for name in names))


def prepend(name: str, folder: str, last: bool = False) -> str:
    return Command(env_file.addition(name, folder, last), actions.AddToPath(name, folder, last))


def without_folders(here: Situation, name: str, folders: Iterable[str]) -> str:
    unwanted = tuple(map(os.path.normpath, folders))
    kept = [each for each in here.variables.get(name, "").split(":") if each and os.path.normpath(each) not in unwanted]
    return Command(env_file.setting(name, ":".join(kept) or None), actions.DropFromPath(name, unwanted))


def remove(path: str, *flags: str) -> str:
    return Command(join(["rm", *flags, "--", path]), actions.Remove(path))


def link(path: str, target: str) -> list[str]:
    linking = Command(join(["ln", "-sfn", target, path]), actions.Link(path, (glob.escape(target),)))
    return [Command(join(["mkdir", "-p", os.path.dirname(path)])), linking]


def conda_install(here: Situation, *arguments: str) -> str:
    specs = tuple(each for each in arguments if not each.startswith("-"))
    text = join([here.conda or "conda", "install", "-y", "-p", here.prefix, *arguments])
    return Command(text, actions.Packages(specs, with_conda=True))


def python(here: Situation, *arguments: str) -> str:
    return join([here.python, *arguments])


def recheck(here: Situation, *options: str) -> str:
    return join(
        ["dsdoctor", "check", "--python", here.python, *(["--ops", ",".join(here.ops)] if here.ops else []), *options]
    )


def pinned(here: Situation, package: str) -> str:
    return f"{package}=={here.version(package) or 'VERSION'}"


def as_root(here: Situation, command: str) -> str:
    return command if here.is_root else f"sudo {command}"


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


def install(here: Situation, title: str, *arguments: str) -> Fix:
    """A system Python outside a container is the user's to change, never ours."""
    owned = here.python_kind != "system" or CONTAINERS.intersection(here.places)
    return (confirm if owned else manual)(title, pip(here, "install", *arguments))


def reinstall(here: Situation, package: str) -> Fix:
    version = here.version(package)
    index = ["--index-url", torch_index(here)] if package == "torch" and "+" in version else []
    requirement = f"{package}=={version.partition('+')[0]}" if version else package
    return install(
        here, f"Install {package} again", "--force-reinstall", "--no-deps", "--no-cache-dir", requirement, *index
    )


def upgrade_deepspeed(here: Situation, why: str, at_least: str = OLDEST_SUPPORTED) -> Fix:
    return install(here, f"Install a DeepSpeed {why}", requirement_for(here.versions, at_least))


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


def build_ops(here: Situation, *options: str) -> str:
    ops = ["--ops", ",".join(here.ops)] if here.ops else []
    # With no GPU in sight, build-ops would ask which machine is meant.
    meant = here.accelerator if here.torch_cuda and "--arch" not in options else ""
    command = join(["dsdoctor", "build-ops", "--python", here.python, *ops, *options])
    text = f"DS_ACCELERATOR={quote(meant)} {command}" if meant else command
    arch = options[1] if options[:1] == ("--arch",) else ""
    return text if "--wheel" in options else Command(text, actions.BuildOps(here.ops, arch, meant))


def precompile(here: Situation, title: str, arch: str = "") -> Fix | None:
    if here.torch_hip or here.accelerator not in ("", "cpu", "cuda"):
        return reinstall_with_ops(here, title)
    return confirm(title, build_ops(here, *(["--arch", arch] if arch else [])))


def reinstall_with_ops(here: Situation, title: str) -> Fix | None:
    """DeepSpeed's own way to precompile. Without these flags pip reuses a wheel that has no ops."""
    names, variables = dict.fromkeys([*here.ops, *here.prebuilt_ops]), {}
    flags = {here.build_variables.get(name, build_variable(name)): "1" for name in names}
    if not flags:
        return None
    if here.accelerator and not here.torch_hip:  # Or a build with no GPU in sight is recorded for the CPU.
        variables["DS_ACCELERATOR"] = here.accelerator
    options = ("--no-build-isolation", "--no-cache-dir", "--force-reinstall", "--no-deps")
    fix = install(here, title, *options, pinned(here, "deepspeed").partition("+")[0])
    bootstrap, _, command = fix.commands[0].rpartition(" -m ensurepip && ")
    assignments = " ".join(f"{name}={quote(value)}" for name, value in {**variables, **flags}.items())
    tools = [pip(here, "install", "setuptools", "wheel")] if bootstrap or not here.version("wheel") else []
    return Fix(title, (*tools, f"{assignments} {command}"), fix.safety)


def system_packages(here: Situation, what: str, apt: str, rpm: str, **others: str) -> Fix | None:
    manager = here.package_manager
    if here.is_from_log and not manager:
        manager, what = "apt-get", f"{what} (shown for Debian and Ubuntu)"
    if manager not in INSTALL:
        return None
    command = f"{INSTALL[manager]} {apt if manager == 'apt-get' else others.get(manager, rpm)}"
    update = ["apt-get update"] if manager == "apt-get" else []
    if "apptainer" in here.places:
        return manual(f"Add {what} to the image, under %post in its definition file", *update, command)
    lasting = "; add it to the image to keep it" if CONTAINERS.intersection(here.places) else ""
    return manual(f"As root, install {what}{lasting}", *(as_root(here, each) for each in (*update, command)))


def conda_prefix(
    here: Situation, name: str, *packages: str, megabytes: int = 50, channel: str = "conda-forge"
) -> tuple[str, list[str]]:
    """A folder of dsdoctor's, and the commands that fill it, with or without conda on the machine."""
    prefix, conda, commands = os.path.join(here.data_dir, name), here.conda, []
    if not conda:
        platform = "linux-aarch64" if here.arch == "aarch64" else "linux-64"
        conda = os.path.join(here.data_dir, "bin", "micromamba")
        commands = [
            join(["mkdir", "-p", here.data_dir]),
            f"curl -fLs {MICROMAMBA}/{platform}/latest | tar -xj -C {quote(here.data_dir)} bin/micromamba",
        ]
    create = join([conda, "create", "-y", "-p", prefix, "--override-channels", "-c", channel, *packages])
    if channel != "conda-forge":
        return prefix, [*commands, create]
    specs = tuple(each for each in packages if each != "--no-deps")
    action = actions.CondaPrefix(prefix, specs, megabytes << 20, no_deps=specs != packages)
    return prefix, [*map(Command, commands), Command(create, action)]


def new_venv(here: Situation, title: str, interpreter: str) -> Fix:
    pins = [
        f"{name}=={version.partition('+')[0]}" for name in ("torch", "deepspeed") if (version := here.version(name))
    ]
    commands = (f"{interpreter} -m venv ~/deepspeed-venv", ". ~/deepspeed-venv/bin/activate")
    return manual(title, *commands, *(join(["pip", "install", pin]) for pin in pins or ("torch", "deepspeed")))

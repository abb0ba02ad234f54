"""Ways to build ops into DeepSpeed ahead of the job."""

from shlex import join, quote

from dsdoctor import actions
from dsdoctor.actions import Command
from dsdoctor.findings import Fix
from dsdoctor.knowledge.deepspeed import build_variable, choosing
from dsdoctor.situation import Situation

from .grades import confirm
from .packages import install, pinned, pip


def build_ops(here: Situation, *options: str) -> str:
    ops = ["--ops", ",".join(here.ops)] if here.ops else []
    # With no GPU in sight, build-ops would ask which machine is meant.
    is_needed = here.torch_cuda and "--arch" not in options and choosing(here.accelerator, here.version("deepspeed"))
    meant = here.accelerator if is_needed else ""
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
    names = dict.fromkeys([*here.ops, *here.prebuilt_ops])
    flags = {here.build_variables.get(name, build_variable(name)): "1" for name in names}
    if not flags:
        return None
    # Or a build with no GPU in sight is recorded for the CPU.
    variables = {} if here.torch_hip else choosing(here.accelerator, here.version("deepspeed"))
    options = ("--no-build-isolation", "--no-cache-dir", "--force-reinstall", "--no-deps")
    fix = install(here, title, *options, pinned(here, "deepspeed").partition("+")[0])
    bootstrap, _, command = fix.commands[0].rpartition(" -m ensurepip && ")
    assignments = " ".join(f"{name}={quote(value)}" for name, value in {**variables, **flags}.items())
    tools = [pip(here, "install", "setuptools", "wheel")] if bootstrap or not here.version("wheel") else []
    return Fix(title, (*tools, f"{assignments} {command}"), fix.safety)

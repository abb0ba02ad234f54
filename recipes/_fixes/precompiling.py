"""Ways to build ops into DeepSpeed before the job starts."""

from shlex import quote

from dsdoctor import actions
from dsdoctor.actions import Packages
from dsdoctor.engine import shell
from dsdoctor.findings import Proposal, confirm, manual
from dsdoctor.knowledge.deepspeed import accelerator_env, build_variable
from dsdoctor.situation import Situation

from .packages import pinned


def build_ops(situation: Situation, arch: str = "") -> actions.BuildOps:
    # With no GPU visible, build-ops would ask which machine the ops are for.
    can_be_named = accelerator_env(situation.accelerator, situation.version("deepspeed"))
    must_be_named = situation.torch_cuda and not arch and can_be_named
    return actions.BuildOps(situation.ops, arch, situation.accelerator if must_be_named else "")


def precompile(situation: Situation, title: str, arch: str = "") -> Proposal | None:
    if situation.torch_hip or situation.accelerator not in ("", "cpu", "cuda"):
        return reinstall_with_ops(situation, title)
    return confirm(title, build_ops(situation, arch))


def reinstall_with_ops(situation: Situation, title: str) -> Proposal | None:
    """DeepSpeed's own way to precompile. Without these options, pip reuses a wheel that has no ops."""
    names = dict.fromkeys([*situation.ops, *situation.prebuilt_ops])
    if not names:
        return None
    # Otherwise a build with no GPU visible is recorded as a build for the CPU.
    variables = {} if situation.torch_hip else accelerator_env(situation.accelerator, situation.version("deepspeed"))
    variables |= {situation.build_variables.get(name, build_variable(name)): "1" for name in names}
    assignments = " ".join(f"{name}={quote(value)}" for name, value in variables.items())
    options = ("--no-build-isolation", "--no-cache-dir", "--force-reinstall", "--no-deps")
    command = shell.pip(situation, "install", *options, pinned(situation, "deepspeed").partition("+")[0])
    tools = [] if situation.version("wheel") else [Packages(("setuptools", "wheel"))]
    return manual(title, *tools, f"(export {assignments}; {command})")

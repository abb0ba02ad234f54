"""The library that ranks talk through: NCCL, gloo or oneCCL."""

from collections.abc import Iterator

from dsdoctor._util.phrases import listing
from dsdoctor._util.versions import between, numbers
from dsdoctor.facts import DeepSpeed, Facts, Job, Machine, Torch
from dsdoctor.facts.details import Details
from dsdoctor.facts.outcomes import Step
from dsdoctor.findings import Finding, fail, fail_if, ok, problem, warn
from dsdoctor.knowledge.config import stage
from dsdoctor.knowledge.deepspeed import BREAKS_ZERO_ON_GLOO
from dsdoctor.knowledge.ranks import has_several_nodes, world_size
from dsdoctor.plugins import check

from .._diagnosis.causes import NO_GPU_CAUSES


@check("accelerator.backend", "torch.cpu-only-build", "torch.backend-missing", "torch.cuda-libs-shadowed", on_node=True)
def backend(facts: Facts, job: Job, torch: Torch, deepspeed: DeepSpeed) -> Iterator[Finding]:
    """torch has the communication backend that DeepSpeed will ask for."""
    name = deepspeed.backend
    if not job.trains or (name == "nccl" and not deepspeed.has_gpu):
        return
    if name in ("nccl", "gloo") and name not in torch.backends:
        id = "torch.cpu-only-build" if name == "nccl" and torch.cuda else "torch.backend-missing"
        yield fail(
            id,
            f"DeepSpeed will ask for {name}, which torch {torch.version} is built without.",
        )
    elif name == "nccl" and torch.cuda:
        loaded = facts.devices.nccl if facts.devices else ""
        if facts.devices and loaded and numbers(loaded)[:2] < numbers(torch.nccl)[:2]:
            library = facts.devices.libraries[Step.NCCL][0]
            summary = f"torch was built with NCCL {torch.nccl}, but loads {loaded} from {library.path}."
            folder = library.folder or library.path.rpartition("/")[0]
            details = Details(variable="LD_LIBRARY_PATH", drop_folders=(folder,))
            yield warn("torch.cuda-libs-shadowed", summary, follows=["torch.cuda-libs-shadowed"], details=details)
        elif not (facts.devices and facts.devices.library_failure):
            yield ok(f"NCCL {loaded or torch.nccl}")
    else:
        yield ok({"nccl": "RCCL", "ccl": "oneCCL"}.get(name, name))


@check("accelerator.gather", "deps.zero-on-gloo", on_node=True)
def gather(facts: Facts, job: Job, deepspeed: DeepSpeed) -> Iterator[Finding]:
    """On the CPU, this DeepSpeed can gather the weights after a step. No probe has two ranks to try that with."""
    if not (job.trains and deepspeed.backend == "gloo" and between(deepspeed.version, *BREAKS_ZERO_ON_GLOO)):
        return
    ranks, has_zero = world_size(facts), None if job.settings is None else stage(job.settings) in (1, 2)
    if ranks != 1 and has_zero is not False:
        summary = f"DeepSpeed {deepspeed.version} fails the first step of ZeRO-1 or ZeRO-2 on several CPU ranks."
        yield problem(fail_if(not job.is_described or (ranks and has_zero)), "deps.zero-on-gloo", summary)


@check("accelerator.interface", "nccl.socket-interface", on_node=True)
def interface(facts: Facts, job: Job, deepspeed: DeepSpeed, machine: Machine) -> Iterator[Finding]:
    """A network interface named for gloo exists. NCCL is asked itself."""
    value = facts.variables.get("GLOO_SOCKET_IFNAME")
    if not job.trains or not value or not machine.interfaces or deepspeed.backend != "gloo":
        return
    # torch ignores a value of one character, and needs every name of a list.
    if len(value) > 1 and not set(value.rstrip(",").split(",")) <= set(machine.interfaces):
        summary = (
            f"GLOO_SOCKET_IFNAME={value!r} matches no interface. This machine has {listing(machine.interfaces, 8)}."
        )
        details = Details(variable="GLOO_SOCKET_IFNAME", several_nodes=has_several_nodes(job))
        yield fail("nccl.socket-interface", summary, follows=NO_GPU_CAUSES, details=details)

"""GPUs, their driver and the choice of accelerator."""

from dataclasses import replace
from shlex import join

from dsdoctor._util.phrases import listing
from dsdoctor._util.versions import between, major
from dsdoctor.actions import AddToPath, DropFromPath, Packages, SetVariable
from dsdoctor.facts.hardware import Place
from dsdoctor.facts.kinds import OpSource
from dsdoctor.findings import Proposal, manual, safe
from dsdoctor.knowledge.cuda import OLDEST_DRIVER, arch_list
from dsdoctor.knowledge.deepspeed import HAS_CPU_FALLBACK_FROM
from dsdoctor.knowledge.places import container_program
from dsdoctor.plugins import Fixes, recipe
from dsdoctor.situation import Situation

from .._fixes.commands import again, as_manual, as_root, unset
from .._fixes.packages import pinned, torch_for_gpus, upgrade_deepspeed
from .._fixes.precompiling import precompile
from .._fixes.shared import USE_THE_CPU, container_option
from .._fixes.system_packages import system_packages


def _give_gpus(situation: Situation, count: int = 1) -> Fixes:
    """How the job's container or scheduler gives it GPUs."""
    vendor, program = situation.vendor, container_program(situation.places)
    if Place.KUBERNETES in situation.places:
        limits = f"resources: {{limits: {{{vendor.kubernetes_resource}: {count}}}}}"
        yield manual("Request GPUs in the container's spec", limits)
    elif Place.APPTAINER in situation.places:
        yield manual("Start the container with the GPUs. Add this to `apptainer exec`", vendor.apptainer_option)
    elif program:
        options = vendor.docker_options if program == "docker" else vendor.podman_options
        yield container_option(program, "with the GPUs", options)
    elif situation.is_from_log:
        yield manual("If the job runs in a container, add this to `docker run`", vendor.docker_options)
    if Place.SLURM in situation.places:
        yield manual("Request GPUs from Slurm. Add this to sbatch or srun", f"--gres=gpu:{count}")


def _only_working(situation: Situation, title: str) -> Proposal | None:
    working = situation.details.working
    if not working:
        return None
    if situation.details.chosen_by_flags:
        return manual(f"{title}. Give the deepspeed launcher only this flag for GPUs", f"--include localhost:{working}")
    return manual(title, SetVariable(situation.vendor.visible_devices_variable, working))


def _ask_the_administrator(situation: Situation) -> Proposal:
    title = "Ask the administrator to reset the GPU or reboot the machine. Send them the output of"
    return manual(title, f"timeout 60 {situation.vendor.monitor}", as_root(situation, "dmesg --level=err,warn"))


@recipe("accelerator.invalid")
def invalid(situation: Situation) -> Fixes:
    """DeepSpeed rejects the value of DS_ACCELERATOR, so `import deepspeed` fails.

    The variable names an accelerator that this release does not have, or one whose packages are not installed.
    DeepSpeed 0.12.4 to 0.12.6 fail even with `cuda`.
    """
    yield safe("Unset DS_ACCELERATOR, so that DeepSpeed detects the accelerator", *unset("DS_ACCELERATOR"))


@recipe("accelerator.no-gpu")
def no_gpu(situation: Situation) -> Fixes:
    """DeepSpeed is set to train on a GPU, and the job has none.

    Either DS_ACCELERATOR=cuda is set, or this DeepSpeed is too old to fall back to the CPU. A container or a Slurm job
    gets GPUs only if it requests them.
    """
    yield from _give_gpus(situation)
    if not between(situation.version("deepspeed"), before=HAS_CPU_FALLBACK_FROM):
        yield USE_THE_CPU
    else:
        yield as_manual(upgrade_deepspeed(situation, "that can train on the CPU", HAS_CPU_FALLBACK_FROM))
    if not situation.details.of_an_op:
        only_ops = replace(situation, ops=("cpu_adam",), job_options=())
        yield manual("If the job will run on another machine, check only its ops here", again(only_ops))


@recipe("accelerator.cpu-fallback")
def cpu_fallback(situation: Situation) -> Fixes:
    """The machine has GPUs, but DeepSpeed would train on the CPU, and would only print a warning.

    DeepSpeed picks the CPU when it cannot reach a GPU. Some releases also pick it whenever Intel's extension for torch
    is installed.
    """
    if situation.details.torch_works:
        yield safe("Tell DeepSpeed to use the GPUs", SetVariable("DS_ACCELERATOR", "cuda"))
    else:
        yield from _give_gpus(situation)
        yield _ask_the_administrator(situation)
    yield USE_THE_CPU


@recipe("accelerator.device-failed")
def device_failed(situation: Situation) -> Fixes:
    """A GPU is visible, but torch cannot start it or run a tiny kernel on it.

    The cause is usually in the hardware or the driver, and the kernel log names it. On a machine with NVSwitch, such as
    an HGX A100 or H100, error 802 means that the fabric manager is stopped, or that its version is not the driver's.
    """
    if service := situation.details.service:
        yield manual(
            f"Ask the administrator to start {service}. Its version must be the same as the driver's",
            as_root(situation, join(["systemctl", "enable", "--now", service])),
        )
    if module := situation.details.kernel_module:
        yield manual(
            f"Ask the administrator to reload {module}. A container also needs /dev/nvidia-uvm",
            as_root(situation, join(["modprobe", "-r", module])),
            as_root(situation, "nvidia-modprobe -u -c 0"),
        )
    yield _only_working(situation, "Use only the GPUs that work")
    yield _ask_the_administrator(situation)


@recipe("accelerator.bad-variable")
def bad_variable(situation: Situation) -> Fixes:
    """An environment variable stops CUDA, cuBLAS or NCCL. They work without it.

    The value may be mistyped, such as `expandable_segments:true` for `True`. Or it was copied from a machine with other
    hardware, such as NCCL_NET=IB.
    """
    names = situation.details.variables or ("VARIABLE",)
    if situation.details.several_nodes:
        yield manual(f"Correct {listing(names)}, or unset it if the other nodes do not need it", *unset(*names))
    else:
        yield safe(f"Unset {listing(names)}", *unset(*names))


@recipe("accelerator.nvml-query-failed")
def nvml_query_failed(situation: Situation) -> Fixes:
    """When ZeRO starts, it asks pynvml for the GPU's free memory, and that query fails.

    DeepSpeed finds the GPU by its entry in CUDA_VISIBLE_DEVICES, and is stricter than CUDA. A UUID must be complete,
    and older releases accept only numbers. Without pynvml, DeepSpeed asks torch.
    """
    if by_number := situation.details.working:
        yield manual("Name the same GPUs by their numbers", SetVariable("CUDA_VISIBLE_DEVICES", by_number))
    owners = tuple(name for name in ("nvidia-ml-py", "pynvml") if situation.version(name))
    yield manual("Uninstall pynvml, if nothing else needs it", Packages(remove=owners or ("nvidia-ml-py",)))


@recipe("accelerator.library-failed")
def library_failed(situation: Situation) -> Fixes:
    """The GPU runs kernels, but cuBLAS or NCCL fails on it. None of the job's variables is the cause."""
    yield manual("Restore the CUDA libraries that torch requires", Packages((pinned(situation, "torch"),)))
    debug = f"NCCL_DEBUG=INFO CUBLASLT_LOG_LEVEL=1 {again(situation, '-v', command='smoke')}"
    yield manual("Let NCCL and cuBLAS print the reason", debug)


@recipe("accelerator.gpu-occupied")
def gpu_occupied(situation: Situation) -> Fixes:
    """Other processes are using the GPU: another job, or ranks that are left from a job that ended.

    This is a failure when one of the job's GPUs is too full to start a rank, or is held in exclusive mode.
    """
    yield _only_working(situation, "Use only the idle GPUs")
    yield manual(
        "Wait for those processes, or end them if they are yours. To list them", situation.vendor.list_processes
    )


@recipe("cuda.visible-devices")
def visible_devices(situation: Situation) -> Fixes:
    """CUDA_VISIBLE_DEVICES hides some or all of the GPUs.

    The driver stops reading the list at the first entry that is not a GPU. An empty value, -1 or a repeated entry hides
    all GPUs.
    """
    if Place.SLURM in situation.places:  # Changing the scheduler's value could select another user's GPUs.
        yield from _give_gpus(situation)
    else:
        yield manual("Make all GPUs visible, if you are allowed to use them", *unset("CUDA_VISIBLE_DEVICES"))
    yield USE_THE_CPU


@recipe("cuda.no-kernel-image")
def no_kernel_image(situation: Situation) -> Fixes:
    """torch, or one of DeepSpeed's ops, has no code that this GPU can run.

    GPU code is compiled for a list of architectures. This GPU is not in the list of this torch build, or was not in the
    list when the op was built.
    """
    architectures, source = arch_list(situation.gpus), situation.details.source
    if source is OpSource.PREBUILT:
        yield precompile(situation, "Rebuild the ops for these GPUs", architectures)
    elif source:
        yield safe("Compile the ops for these GPUs", SetVariable("TORCH_CUDA_ARCH_LIST", architectures or None))
    else:
        yield _only_working(situation, "Use only the GPUs that this torch supports")
        yield torch_for_gpus(situation) or _update_the_driver(situation, "the newest release")


def _update_the_driver(situation: Situation, version: str) -> Proposal:
    where = "in Windows" if Place.WSL in situation.places else "on the host"
    return manual(f"Ask for the NVIDIA driver {where} to be updated to {version}. Confirm it with", "nvidia-smi")


@recipe("driver.too-old")
def driver_too_old(situation: Situation) -> Fixes:
    """The NVIDIA driver is too old for the CUDA version that torch was built for.

    torch has its own CUDA runtime, which needs a driver for the same major version of CUDA, or a later one. Installing
    another CUDA toolkit does not help.
    """
    if situation.torch_cuda and not situation.driver_cuda:
        situation = replace(situation, driver_cuda=f"{major(situation.torch_cuda) - 1}.9")
    yield torch_for_gpus(situation)
    oldest = OLDEST_DRIVER.get(major(situation.torch_cuda))
    yield _update_the_driver(situation, f"{oldest} or later" if oldest else "a release that supports torch's CUDA")


@recipe("driver.library-mismatch")
def library_mismatch(situation: Situation) -> Fixes:
    """NVIDIA's libraries and its loaded kernel module have different versions.

    Either the driver was upgraded and the machine was not rebooted, or the job loads a libcuda.so.1 that is not the
    driver's. That can be the toolkit's stub, or the library in a container's /usr/local/cuda/compat. A reboot helps
    only in the first case.
    """
    details, title = situation.details, "Let torch load the driver's own library"
    if details.drop_folders:
        yield safe(title, DropFromPath("LD_LIBRARY_PATH", details.drop_folders))
    elif details.add_folder:
        yield safe(title, AddToPath("LD_LIBRARY_PATH", details.add_folder, last=True))
    elif details.library:
        yield manual(
            "Put the folder of the libcuda.so.1 that has the driver's version first on LD_LIBRARY_PATH. To find it",
            "nvidia-smi --query-gpu=driver_version --format=csv",
            "/sbin/ldconfig -p | grep libcuda.so",
        )
        if situation.is_from_log:
            yield manual("If nvidia-smi also reports a mismatch, reboot the host", as_root(situation, "reboot"))
    elif Place.WSL in situation.places:
        yield manual("Restart WSL from Windows", "wsl --shutdown")
    else:
        yield manual("Reboot the host when no job is running on it", as_root(situation, "reboot"))


@recipe("driver.missing")
def driver_missing(situation: Situation) -> Fixes:
    """There is an NVIDIA GPU, but no driver is loaded, or the container was started without the driver."""
    yield from _give_gpus(situation)
    where = "in Windows, not inside WSL" if Place.WSL in situation.places else "on the host"
    yield manual(f"Ask for the NVIDIA driver to be installed {where}. Confirm it with", "nvidia-smi")
    yield USE_THE_CPU


@recipe("driver.hangs")
def driver_hangs(situation: Situation) -> Fixes:
    """The GPU driver does not answer, for example after a GPU fell off the bus. Only an administrator can reset it."""
    yield _ask_the_administrator(situation)


@recipe("accelerator.too-few-gpus")
def too_few_gpus(situation: Situation) -> Fixes:
    """The job can use fewer GPUs than --min-gpus requires.

    The node has fewer GPUs, or the scheduler, the container or CUDA_VISIBLE_DEVICES gives the job only some of them.
    """
    yield from _give_gpus(situation, situation.details.ranks or 1)
    variable = situation.vendor.visible_devices_variable
    if variable in situation.variables and Place.SLURM not in situation.places:
        yield manual("Make all GPUs visible, if you are allowed to use them", *unset(variable))
    yield manual("Run the job on a node with more GPUs. To see the GPUs of a node", situation.vendor.monitor)


@recipe("accelerator.numactl-missing")
def numactl_missing(situation: Situation) -> Fixes:
    """On the CPU, DeepSpeed treats each NUMA node as a device, and runs numactl to count them.

    Releases before 0.16 stop if numactl is missing or fails, unless LOCAL_SIZE gives the number.
    """
    ranks = str(situation.details.ranks or 1)
    yield safe("Set LOCAL_SIZE to the number of ranks on this machine", SetVariable("LOCAL_SIZE", ranks))
    yield system_packages(situation, "numactl", "numactl", "numactl")

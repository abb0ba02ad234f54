"""GPUs, their driver and the choice of accelerator."""

from collections.abc import Iterator
from dataclasses import replace
from shlex import join

from dsdoctor._util.versions import between, major
from dsdoctor.findings import Fix
from dsdoctor.knowledge.cuda import OLDEST_DRIVER, arch_list
from dsdoctor.knowledge.deepspeed import HAS_CPU_FALLBACK_FROM
from dsdoctor.knowledge.places import container_program
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from ._fixes.commands import as_root, export, prepend, python, recheck, unset, without_folders
from ._fixes.grades import by_choice, manual, safe
from ._fixes.packages import pip, torch_for_gpus, upgrade_deepspeed
from ._fixes.precompiling import precompile
from ._fixes.shared import USE_THE_CPU
from ._fixes.system_packages import system_packages


def _is_amd(here: Situation) -> bool:
    return bool(here.torch_hip) or here.gpu_vendor == "amd"


def _monitor(here: Situation) -> str:
    return "rocm-smi" if _is_amd(here) else "nvidia-smi"


def _give_gpus(here: Situation) -> Iterator[Fix]:
    """How this kind of place hands GPUs to a process."""
    amd = _is_amd(here)
    if "kubernetes" in here.places:
        resource = "amd.com/gpu" if amd else "nvidia.com/gpu"
        yield manual("Ask for a GPU in the container's spec", f"resources: {{limits: {{{resource}: 1}}}}")
    elif "apptainer" in here.places:
        yield manual("Start the container with the GPUs", f"apptainer exec {'--rocm' if amd else '--nv'} IMAGE COMMAND")
    elif runtime := container_program(here.places) or "docker" * here.is_from_log:
        nvidia = "--gpus all" if runtime == "docker" else "--device nvidia.com/gpu=all"
        yield manual(
            "If the job runs in a container, start that with the GPUs"
            if here.is_from_log
            else "Start the container with the GPUs",
            f"{runtime} run {'--device /dev/kfd --device /dev/dri' if amd else nvidia} IMAGE",
        )
    if "slurm" in here.places:
        yield manual("Ask Slurm for a GPU", f"srun --gres=gpu:1 {recheck(here)}")


def _only_working(here: Situation, title: str) -> Fix | None:
    if not here["working"]:
        return None
    if here["launcher"]:  # With the flags that this job has, it would discard the variable.
        return manual(
            f"{title}, in place of the launcher's present choice",
            f"deepspeed {join(['--include', 'localhost:' + here['working']])} ...",
        )
    return manual(title, export("HIP_VISIBLE_DEVICES" if _is_amd(here) else "CUDA_VISIBLE_DEVICES", here["working"]))


@recipe("accelerator.invalid")
def invalid(here: Situation) -> Iterator[Fix]:
    """DeepSpeed refuses the value of DS_ACCELERATOR, and so does not import.

    The variable names an accelerator that this release does not have, or one whose packages are not installed.
    DeepSpeed 0.12.4 to 0.12.6 fail even on `cuda`.
    """
    yield safe("Let DeepSpeed detect the accelerator", unset("DS_ACCELERATOR"))


@recipe("accelerator.no-gpu")
def no_gpu(here: Situation) -> Iterator[Fix | None]:
    """DeepSpeed is set to train on a GPU, and the job has none.

    Either DS_ACCELERATOR=cuda is set, or the release is too old to fall back to the CPU. A container or a Slurm job
    gets GPUs only if it asks for them.
    """
    yield from _give_gpus(here)
    if not between(here.version("deepspeed"), before=HAS_CPU_FALLBACK_FROM):
        yield USE_THE_CPU
    else:
        yield by_choice(upgrade_deepspeed(here, "that can train on the CPU", HAS_CPU_FALLBACK_FROM))
    if not here["of_an_op"]:
        yield safe("If the job will run elsewhere, judge only its ops here", recheck(replace(here, ops=("cpu_adam",))))


@recipe("accelerator.cpu-fallback")
def cpu_fallback(here: Situation) -> Iterator[Fix]:
    """The machine has GPUs, but DeepSpeed would train on the CPU, with no more than a warning.

    It picks the CPU when it cannot reach a GPU, and some releases do so whenever Intel's extension for torch is
    installed.
    """
    if here["torch_works"]:
        yield safe("Tell DeepSpeed to use the GPUs", export("DS_ACCELERATOR", "cuda"))
    else:
        yield from _give_gpus(here)
        yield manual(
            "See what the driver and torch say", _monitor(here), python(here, "-c", "import torch; torch.cuda.init()")
        )
    yield USE_THE_CPU


@recipe("accelerator.device-failed")
def device_failed(here: Situation) -> Iterator[Fix | None]:
    """A GPU is visible, but torch cannot start it or run a tiny kernel on it.

    The cause is usually in the hardware or the driver, and the kernel's log names it. On a machine with NVSwitch, such
    as an HGX A100 or H100, error 802 means that the fabric manager is stopped or is not of the driver's version.
    """
    if service := here["service"]:
        yield manual(
            f"Have the host's administrator start {service}, in the driver's own version",
            join(["systemctl", "status", service]),
            as_root(here, join(["systemctl", "enable", "--now", service])),
        )
    if here["module"]:
        yield manual(
            "Have the host's administrator load nvidia_uvm again; a container also needs /dev/nvidia-uvm",
            as_root(here, "modprobe -r nvidia_uvm"),
            as_root(here, "nvidia-modprobe -u -c 0"),
        )
    yield _only_working(here, "Use only the GPUs that work")
    yield manual("Show the administrator what the driver says", _monitor(here), as_root(here, "dmesg --level=err,warn"))


@recipe("accelerator.bad-variable")
def bad_variable(here: Situation) -> Iterator[Fix]:
    """A variable stops CUDA, cuBLAS or NCCL, which work without it.

    Its value is mistyped, as with `expandable_segments:true` for `True`, or was copied from a machine with other
    hardware, as with NCCL_NET=IB.
    """
    names = here.word("variables").split()
    if here["nodes"]:
        yield manual("Correct it, or do without it unless the other nodes need it", unset(*names))
    else:
        yield safe("Do without it", unset(*names))


@recipe("accelerator.nvml-query-failed")
def nvml_query_failed(here: Situation) -> Iterator[Fix | None]:
    """ZeRO asks pynvml for a GPU's free memory as it starts, and that fails.

    DeepSpeed finds the GPU by its entry in CUDA_VISIBLE_DEVICES, which it reads more strictly than CUDA does. A UUID
    must be whole, and older releases take only numbers. Without pynvml, DeepSpeed asks torch.
    """
    if here["visible"] or here.is_from_log:
        yield manual("Name the same GPUs by their numbers", "nvidia-smi -L", "export CUDA_VISIBLE_DEVICES=NUMBERS")
    owners = [name for name in ("nvidia-ml-py", "pynvml") if here.version(name)] or ["nvidia-ml-py"]
    yield manual("Do without pynvml, if nothing else needs it", pip(here, "uninstall", "--yes", *owners))


@recipe("accelerator.library-failed")
def library_failed(here: Situation) -> Iterator[Fix]:
    """The GPU runs kernels, but cuBLAS or NCCL fails on it, and none of the job's variables is the cause."""
    yield manual(
        "Have NCCL and cuBLAS say why",
        f"NCCL_DEBUG=INFO CUBLASLT_LOG_LEVEL=1 dsdoctor smoke -v {join(['--python', here.python])}",
    )
    yield manual("See whether their packages are those that torch asks for", pip(here, "check"))


@recipe("accelerator.gpu-occupied")
def gpu_occupied(here: Situation) -> Iterator[Fix | None]:
    """Other processes hold GPU memory: another job, or ranks that outlived theirs.

    It is a failure when a GPU of the job's is too full to start a rank, or is held in exclusive mode.
    """
    yield _only_working(here, "Use only the idle GPUs")
    query = "--showpids" if _is_amd(here) else "--query-compute-apps=pid,name,used_memory --format=csv"
    yield manual("See whose processes they are", f"{_monitor(here)} {query}")


@recipe("cuda.visible-devices")
def visible_devices(here: Situation) -> Iterator[Fix]:
    """CUDA_VISIBLE_DEVICES hides some or all of the GPUs.

    The driver reads the list only up to the first entry that names no GPU. An empty value, -1 or a repeated entry hides
    every one.
    """
    if "slurm" in here.places:  # Overriding the scheduler's value could land on another user's GPUs.
        yield from _give_gpus(here)
    else:
        yield manual("Show every GPU, if they are yours to use", "unset CUDA_VISIBLE_DEVICES")
    yield USE_THE_CPU


@recipe("cuda.no-kernel-image")
def no_kernel_image(here: Situation) -> Iterator[Fix | None]:
    """torch, or one of DeepSpeed's ops, holds no code that this GPU can run.

    GPU code is compiled for a list of architectures. This GPU is newer or older than those of torch's build, or was not
    in the list that the op was built with.
    """
    architectures = arch_list(here.gpus)
    if here["source"] == "prebuilt":
        yield precompile(here, "Build the ops again for these GPUs", architectures)
    elif here["source"]:
        yield safe("Compile for these GPUs", export("TORCH_CUDA_ARCH_LIST", architectures))
    else:
        yield _only_working(here, "Use only the GPUs that this torch supports")
        yield torch_for_gpus(here) or manual(
            "No torch suits both this driver and these GPUs: update the driver", "nvidia-smi"
        )


@recipe("driver.too-old")
def driver_too_old(here: Situation) -> Iterator[Fix | None]:
    """The NVIDIA driver is too old for the CUDA version that torch was built for.

    torch brings its own CUDA runtime, which needs a driver of at least the same major version. Installing another CUDA
    toolkit does not help.
    """
    if here.torch_cuda and not here.driver_cuda:
        here = replace(here, driver_cuda=f"{major(here.torch_cuda) - 1}.9")
    yield torch_for_gpus(here)
    cuda = f"CUDA {here.torch_cuda}" if here.torch_cuda else "torch's CUDA"
    needed = OLDEST_DRIVER.get(major(here.torch_cuda), f"one for {cuda}")
    where = "in Windows" if "wsl" in here.places else "on the host"
    yield manual(f"Have the driver {where} updated to {needed} or later, then confirm it", "nvidia-smi")


@recipe("driver.library-mismatch")
def library_mismatch(here: Situation) -> Iterator[Fix]:
    """NVIDIA's libraries and its loaded kernel module are of different versions.

    Either the driver was upgraded and the machine has not been restarted since, or the job loads a libcuda.so.1 that is
    not the driver's: the toolkit's stub, or the one in a container's /usr/local/cuda/compat. A reboot cures only the
    first.
    """
    if here["drop_folder"]:
        yield safe(
            "Let torch load the driver's own library", without_folders(here, "LD_LIBRARY_PATH", [here["drop_folder"]])
        )
    elif here["add_folder"]:
        yield safe("Let torch load the driver's own library", prepend("LD_LIBRARY_PATH", here["add_folder"], last=True))
    elif here["library"]:
        yield manual(
            "Find the libcuda.so.1 of the driver's version, and put its folder first on LD_LIBRARY_PATH",
            "nvidia-smi --query-gpu=driver_version --format=csv",
            "/sbin/ldconfig -p | grep libcuda.so",
        )
        if here.is_from_log:
            yield manual("If nvidia-smi reports a mismatch too, reboot the host", as_root(here, "reboot"))
    elif "wsl" in here.places:
        yield manual("Restart WSL, from Windows", "wsl --shutdown")
    else:
        yield manual("Reboot the host, once nobody's job is running on it", as_root(here, "reboot"))


@recipe("driver.missing")
def driver_missing(here: Situation) -> Iterator[Fix]:
    """There is an NVIDIA GPU, but no driver is loaded, or the container was started without it."""
    yield from _give_gpus(here)
    where = "in Windows, never inside WSL" if "wsl" in here.places else "on the host"
    yield manual(f"Have NVIDIA's driver installed and loaded {where}, then confirm it", "nvidia-smi")
    yield USE_THE_CPU


@recipe("driver.hangs")
def driver_hangs(here: Situation) -> Iterator[Fix]:
    """The GPU driver does not answer, as after a GPU falls off the bus. Only its administrator can reset it."""
    yield manual(
        "Show the administrator what the driver says",
        f"timeout 60 {_monitor(here)}",
        as_root(here, "dmesg --level=err,warn"),
    )


@recipe("accelerator.too-few-gpus")
def too_few_gpus(here: Situation) -> Iterator[Fix]:
    """The job can use fewer GPUs than --min-gpus asks for.

    The node has fewer, or the scheduler, the container or CUDA_VISIBLE_DEVICES gives the job only some of them.
    """
    yield manual(
        "See which GPUs this node has, and which the job is given", "nvidia-smi -L", "printenv CUDA_VISIBLE_DEVICES"
    )


@recipe("nccl.socket-interface")
def socket_interface(here: Situation) -> Iterator[Fix]:
    """NCCL or gloo uses a network interface that does not exist here, or does not reach the other ranks.

    NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME was copied from a machine whose interfaces have other names, or, with
    neither set, the library chose a wrong one of several.
    """
    variable = here.word("variable")
    if not here["address"]:
        yield (manual if here["nodes"] else safe)("On one node, let it choose", unset(variable))
    yield manual(
        "For several nodes, name the interface that reaches the others",
        "ip -brief address",
        export(variable, "INTERFACE"),
    )


@recipe("accelerator.numactl-missing")
def numactl_missing(here: Situation) -> Iterator[Fix | None]:
    """On the CPU, DeepSpeed takes each NUMA node for a device, and asks numactl for them.

    Releases before 0.16 stop if that program is missing or fails, unless LOCAL_SIZE gives the number.
    """
    yield safe("Give the number of ranks on this machine", export("LOCAL_SIZE", here["ranks"] or "1"))
    yield system_packages(here, "numactl", "numactl", "numactl")

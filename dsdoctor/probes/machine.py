"""The machine as the job would find it: memory, limits, /dev/shm, GPU hardware, and what kind of place it is."""

from __future__ import annotations

import os
import re
import sys
from typing import Any

from . import channel, processors, procfs

CAP_SYS_NICE = 23
PACKAGE_MANAGERS = ("apt-get", "dnf", "yum", "zypper", "pacman", "apk", "brew")
SHARED_MEMORY_PREFIXES = ("nccl-", "torch_", "deepspeed_allreduce_buffer_")


def run(request: dict[str, Any]) -> None:
    import resource

    uname = os.uname()
    channel.emit(
        machine={
            "host": uname.nodename,
            "os": sys.platform,
            "arch": uname.machine,
            "glibc": _glibc(),
            "is_root": os.geteuid() == 0,
            "cores": _cores(),
            "cpu_features": processors.features_of("native"),
            "places": places(uname.release),
            "package_manager": next((name for name in PACKAGE_MANAGERS if _on_path(name)), ""),
            "conda": next(filter(None, map(_on_path, ("micromamba", "mamba", "conda"))), os.getenv("CONDA_EXE", "")),
            "uv": _on_path("uv"),
            "memory": _memory(),
            "shm": _shared_memory("/dev/shm"),
            "open_files": _limit(resource.RLIMIT_NOFILE),
            "memlock": _limit(resource.RLIMIT_MEMLOCK),
            "address_space": _limit(resource.RLIMIT_AS),
            "has_infiniband": any(name.startswith("uverbs") for name in procfs.listdir("/dev/infiniband")),
            "has_sys_nice": _may_have_capability(CAP_SYS_NICE),
            "interfaces": re.findall(r"^\s*([^\s:]+):", procfs.read("/proc/net/dev"), re.M),
            "gpu_signs": _gpu_signs(),
            "nvidia_module": _nvidia_module(),
        }
    )


def _on_path(program: str) -> str:
    paths = (os.path.join(folder, program) for folder in os.get_exec_path())
    return next((path for path in paths if os.access(path, os.X_OK)), "")


def places(kernel_release: str) -> list[str]:
    signs = {
        "kubernetes": "KUBERNETES_SERVICE_HOST" in os.environ,
        "apptainer": os.path.exists("/.singularity.d")
        or not {"APPTAINER_CONTAINER", "SINGULARITY_CONTAINER"}.isdisjoint(os.environ),
        "podman": os.path.exists("/run/.containerenv"),
        "docker": os.path.exists("/.dockerenv"),
        "slurm": "SLURM_JOB_ID" in os.environ,
        "wsl": "microsoft" in kernel_release.lower(),
    }
    return [name for name, present in signs.items() if present]


def _may_have_capability(bit: int) -> bool:
    bounding_set = re.search(r"CapBnd:\s*(\w+)", procfs.read("/proc/self/status"))
    return bool(bounding_set and int(bounding_set[1], 16) >> bit & 1)


def _limit(kind: int) -> dict[str, int | None]:
    import resource

    soft, hard = (None if value == resource.RLIM_INFINITY else value for value in resource.getrlimit(kind))
    return {"soft": soft, "hard": hard}


def _memory() -> dict[str, int | None] | None:
    sizes = {key: int(size) * 1024 for key, size in re.findall(r"(\w+): +(\d+) kB", procfs.read("/proc/meminfo"))}
    if not sizes:
        return None
    return {
        "total": sizes["MemTotal"],
        "available": sizes.get("MemAvailable", sizes["MemFree"]),
        "swap": sizes.get("SwapTotal", 0),
        "cgroup_limit": cgroup_limit(procfs.read("/proc/self/cgroup"), "/sys/fs/cgroup", sizes["MemTotal"]),
    }


def cgroup_limit(membership: str, root: str, total: int) -> int | None:
    """The lowest memory limit of our cgroup and its parents, if it is below the machine's RAM."""
    files = _cgroup_files(membership, root, "memory", ["memory.limit_in_bytes"], "memory.max")
    return min((int(words[0]) for words in files if words[0].isdigit() and int(words[0]) < total), default=None)


def cgroup_cores(membership: str, root: str) -> int | None:
    """The tightest CPU quota, which `docker run --cpus` and Kubernetes set, in whole cores."""
    files = _cgroup_files(membership, root, "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], "cpu.max")
    return min((-(-int(words[0]) // int(words[1])) for words in files if words[0].isdigit()), default=None)


def _cgroup_files(membership: str, root: str, controller: str, v1: list[str], v2: str) -> list[list[str]]:
    """The words in a controller's files, for our cgroup and each of its parents."""
    found = []
    for controllers, path in re.findall(r"^\d+:([^:]*):(.*)$", membership, re.M):
        if controllers and controller not in controllers.split(","):
            continue
        base, names = (f"{root}/{controller}", v1) if controllers else (root, [v2])
        parts = path.rstrip("/").split("/")
        for depth in range(1, len(parts) + 1):
            found.append(" ".join(procfs.read("/".join([base, *parts[1:depth], name])) for name in names).split())
    return [words for words in found if words]


def _glibc() -> str:
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")[2]
    except (ValueError, OSError):
        return ""


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores, cgroup_cores(procfs.read("/proc/self/cgroup"), "/sys/fs/cgroup") or cores)


def _shared_memory(folder: str) -> dict[str, Any] | None:
    if not os.path.isdir(folder):
        return None
    volume = os.statvfs(folder)
    sizes = {}
    for name in procfs.listdir(folder):
        if name.startswith(SHARED_MEMORY_PREFIXES):
            try:
                status = os.lstat(os.path.join(folder, name))
            except OSError:
                continue
            if status.st_uid == os.geteuid() and procfs.is_open(os.path.join(folder, name)) is False:
                sizes[os.path.join(folder, name)] = status.st_blocks * 512
    return {
        "size": volume.f_blocks * volume.f_frsize,
        "free": volume.f_bavail * volume.f_frsize,
        "writable": os.access(folder, os.W_OK),
        "leftovers": sizes,
    }


def _gpu_signs() -> list[dict[str, str]]:
    """Finds GPUs without a driver library: first by their device files, then on the PCI bus."""
    signs = [
        {"vendor": "nvidia", "path": "/dev/" + name}
        for name in procfs.listdir("/dev")
        if re.fullmatch(r"nvidia\d+", name)
    ]
    for address in procfs.listdir("/sys/bus/pci/devices"):
        folder = "/sys/bus/pci/devices/" + address
        kind, vendor = procfs.read(folder + "/class")[:6], procfs.read(folder + "/vendor").strip()
        if vendor == "0x10de" and kind in ("0x0300", "0x0302"):
            signs.append({"vendor": "nvidia", "path": folder})
        # Only Instinct classes: AMD's VGA class is also the graphics built into its processors.
        elif vendor == "0x1002" and kind in ("0x0380", "0x1200"):
            signs.append({"vendor": "amd", "path": folder})
    return signs


def _nvidia_module() -> str:
    match = re.search(r"Module.*?\s(\d+\.\d+(?:\.\d+)?)\s", procfs.read("/proc/driver/nvidia/version"))
    return match[1] if match else ""

"""The folders that torch and triton write to when a job starts."""

import os
from collections.abc import Iterator, Mapping

from dsdoctor._util.phrases import duration, listing, size
from dsdoctor.facts import DeepSpeed, Facts, Folder, Job, Lock, Op
from dsdoctor.facts.details import Details
from dsdoctor.facts.hardware import FolderObstacle
from dsdoctor.facts.kinds import OpSource
from dsdoctor.findings import Finding, fail, fail_if, ok, problem, warn
from dsdoctor.knowledge.deepspeed import JIT_CACHE_VARIABLE, TRITON_CACHE_VARIABLE
from dsdoctor.plugins import check

# Below these, no build's objects fit. With -g they are some twenty times larger.
LEAST_BUILD_SPACE, LEAST_DEBUG_BUILD_SPACE = 512 << 10, 8 << 20
COMFORTABLE_SPACE = 256 << 20
LONGEST_REMOTE_BUILD = 3600


def _jit_folders(ops: tuple[Op, ...], folders: Mapping[str, Folder]) -> list[tuple[Op, Folder]]:
    return [(op, folders[op.jit_folder]) for op in ops if op.jit_folder]


@check("ops.cache", "ops.cache-not-writable", "ops.cache-noexec", "system.disk-full")
def jit_cache(ops: tuple[Op, ...], folders: Mapping[str, Folder]) -> Iterator[Finding]:
    """The JIT cache can be written to and loaded from, and has room."""
    for op, folder in _jit_folders(ops, folders):
        root, compiles = os.path.dirname(folder.path), op.source is OpSource.JIT
        details = Details(variable=JIT_CACHE_VARIABLE, folder=root)
        # Even a current build takes the lock. flock can take one that exists without writing to the folder.
        only_locks = op.uses_flock and not op.outdated and not compiles and folder.lock and folder.lock.writable
        locked_out = [folder.lock.path] if op.uses_flock and folder.lock and not folder.lock.writable else []
        foreign = [*locked_out, *(folder.foreign_files if compiles else ())]
        needed = LEAST_DEBUG_BUILD_SPACE if op.debug_info else LEAST_BUILD_SPACE
        if folder.obstacle and not only_locks:
            place = (
                root
                if folder.existing == folder.path and folder.obstacle is FolderObstacle.READ_ONLY
                else folder.existing
            )
            summary = (
                f"The JIT cache {root} cannot be used: {'it' if place == root else place} {folder.obstacle.phrase}."
            )
            yield fail("ops.cache-not-writable", summary, ops=[op.name], details=details)
        elif foreign:
            summary = f"The JIT cache holds {listing(foreign)}, which this user cannot write."
            yield fail("ops.cache-not-writable", summary, ops=[op.name], details=details)
        elif folder.noexec:
            summary = f"The JIT cache {root} is on a file system mounted noexec, so ops built there cannot be loaded."
            yield fail("ops.cache-noexec", summary, ops=[op.name], details=details)
        elif compiles and folder.free is not None and folder.free < COMFORTABLE_SPACE:
            summary = f"The JIT cache {root} has {size(folder.free)} free."
            yield problem(fail_if(folder.free < needed), "system.disk-full", summary, ops=[op.name], details=details)
        else:
            yield ok(f"JIT cache {root}", [f"{folder.file_system}, {size(folder.free or 0)} free"])


@check("ops.locks", "ops.stale-lock", "ops.build-in-progress")
def locks(job: Job, ops: tuple[Op, ...], folders: Mapping[str, Folder]) -> Iterator[Finding]:
    """No lock in the JIT cache will make the job wait forever."""
    for op, folder in _jit_folders(ops, folders):
        if folder.lock and not job.removes(folder.lock.path):
            yield from _judge_lock(op, folder, folder.lock)


def _judge_lock(op: Op, folder: Folder, lock: Lock) -> Iterator[Finding]:
    in_doubt = folder.is_network or lock.is_open is None
    details = Details(lock=lock.path, holder=lock.holder, in_doubt=in_doubt)
    age = duration(lock.age)
    if lock.holder_stopped:
        summary = f"{lock.path} is held by process {lock.holder}, which is stopped. The job would wait for it."
        yield fail("ops.stale-lock", summary, ops=[op.name], details=details)
    elif lock.holder:
        summary = f"Process {lock.holder} is building {op.name} in {folder.path}. The job would wait until it is done."
        yield warn("ops.build-in-progress", summary, ops=[op.name], details=details)
    elif lock.is_open:
        summary = f"A process of another user or container is building {op.name} in {folder.path}. The job would wait."
        yield warn("ops.build-in-progress", summary, ops=[op.name], details=details)
    elif op.uses_flock:
        return  # The kernel released it with its owner; the file means nothing.
    elif folder.is_network and lock.age < LONGEST_REMOTE_BUILD:
        summary = (
            f"{lock.path} is {age} old, on {folder.file_system}. Unless another node is building, the job will hang."
        )
        yield warn("ops.stale-lock", summary, ops=[op.name], details=details)
    else:
        nobody = "no build can be seen there" if in_doubt else "no process is building there"
        summary = f"{lock.path} is {age} old and {nobody}. The job would wait for this lock forever."
        yield fail("ops.stale-lock", summary, ops=[op.name], details=details)


@check("packages.triton-cache", "ops.cache-not-writable", "deps.triton-cache-on-nfs")
def triton_cache(facts: Facts, deepspeed: DeepSpeed, folders: Mapping[str, Folder]) -> Iterator[Finding]:
    """triton's cache can be written to, and is not on NFS."""
    folder = folders.get(facts.triton_cache)
    if not folder or not (deepspeed.creates_triton_cache or deepspeed.has_gpu):
        return
    details = Details(variable=TRITON_CACHE_VARIABLE, folder=folder.path)
    if folder.obstacle:
        # Only creating the folder can fail the import; what is written later is an autotuning table.
        fatal = deepspeed.creates_triton_cache and (
            folder.existing != folder.path or folder.obstacle is FolderObstacle.NOT_A_FOLDER
        )
        effect = "so `import deepspeed` fails" if fatal else "so triton kernels cannot be cached"
        summary = (
            f"The triton cache {folder.path} cannot be used, {effect}: {folder.existing} {folder.obstacle.phrase}."
        )
        yield problem(fail_if(fatal), "ops.cache-not-writable", summary, details=details)
    elif folder.file_system.startswith("nfs"):
        summary = f"The triton cache {folder.path} is on NFS, where ranks can hang on its locks when they exit."
        yield warn("deps.triton-cache-on-nfs", summary, details=details)

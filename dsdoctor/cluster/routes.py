"""Which nodes a job has, how each is reached, and what variables a rank gets there."""

from __future__ import annotations

import functools
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from dsdoctor._util.unknowns import is_known, whole_number
from dsdoctor.cluster import allocation
from dsdoctor.cluster.link import LOGIN_TIMEOUT, landing_command
from dsdoctor.errors import UsageError
from dsdoctor.facts.cluster import Transport
from dsdoctor.facts.job import Elsewhere, Launch, Launcher, Location, SlotSource
from dsdoctor.job.files import FileKind, Files
from dsdoctor.job.plan import Plan
from dsdoctor.knowledge.launchers import C10D_PORT, DEFAULT_PORT, FORWARDED, forwarding_file, uses_pdsh

MOST_NODES = 10_000
# ssh puts the name into a ProxyCommand's shell, and srun takes one with a slash for a file.
HOST_NAME = re.compile(r"\w[\w.@:%-]*", re.ASCII)


@dataclass(frozen=True)
class Route:
    by: Transport
    slots: dict[str, int | None]  # By host, in the order of the ranks.
    env: dict[str, str]  # The variables that ssh or srun runs with.
    address: str  # The first node's address, if the job gives it.
    port: int
    options: list[str] = field(default_factory=list)
    exports: list[tuple[str, str]] = field(default_factory=list)
    bad_line: Location | None = None  # The first invalid line of .deepspeed_env.
    gpus: dict[str, int] = field(default_factory=dict)  # How many Slurm has allocated on each host.

    @functools.cached_property
    def has_pdsh(self) -> bool:
        return bool(shutil.which("pdsh", path=self.env.get("PATH")))

    def command(self, host: str, python: str, timeout: float) -> list[str]:
        if self.by is Transport.SLURM:
            one_task = ["--nodes=1", "--ntasks=1", "--ntasks-per-node=1", "--cpu-bind=none", "--unbuffered", "--quiet"]
            # A step that names no GPUs inherits the job's total, which one node does not have.
            gpus = [f"--gpus={self.gpus[host]}"] if host in self.gpus else []
            return ["srun", *one_task, *gpus, f"--nodelist={host}", "--chdir=/", *landing_command(python)]
        seconds = max(1, int(min(LOGIN_TIMEOUT / 2, timeout)))
        batch_mode = ["-T", "-o", "BatchMode=yes", "-o", f"ConnectTimeout={seconds}"]
        return ["ssh", *batch_mode, *self.options, "--", host, shlex.join(landing_command(python))]


def route_of(plan: Plan, slurm: bool) -> Route | None:
    """Returns None if only this machine can be examined for the job."""
    job, launch = plan.job, plan.job.launch
    flags, env = launch.flags if launch else {}, plan.started.env if plan.started else plan.env
    address, port = _master_address(plan)
    if slurm:
        # Without this, a step waits for the processors of the one that dsdoctor may be running in.
        srun_env = {**allocation.for_one_task_on_each_node(env), "SLURM_OVERLAP": "1"}
        slots: dict[str, int | None] = dict.fromkeys(allocation.nodes(env))
        return Route(Transport.SLURM, slots, srun_env, address, port, gpus=allocation.gpus_by_node(env))
    hostfile = job.hostfile
    if (
        job.is_static
        or not hostfile
        or not hostfile.hosts
        or job.elsewhere in (Elsewhere.SLURM, Elsewhere.CONTAINER_OR_HOST)
    ):
        return None
    slots = dict(hostfile.hosts)
    if launch and launch.launcher is Launcher.DEEPSPEED and ("hostfile" in flags or launch.hosts):
        if launch.refusals or not uses_pdsh(flags) or not (len(launch.hosts) > 1 or "force_multi" in flags):
            return None
        slots = {host: _ranks_on(launch, host, hostfile.hosts[host]) for host in launch.hosts}
    if len(slots) > MOST_NODES:
        raise UsageError(f"the hostfile has {len(slots):,} hosts, and the limit is {MOST_NODES:,}")
    options = ["-p", flags["ssh_port"]] if "ssh_port" in flags else []
    options += _words(env.get("PDSH_SSH_ARGS_APPEND", ""))
    exports, bad_line = _forwarded(env, plan.target.workdir)
    return Route(Transport.SSH, slots, dict(env), address, port, options, exports, bad_line)


def _ranks_on(launch: Launch, host: str, slots: int) -> int | None:
    if host in launch.named_slots:
        return len(launch.named_slots[host])
    return slots if launch.slots_from in (SlotSource.HOSTFILE, SlotSource.INCLUDE) else launch.ranks_per_node


def _master_address(plan: Plan) -> tuple[str, int]:
    if not (started := plan.started):
        return "", DEFAULT_PORT
    given = {
        name: str(value or "")
        for name, value in (started.settings.values if started.settings else started.launch.flags).items()
    }
    if started.launch.launcher in (Launcher.PYTHON, Launcher.OTHER):
        given = {name.lower(): started.env.get(name, "") for name in ("MASTER_ADDR", "MASTER_PORT")}
    endpoint, _, endpoint_port = given.get("rdzv_endpoint", "").partition(":")
    address = endpoint or given.get("master_addr") or given.get("main_process_ip", "")
    port = whole_number(endpoint_port or given.get("master_port") or given.get("main_process_port"))
    usual = C10D_PORT if given.get("rdzv_backend") == "c10d" else DEFAULT_PORT
    return address if is_known(address) else "", port or usual


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(f"PDSH_SSH_ARGS_APPEND: {error}") from None


def _forwarded(env: Mapping[str, str], workdir: str) -> tuple[list[tuple[str, str]], Location | None]:
    """The deepspeed launcher's exports on each node, and the first line of .deepspeed_env that would stop it."""
    launcher_env = {**env, "PYTHONPATH": ":".join(filter(None, [workdir, env.get("PYTHONPATH")]))}
    exports = {name: value for name, value in launcher_env.items() if name.startswith(FORWARDED)}
    bad_line = None
    for location, line in _lines(env, workdir):
        name, equals, value = (part.strip() for part in line.partition("="))
        if not (equals and re.fullmatch(r"(export +)?\w+", name)):
            bad_line = bad_line or location
        else:
            exports[name.split()[-1]] = value.replace('"', "")
    return list(exports.items()), bad_line


def _lines(env: Mapping[str, str], workdir: str) -> Iterator[tuple[Location, str]]:
    files = Files(workdir, workdir)
    for path in dict.fromkeys(os.path.join(folder, forwarding_file(env)) for folder in (env.get("HOME", "/"), workdir)):
        if os.path.isfile(path):
            try:
                lines = files.read(path, FileKind.SCRIPT).splitlines()
            except OSError as error:
                raise UsageError(f"cannot read {path}: {error.strerror}") from None
            yield from ((files.location(path, number), line) for number, line in enumerate(lines, 1))

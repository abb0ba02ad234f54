"""Changes the launcher's flags for debugging: one machine, fewer ranks if asked, and a port of its own."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import count

from dsdoctor._util.unknowns import is_known
from dsdoctor.facts.job import Launch, Launcher, SlotSource
from dsdoctor.job.launch import ResolvedLaunch
from dsdoctor.job.launchers import full_flag
from dsdoctor.knowledge.launchers import ABOUT_NODES, ABOUT_RANKS, DEFAULT_PORT, FLAGS, port_flag, ranks_flag


@dataclass
class LocalLaunch:
    launcher: Launcher
    flags: list[list[str]]  # Each as written, with its value.
    port: int | None = None
    variables: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def name_of(self, words: list[str]) -> str:
        return full_flag(self.launcher, words[0])[2:]

    def drop(self, *names: str) -> None:
        self.flags = [words for words in self.flags if self.name_of(words) not in names]

    def set(self, flag: str, value: object) -> None:
        self.drop(flag[2:])
        self.flags.append([flag, str(value)])


def localized(resolved: ResolvedLaunch, ranks: int | None, taken_ports: Collection[int | None]) -> LocalLaunch:
    launch = resolved.launch
    local = LocalLaunch(launch.launcher, list(resolved.command.own))
    if launch.launcher is Launcher.PYTHON and (launch.wrappers or (ranks or 1) > 1):
        local.launcher = Launcher.TORCHRUN
        local.notes.append("The job has no launcher, so torchrun starts the ranks.")
        ranks = ranks or (launch.tasks and launch.nodes and launch.tasks // launch.nodes) or 1
    if local.launcher not in FLAGS:
        return local
    where = [value for name, value in launch.flags.items() if name in ABOUT_NODES]
    is_spread = launch.nodes != 1 or bool(launch.wrappers or resolved.hostfile or resolved.elsewhere)
    if is_spread or not is_known(where):
        _to_this_machine(local, launch)
        ranks = ranks or launch.ranks_per_node
    if ranks is None and not is_known([launch.flags.get(name) for name in ABOUT_RANKS]):
        ranks = 1
        local.notes.append("The number of ranks could not be determined, so 1 is used. Set it with --ranks.")
    if ranks:
        _scale(local, resolved, ranks)
    _choose_port(local, launch, taken_ports)
    return local


def _to_this_machine(local: LocalLaunch, launch: Launch) -> None:
    before = list(local.flags)
    is_local_choice = (
        is_known(include := launch.flags.get("include", "")) and include.startswith("localhost:") and "@" not in include
    )
    local.drop(*(name for name in ABOUT_NODES if name != "include" or not is_local_choice))
    if local.launcher is Launcher.ACCELERATE:  # This overrides its YAML file.
        local.set("--num_machines", 1)
    if local.flags != before or launch.wrappers:
        local.notes.append("The configuration runs only on this machine, without the job's other nodes.")


def _scale(local: LocalLaunch, resolved: ResolvedLaunch, ranks: int) -> None:
    local.drop(*ABOUT_RANKS)
    if ranks == 1:
        local.drop("multi_gpu")
    launch = resolved.launch
    if local.launcher is Launcher.DEEPSPEED:
        # --num_gpus always counts from device 0, so it cannot keep the devices that the job chose.
        chosen = launch.slots if launch.slots_from in (SlotSource.INCLUDE, SlotSource.CUDA_VISIBLE_DEVICES) else ()
        if len(chosen) >= ranks and launch.slots_from is SlotSource.CUDA_VISIBLE_DEVICES:
            local.variables["CUDA_VISIBLE_DEVICES"] = ",".join(resolved.env["CUDA_VISIBLE_DEVICES"].split(",")[:ranks])
            return
        local.drop("include", "exclude")
        if len(chosen) >= ranks:
            return local.set("--include", "localhost:" + ",".join(map(str, chosen[:ranks])))
    local.set(ranks_flag(local.launcher), ranks)


def _choose_port(local: LocalLaunch, launch: Launch, taken: Collection[int | None]) -> None:
    flag = port_flag(local.launcher)
    names = {local.name_of(words) for words in local.flags}
    if "standalone" in names or ("rdzv_backend" in names and launch.flags["rdzv_backend"] != "static"):
        return  # torchrun finds a free port, or shares a store.
    local.port = launch.port if is_known(launch.flags.get(flag[2:])) else None
    if (
        launch.launcher is Launcher.ACCELERATE
        and launch.ranks == 1
        and not launch.sets_rank_variables
        and "num_processes" not in names
    ):
        return
    if local.port is None or local.port in taken:
        local.port = next(port for port in count(local.port or DEFAULT_PORT) if port not in taken)
        local.drop("rdzv_endpoint")
        local.set(flag, local.port)
    elif "rdzv_endpoint" in launch.flags.keys() - names:
        local.set(flag, local.port)

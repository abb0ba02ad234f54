"""What `dsdoctor fix` can do. A recipe's command may carry one of these; the text itself is never executed."""

from __future__ import annotations

from dataclasses import dataclass
from shlex import join

from dsdoctor.knowledge.launchers import FORWARDING_FILE


@dataclass(frozen=True)
class SetVariable:
    name: str
    value: str | None  # None unsets it.


@dataclass(frozen=True)
class AddToPath:
    name: str
    folder: str
    last: bool = False


@dataclass(frozen=True)
class DropFromPath:
    name: str
    folders: tuple[str, ...]


@dataclass(frozen=True)
class Forward:
    """A line of .deepspeed_env."""

    name: str
    value: str


@dataclass(frozen=True)
class NewCache:
    """A new private folder in `parent`, which the variable then names."""

    variable: str
    parent: str


@dataclass(frozen=True)
class Remove:
    """Something in a cache."""

    path: str


@dataclass(frozen=True)
class Link:
    """In dsdoctor's own folder. The target may be a pattern, of which the first match counts."""

    path: str
    targets: tuple[str, ...]


@dataclass(frozen=True)
class Packages:
    install: tuple[str, ...] = ()  # Requirements.
    remove: tuple[str, ...] = ()
    afresh: bool = False  # Even if what is installed satisfies them.
    upgrade: bool = False
    no_deps: bool = False
    torch_build: str = ""  # Such as "cpu" or "cu126": which torch, torchvision and torchaudio are meant.
    with_conda: bool = False


@dataclass(frozen=True)
class CondaPrefix:
    """Packages of conda-forge, in a folder of dsdoctor's."""

    prefix: str
    specs: tuple[str, ...]
    download: int  # About, in bytes.
    no_deps: bool = False


@dataclass(frozen=True)
class CudaWheels:
    """NVIDIA's compiler wheels, joined with the libraries that came with torch."""

    folder: str
    requirements: tuple[str, ...]
    part: str  # Such as "nvidia/cu13", both there and in the target's packages.
    download: int


@dataclass(frozen=True)
class BuildOps:
    ops: tuple[str, ...]
    arch: str = ""
    accelerator: str = ""


Action = (
    SetVariable
    | AddToPath
    | DropFromPath
    | Forward
    | NewCache
    | Remove
    | Link
    | Packages
    | CondaPrefix
    | CudaWheels
    | BuildOps
)


class Command(str):
    """A line for a shell, with the actions that do the same. None are left where an earlier line has them all."""

    actions: tuple[Action, ...]

    def __new__(cls, text: str, *actions: Action) -> Command:
        command = super().__new__(cls, text)
        command.actions = actions
        return command


def forwarding(name: str, value: str) -> str:
    text = f"{join(['echo', f'{name}={value}'])} >> {FORWARDING_FILE}"
    # The launcher hands the value to each node's shell, where these would not stay text.
    return text if set(value.replace("$PATH", "")) & set('"`$\\\n%') else Command(text, Forward(name, value))

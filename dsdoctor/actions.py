"""The changes that `dsdoctor fix` can make. A fix is made of these, and its shell text is rendered from them."""

from __future__ import annotations

from dataclasses import dataclass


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
class Preload:
    """Puts a compiler's own copy of a library first in LD_PRELOAD."""

    compiler: str
    library: str


@dataclass(frozen=True)
class Forward:
    """A line of .deepspeed_env, which passes a variable to the other nodes."""

    name: str
    value: str

    @property
    def stays_text(self) -> bool:
        """The launcher hands the value to each node's shell, which would interpret these characters."""
        return not set(self.value.replace("$PATH", "")) & set('"`$\\\n%')


@dataclass(frozen=True)
class NewCache:
    """Makes a new private folder in `parent`, and sets the variable to it."""

    variable: str
    parent: str


@dataclass(frozen=True)
class Remove:
    """Removes something from a cache."""

    path: str
    is_folder: bool = False


@dataclass(frozen=True)
class RemoveUnused:
    """Removes files that dead jobs left in shared memory, if still no process has them open."""

    paths: tuple[str, ...]


@dataclass(frozen=True)
class Link:
    """Makes a link in dsdoctor's own folder."""

    path: str
    target: str


@dataclass(frozen=True)
class LinkLibrary:
    """Makes a link in dsdoctor's own folder to the first library of that name, in any version, under `folders`."""

    path: str
    folders: tuple[str, ...]


@dataclass(frozen=True)
class Packages:
    install: tuple[str, ...] = ()  # Requirements.
    remove: tuple[str, ...] = ()
    reinstall: bool = False  # Even if what is installed satisfies them.
    upgrade: bool = False
    no_deps: bool = False
    torch_build: str = ""  # Such as "cpu" or "cu126": which torch, torchvision and torchaudio are meant.
    with_conda: bool = False


@dataclass(frozen=True)
class CondaPrefix:
    """Installs packages of conda-forge into a folder of dsdoctor's."""

    prefix: str
    specs: tuple[str, ...]
    download: int  # Approximately, in bytes.
    no_deps: bool = False


@dataclass(frozen=True)
class CudaWheels:
    """Joins NVIDIA's compiler wheels with the libraries that came with torch."""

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
    | Preload
    | Forward
    | NewCache
    | Remove
    | RemoveUnused
    | Link
    | LinkLibrary
    | Packages
    | CondaPrefix
    | CudaWheels
    | BuildOps
)


class Command(str):
    """A line for a shell, with the actions that make the same change. The text is shown, and never executed."""

    actions: tuple[Action, ...]

    def __new__(cls, text: str, *actions: Action) -> Command:
        command = super().__new__(cls, text)
        command.actions = actions
        return command

"""Installs libraries as prebuilt ops of a DeepSpeed, and takes them out again.

At every step the record marks only ops whose library is in place and was built for what the record says.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dsdoctor.changes.distribution import Distribution, OpInstallError
from dsdoctor.changes.receipt import Receipt
from dsdoctor.changes.version_record import VersionRecord
from dsdoctor.facts.building import InstallObstacle
from dsdoctor.probes import op_notes


@dataclass(frozen=True)
class BuiltOps:
    """Verified ops, all for one torch and accelerator."""

    built_for: dict[str, Any]  # `accelerator_name` and `torch_info` for DeepSpeed's record, and torch's version.
    libraries: Mapping[str, str]
    notes: Mapping[str, dict[str, Any]]

    def files(self) -> dict[str, bytes]:
        """By path inside the package."""
        return {self.notes[op]["library"]: Path(path).read_bytes() for op, path in self.libraries.items()}


def install(deepspeed: Distribution, built_ops: BuiltOps) -> list[str]:
    """Returns the ops that were prebuilt for something else, and so are no longer marked."""
    with _locked(deepspeed):
        receipt = _current_receipt(deepspeed)
        record = VersionRecord(deepspeed.version_record.read_bytes())
        old_notes = op_notes.read(str(deepspeed.package))
        outdated = [
            op for op in record.prebuilt if not op_notes.fits(record.values, old_notes.get(op), built_ops.built_for)
        ]
        staying = [op for op in record.prebuilt if op not in outdated]
        notes = {op: old_notes[op] for op in staying if op in old_notes} | dict(built_ops.notes)
        files = {deepspeed.package / name: content for name, content in built_ops.files().items()}
        files[deepspeed.package / op_notes.FILE_NAME] = op_notes.encode(notes)
        files[deepspeed.version_record] = record.with_ops([*staying, *built_ops.libraries], built_ops.built_for)
        changes = [(path, content) for path, content in files.items() if not _holds(path, content)]
        if changes:
            # Under a record that changes, the old libraries must be unmarked before the new ones replace them.
            unmarking = [(deepspeed.version_record, record.with_ops(staying))] if outdated else []
            _change(deepspeed, receipt, [*unmarking, *changes])
        return [op for op in outdated if op not in built_ops.libraries]


def remove(deepspeed: Distribution) -> list[str]:
    """Returns the ops that were taken out."""
    with _locked(deepspeed):
        receipt = _current_receipt(deepspeed)
        files = [path for path in receipt.tracked if path.suffix != ".pyc"]
        if not files:
            return []
        for path in filter(receipt.cannot_be_restored, files):
            raise OpInstallError(InstallObstacle.CHANGED, path)
        notes = op_notes.read(str(deepspeed.package))
        ours = [op for op, note in notes.items() if deepspeed.package / note["library"] in files]
        record, listing = deepspeed.version_record, deepspeed.listing
        replaced = [path for path in files if receipt.had_original(path) and path not in (record, listing)]
        receipt.keep_originals()
        _forget_bytecode(deepspeed)
        if replaced and receipt.is_ours(record):
            receipt.replace([(record, VersionRecord(record.read_bytes()).with_ops([]))])
        rest = [path for path in receipt.tracked if path not in (*replaced, record, listing)]
        for path in (*replaced, record, *rest, listing):
            receipt.restore(path)
        receipt.discard()
        return ours


def _change(deepspeed: Distribution, receipt: Receipt, steps: list[tuple[Path, bytes]]) -> None:
    bytecode = _bytecode(deepspeed)
    try:
        first_time = [] if receipt.tracked else bytecode
        receipt.track([deepspeed.listing, deepspeed.version_record, *first_time, *(path for path, _ in steps)])
        listing = deepspeed.listing_with({**dict.fromkeys(receipt.own_files), **dict(steps)}, without=bytecode)
        receipt.replace([(deepspeed.listing, listing), *steps])
    except OSError:
        _clear_void_receipt(deepspeed)
        raise
    _forget_bytecode(deepspeed)


def _current_receipt(deepspeed: Distribution) -> Receipt:
    _clear_void_receipt(deepspeed)
    return Receipt(deepspeed.package)


def _clear_void_receipt(deepspeed: Distribution) -> None:
    """The list of files is changed first and restored last, so a receipt that it lacks describes nothing in effect.

    That one is left by a kill, or by an install that overwrote ours; what else is left with it is removed.
    """
    receipt, listed = Receipt(deepspeed.package), deepspeed.listed_files()
    if receipt.path in listed and receipt.path.exists():
        return
    for path in receipt.tracked:
        if path not in listed and not receipt.had_original(path) and receipt.is_ours(path):
            receipt.restore(path)
    receipt.discard()


def _holds(path: Path, content: bytes) -> bool:
    return path.exists() and path.read_bytes() == content


def _bytecode(deepspeed: Distribution) -> list[Path]:
    return sorted(deepspeed.package.glob(f"__pycache__/{deepspeed.version_record.stem}.*.pyc"))


def _forget_bytecode(deepspeed: Distribution) -> None:
    """Python would trust it over a new record of the same size and second."""
    for path in _bytecode(deepspeed):
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def _locked(deepspeed: Distribution) -> Iterator[None]:
    """By a file that we never replace, so that the lock leaves nothing behind. NFS needs it open for writing."""
    import fcntl

    anchor = deepspeed.package / "__init__.py"
    with anchor.open("r+b" if os.access(anchor, os.W_OK) else "rb") as stream:
        with contextlib.suppress(OSError):  # Lustre is often mounted without locks.
            fcntl.flock(stream, fcntl.LOCK_EX)
        yield

"""Installs libraries as prebuilt ops of a DeepSpeed, and removes them again.

At every step the record marks only ops whose library is in place and was built for what the record says.
"""

import contextlib
import json
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dsdoctor._util import phrases
from dsdoctor.changes.distribution import Distribution, OpInstallError
from dsdoctor.changes.receipt import Receipt
from dsdoctor.changes.version_record import VersionRecord
from dsdoctor.errors import UsageError
from dsdoctor.facts.building import InstallObstacle
from dsdoctor.probes import op_notes


@dataclass(frozen=True)
class BuiltOps:
    """Verified ops, all for one torch and accelerator."""

    built_for: dict[str, Any]  # `accelerator_name` and `torch_info` for DeepSpeed's record, and torch's version.
    libraries: Mapping[str, str]
    notes: Mapping[str, dict[str, Any]]

    def files(self) -> dict[str, bytes]:
        """Returns the content of each library, by its path inside the package."""
        return {self.notes[op]["library"]: Path(path).read_bytes() for op, path in self.libraries.items()}


def install(deepspeed: Distribution, built_ops: BuiltOps) -> list[str]:
    """Returns the ops that were prebuilt for another torch or accelerator, and so are no longer marked."""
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
            # If the record changes, the old libraries must be unmarked before the new ones replace them.
            unmarking = [(deepspeed.version_record, record.with_ops(staying))] if outdated else []
            _change(deepspeed, receipt, [*unmarking, *changes])
        return [op for op in outdated if op not in built_ops.libraries]


def remove(deepspeed: Distribution, only: Collection[str] = ()) -> list[str]:
    """Removes the ops in `only`, or else all that we installed. Returns the ops that were removed."""
    with _locked(deepspeed):
        receipt = _current_receipt(deepspeed)
        files = [path for path in receipt.tracked if path.suffix != ".pyc"]
        if not files:
            return []
        if changed := next(filter(receipt.cannot_be_restored, files), None):
            raise OpInstallError(InstallObstacle.CHANGED, changed)
        receipt.keep_originals()
        ours = _ops_installed_by_us(deepspeed, receipt)
        chosen = [op for op in ours if not only or op in only]
        if only and not chosen:
            return []
        if chosen == ours:
            _restore_everything(deepspeed, receipt)
        else:
            _remove_some(deepspeed, receipt, chosen)
        return chosen


def _original_notes(deepspeed: Distribution, receipt: Receipt) -> dict[str, dict[str, Any]]:
    """DeepSpeed has notes from the start if it was installed from a wheel that we made."""
    content = receipt.original_content(deepspeed.package / op_notes.FILE_NAME)
    try:
        return dict(json.loads(content or b"{}")["ops"])
    except (ValueError, KeyError, TypeError):
        return {}


def _ops_installed_by_us(deepspeed: Distribution, receipt: Receipt) -> list[str]:
    original_notes = _original_notes(deepspeed, receipt)
    ops = []
    for op, note in op_notes.read(str(deepspeed.package)).items():
        library = deepspeed.package / note["library"]
        # After an interrupted removal, only the note may be left.
        if library in receipt.tracked and (receipt.is_ours(library) or note != original_notes.get(op)):
            ops.append(op)
    return ops


def _restore_everything(deepspeed: Distribution, receipt: Receipt) -> None:
    record, listing = deepspeed.version_record, deepspeed.listing
    others = [path for path in receipt.tracked if path not in (record, listing)]
    replaced = [path for path in others if path.suffix != ".pyc" and receipt.had_original(path)]
    _forget_bytecode(deepspeed)
    if replaced and receipt.is_ours(record):
        receipt.replace([(record, VersionRecord(record.read_bytes()).with_ops([]))])
    rest = [path for path in others if path not in replaced]
    for path in (*replaced, record, *rest, listing):
        receipt.restore(path)
    receipt.discard()


def _remove_some(deepspeed: Distribution, receipt: Receipt, ops: list[str]) -> None:
    """The receipt keeps all its originals, so that a later removal of the other ops restores every byte."""
    record = VersionRecord(deepspeed.version_record.read_bytes())
    notes = op_notes.read(str(deepspeed.package))
    staying = [op for op in record.prebuilt if op not in ops]
    _refuse_if_needed(ops, {op: notes[op] for op in staying if op in notes})
    original_notes = _original_notes(deepspeed, receipt)
    returning = _originals_that_fit(deepspeed, receipt, record, {op: notes[op] for op in ops})
    libraries = [deepspeed.package / notes.pop(op)["library"] for op in ops]
    notes |= {op: original_notes[op] for op in returning if op in original_notes}

    notes_file = deepspeed.package / op_notes.FILE_NAME
    receipt.track([notes_file])
    # The ops are unmarked first, so that DeepSpeed never looks for a library that is gone.
    _change(deepspeed, receipt, [(deepspeed.version_record, record.with_ops(staying))])
    for library in libraries:
        receipt.restore(library)
    receipt.keep_originals()
    receipt.remove_empty_folders()
    steps = [
        (deepspeed.version_record, record.with_ops([*staying, *returning])),
        (notes_file, op_notes.encode(notes)),
    ]
    restored = {library: library.read_bytes() for library in libraries if library.exists()}
    listing = deepspeed.listing_with({**restored, **dict(steps)}, without=libraries)
    receipt.replace([(deepspeed.listing, listing), *steps])
    _forget_bytecode(deepspeed)


def _refuse_if_needed(ops: list[str], staying: Mapping[str, dict[str, Any]]) -> None:
    """An op loads the ops that it needs, so without them it would need a compiler again."""
    dependents = [op for op, note in staying.items() if set(note.get("needs", ())) & set(ops)]
    if dependents:
        needed = [op for op in ops if any(op in staying[dependent]["needs"] for dependent in dependents)]
        raise UsageError(
            f"{phrases.listing(needed)} is needed by {phrases.listing(dependents)}, so nothing was removed. "
            f"To remove them together, use --ops {','.join([*ops, *dependents])}"
        )


def _originals_that_fit(
    deepspeed: Distribution, receipt: Receipt, record: VersionRecord, notes: Mapping[str, dict[str, Any]]
) -> list[str]:
    """Returns the ops in `notes` that came prebuilt with DeepSpeed, for the torch that the record now names."""
    source = receipt.original_content(deepspeed.version_record)
    assert source is not None
    original, original_notes = VersionRecord(source), _original_notes(deepspeed, receipt)
    fitting = []
    for op, note in notes.items():
        built_for = {
            "accelerator_name": note["accelerator"],
            "torch": note["torch"],
            "torch_info": record.values["torch_info"],
        }
        if op in original.prebuilt and op_notes.fits(original.values, original_notes.get(op), built_for):
            fitting.append(op)
    return fitting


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
    """Removes a receipt that pip's list of files does not name, together with the files that it added.

    The list is changed first and restored last. So such a receipt was left by a kill, or by a reinstall of DeepSpeed.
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
    """Python would use old bytecode if the new record had the same size and was written in the same second."""
    for path in _bytecode(deepspeed):
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def _locked(deepspeed: Distribution) -> Iterator[None]:
    """Locks a file that we never replace, so no lock file is left behind. NFS needs it open for writing."""
    import fcntl

    anchor = deepspeed.package / "__init__.py"
    with anchor.open("r+b" if os.access(anchor, os.W_OK) else "rb") as stream:
        with contextlib.suppress(OSError):  # Lustre is often mounted without locks.
            fcntl.flock(stream, fcntl.LOCK_EX)
        yield

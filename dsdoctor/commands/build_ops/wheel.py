"""A wheel of the installed DeepSpeed with built ops in it."""

import importlib.metadata
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from dsdoctor import __version__
from dsdoctor.changes import receipt
from dsdoctor.changes.distribution import Distribution, encode_record, record_row
from dsdoctor.changes.version_record import FILE_NAME, VersionRecord
from dsdoctor.commands.build_ops.install import BuiltOps
from dsdoctor.probes import op_notes

LEFT_OUT = re.compile(rf"__pycache__|{re.escape(receipt.FOLDER_NAME)}|\.git|.*\.cpython-.*\.so")


def write_wheel(deepspeed: Distribution, built_ops: BuiltOps, tag: str, folder: Path) -> Path:
    installed = importlib.metadata.PathDistribution(deepspeed.metadata)
    version = local_version(installed.version, built_ops)
    info, record = f"deepspeed-{version}.dist-info", VersionRecord(deepspeed.version_record.read_bytes())
    in_package = {
        **built_ops.files(),
        FILE_NAME: record.with_ops(built_ops.libraries, built_ops.built_for, version=version),
        op_notes.FILE_NAME: op_notes.encode(dict(built_ops.notes)),
    }
    files = {f"deepspeed/{name}": content for name, content in (dict(_package(deepspeed)) | in_package).items()}
    files |= {f"deepspeed-{version}.data/scripts/{name}": content for name, content in _scripts(deepspeed, installed)}
    files |= {f"{info}/{name}": content for name, content in _other_metadata(deepspeed.metadata)}
    files[f"{info}/METADATA"] = _metadata(installed, version, built_ops.built_for["torch"].partition("+")[0])
    files[f"{info}/WHEEL"] = (
        f"Wheel-Version: 1.0\nGenerator: dsdoctor ({__version__})\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    )
    rows = [record_row(name, content) for name, content in {**files, f"{info}/RECORD": None}.items()]
    files[f"{info}/RECORD"] = encode_record(rows)
    path = folder / f"deepspeed-{version}-{tag}.whl"
    _write_zip(path, files)
    return path


def local_version(version: str, built_ops: BuiltOps) -> str:
    """The version names torch, the accelerator, the GPUs and the CPU: 0.20.4+torch2.14.1.cu130.cuda.sm90.avx2."""
    public, _, label = version.partition("+")
    notes = built_ops.notes.values()
    gpus = sorted({code.replace("_", "") for note in notes for code in note["gpu_code"] if code.startswith("sm")})
    built_for = [f"torch{built_ops.built_for['torch']}", built_ops.built_for["accelerator_name"], *gpus]
    words = [re.sub(r"(^|\.)torch\d.*", "", label), *built_for, *sorted({note["cpu"] for note in notes})]
    parts = re.findall(r"[a-z0-9]+", ".".join(words).replace("cpu.cpu", "cpu").lower())
    return f"{public}+{'.'.join(str(int(part)) if part.isdigit() else part for part in parts)}"


def _package(deepspeed: Distribution) -> Iterator[tuple[str, bytes]]:
    # A checkout reaches its sources and builders through links.
    for folder, subfolders, names in os.walk(deepspeed.package, followlinks=True):
        subfolders[:] = sorted(name for name in subfolders if not LEFT_OUT.fullmatch(name))
        for path in (Path(folder, name) for name in sorted(names) if not LEFT_OUT.fullmatch(name)):
            if path.is_file():
                yield str(path.relative_to(deepspeed.package)), path.read_bytes()


def _scripts(deepspeed: Distribution, installed: importlib.metadata.Distribution) -> Iterator[tuple[str, bytes]]:
    site, generated = deepspeed.metadata.parent, installed.entry_points.select(group="console_scripts").names
    listed = [path for path in deepspeed.listed_files() if path.parent.name == "bin" and site not in path.parents]
    # `setup.py develop` lists nothing, and `pip install --target` moves them.
    paths = [path for path in listed if path.is_file()] or (deepspeed.package.parent / "bin").glob("d[se]*")
    for path in sorted(paths):
        if path.name not in generated and path.is_file():
            # The installer fills in its own interpreter. Under a long path, pip had written a three-line shebang.
            yield path.name, re.sub(rb"\A#!(/bin/sh\n'''exec'.*\n' '''|.*python.*)", b"#!python", path.read_bytes())


def _other_metadata(folder: Path) -> Iterator[tuple[str, bytes]]:
    for pattern in ("entry_points.txt", "top_level.txt", "LICENSE*", "licenses/**/*"):
        yield from (
            (str(path.relative_to(folder)), path.read_bytes()) for path in folder.glob(pattern) if path.is_file()
        )


def _metadata(installed: importlib.metadata.Distribution, version: str, torch: str) -> bytes:
    header, _, description = (installed.read_text("METADATA") or installed.read_text("PKG-INFO") or "").partition(
        "\n\n"
    )
    lines = [line for line in header.splitlines() if not line.startswith(("Version:", "Requires-Dist:"))]
    others = [line for line in installed.requires or () if not re.fullmatch(r"torch(?![\w.-])[^;]*", line)]
    lines[2:2] = [f"Version: {version}", *(f"Requires-Dist: {line}" for line in (f"torch=={torch}", *others))]
    return "\n".join([*lines, "", description]).encode()


def _write_zip(path: Path, files: dict[str, bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with zipfile.ZipFile(unfinished, "w") as archive:
            for name, content in files.items():
                entry = zipfile.ZipInfo(name)
                entry.external_attr = (0o100755 if content.startswith((b"#!", b"\x7fELF")) else 0o100644) << 16
                archive.writestr(entry, content, zipfile.ZIP_DEFLATED, 3)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)

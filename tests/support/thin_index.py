"""An offline index of the real CPU stack, which installs in a second.

The wheels of DeepSpeed and pydantic hold their files. Each other holds its metadata, and a .pth that leads to its code.
"""

import base64
import hashlib
import shutil
import zipfile
from importlib import metadata

import stacks

WHOLE = ("deepspeed", "pydantic", "pydantic_core")


def write_wheel(folder, record, contents):
    name, version = record.removesuffix(".dist-info").split("-")
    contents = {**contents, f"{record}/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"}
    rows = [
        f"{file},sha256={base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip('=')},\n"
        for file, content in contents.items()
    ]
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for file, content in {**contents, f"{record}/RECORD": "".join(rows) + f"{record}/RECORD,,\n"}.items():
            wheel.writestr(file, content)


def build(folder):
    site = stacks.site_packages("cpu")
    folder.mkdir()
    shutil.copy(next((stacks.ROOT / "wheels").glob("pydantic-1.*")), folder)
    for record in site.glob("*.dist-info"):
        name = record.name.partition("-")[0]
        files = [file for file in metadata.PathDistribution(record).files if file.suffix != ".pyc"]
        kept = [
            file for file in files if file.parent.name == record.name and file.name in ("METADATA", "entry_points.txt")
        ]
        code = [file for file in files if file.parts[0] not in ("..", record.name)]
        contents = {str(file): file.read_binary() for file in kept + (code if name in WHOLE else [])}
        if name not in WHOLE:
            (folder / name).mkdir()
            for top in {file.parts[0] for file in code}:
                (folder / name / top).symlink_to(site / top)
            contents[f"{name}.pth"] = bytes(folder / name)
        if name == "ninja":
            contents[f"{record.stem}.data/scripts/ninja"] = (
                f'#!/bin/sh\nexec {stacks.ROOT}/cpu/bin/ninja "$@"\n'.encode()
            )
        write_wheel(folder, record.name, contents)

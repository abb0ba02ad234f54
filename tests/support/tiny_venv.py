"""A venv, and an index of tiny wheels for the real pip and uv."""

import os
import subprocess
import sys
import zipfile

from lab import DSDOCTOR, snapshot

from dsdoctor.actions import Packages
from dsdoctor.changes import packages
from dsdoctor.changes.distribution import record_digest
from dsdoctor.changes.installed import Environment
from dsdoctor.changes.journal import Journal
from dsdoctor.changes.processes import Runner

WHEELS = {
    "lib-1.0": ([], ["lib/__init__.py", "lib/old.py", "shared.py", "space/lib.py"]),
    "lib-2.0": (["extra"], ["lib/__init__.py", "lib/new.py"]),
    "extra-1.0": ([], ["extra/__init__.py", "shared.py", "space/extra.py"]),
    "user-1.0": (["lib<2"], ["user.py", "space/user.py"]),
    "mine-1.0": ([], ["mine/__init__.py", "space/mine.py"]),
    "onnew-1.0": (["lib>=2"], ["onnew.py"]),
    "torch-1.0": ([], ["torch.py"]),
    "torch-2.0": ([], ["torch.py"]),
    "greedy-1.0": (["torch>=2"], ["greedy.py"]),
}
UPGRADE = Packages(("lib>=2",))


def write_wheel(folder, name, requires, files):
    project, version = name.split("-")
    record = f"{name}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    contents = dict.fromkeys(files, f"# {name}\n")
    contents[f"{record}/METADATA"] = f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n{needs}"
    contents[f"{record}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    contents[f"{record}/entry_points.txt"] = f"[console_scripts]\n{name}-tool = {project}:main\n"
    contents[f"{record}/RECORD"] = (
        "".join(f"{file},sha256={record_digest(text.encode())},\n" for file, text in contents.items())
        + f"{record}/RECORD,,\n"
    )
    with zipfile.ZipFile(folder / f"{name}-py3-none-any.whl", "w") as wheel:
        for file, text in contents.items():
            wheel.writestr(file, text)


class Target:
    def __init__(self, folder):
        self.prefix = folder / "my venv"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.prefix], check=True)
        (self.site,) = self.prefix.glob("lib/*/site-packages")
        self.python = str(self.prefix / "bin/python")
        self.environment = Environment(self.python, "3.11.0", str(self.prefix), str(self.site))
        for name, content in WHEELS.items():
            write_wheel(folder, name, *content)
        # Only pip's settings name the index, and uv must be told.
        (folder / "pip.conf").write_text(f"[global]\nno-index = true\nfind-links = {folder}\n")
        env = {"PATH": os.path.dirname(DSDOCTOR), "HOME": str(folder), "PIP_CONFIG_FILE": str(folder / "pip.conf")}
        self.runner = Runner({**env, "PIP_COMPILE": "0"}, str(folder))
        self.change(Packages(("user", "torch==1.0")))

    def resolve(self, wanted):
        return packages.resolve(wanted, self.environment, self.runner, prefers_uv=True)

    def change(self, wanted):
        journal = Journal.new(self.python)
        with journal.step("change"):
            self.resolve(wanted).make(self.runner, journal)

    def state(self):
        return snapshot(self.site), sorted(os.listdir(self.prefix / "bin"))

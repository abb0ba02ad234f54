"""The commands `fix` and `install` are killed at a seeded point, the user goes on working, and then recovers."""

import os
import random
import shutil
import subprocess

import pytest
import stacks
import thin_index
from killing import RECOVERIES, UV, User, choose_point, kill_variables
from lab import DSDOCTOR, Lab
from tiny_venv import write_wheel

USE_PYDANTIC = "import pydantic\nclass Model(pydantic.BaseModel): size: int\nModel(size=1)"
USE_DEEPSPEED = "from deepspeed import initialize"  # Half a package still imports, as a namespace.
BASE_PYTHON = os.path.realpath(stacks.ROOT / "cpu/bin/python")


class Round:
    """`install` makes a venv and builds an op into it. `fix` replaces a pydantic that is too old for DeepSpeed."""

    def __init__(self, lab, shared, command, installer):
        self.lab, self.command = lab, command
        prefix, data = lab.workdir / "my venv", lab.workdir / "data"
        site = prefix / stacks.site_packages("cpu").relative_to(stacks.ROOT / "cpu")
        self.user = User(prefix, site, lab.workdir, shared / "index", data)
        lab.env.update(PATH="/usr/bin:/bin", PIP_NO_INDEX="1", PIP_FIND_LINKS=str(shared / "index"), PIP_COMPILE="0")
        lab.env.update(
            DSDOCTOR_DATA_DIR=str(data), DSDOCTOR_CACHE_DIR=str(shared / "cache"), PYTHONDONTWRITEBYTECODE=""
        )
        if installer == "uv":
            lab.script("uv", f'exec {UV} "$@"')
            lab.put_first_on_path(lab.folder / "bin")
        if command == "fix":
            subprocess.run([BASE_PYTHON, "-m", "venv", "--without-pip", prefix], check=True)
            assert self.user.uv("install", "deepspeed", "pip") and self.user.uv("install", "pydantic<2")
            for record in site.glob("*.dist-info"):
                (record / "INSTALLER").write_text(installer)
            lab.put_first_on_path(prefix / "bin")

    def run(self, stop_at):
        options = ["--python", self.user.python]
        if self.command == "install":
            options = ["--venv", self.user.prefix, "--python", BASE_PYTHON, "--torch", "2.13.0"]
        hook = [f"{name}={value}" for name, value in kill_variables(self.lab.workdir, stop_at).items()]
        command = ["env", *hook, DSDOCTOR, self.command, "--yes", "--ops", "cpu_adam", *options]
        return self.lab.run(["sh", "-c", '"$@"; exit $?', "-", *command])  # No signal kills process 1.

    def recover(self, action):
        options = ["--undo"] if action == "undo" else ["--yes", "--ops", "cpu_adam"]
        done = self.lab.run([DSDOCTOR, "fix", "--python", self.user.python, *options])
        assert done.returncode in (0, 1, 2) and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done


@pytest.fixture
def shared(cpu, shared_folder):
    def build(folder):
        folder.mkdir()
        thin_index.build(folder / "index")
        write_wheel(folder / "index", "mine-1.0", [], ["mine/__init__.py"])
        write_wheel(folder / "index", "onnew-1.0", ["pydantic>=2"], ["onnew.py"])

    return shared_folder("kills", build)


def changes_in_a_run(shared_folder, shared, command, installer):
    def run_to_the_end(folder):
        folder.mkdir()
        done = Round(Lab("cpu", folder), shared, command, installer).run(0)
        assert done.returncode == 0, done.stdout + done.stderr

    return changes_made_in(shared_folder(f"kills-{command}-{installer}", run_to_the_end) / "work")


def changes_made_in(workdir):
    changes = (workdir / "counter").read_text()
    return changes[: changes.rindex("j") + 1]  # What follows only checks, and differs from run to run.


def rounds():
    for seed in range(200):
        command = "install" if seed % 3 == 2 else "fix"
        marks = [] if seed < 2 else [pytest.mark.thorough]
        yield pytest.param(command, "uv" if seed % 4 > 1 else "pip", seed, marks=marks)


@pytest.mark.parametrize(("command", "installer", "seed"), list(rounds()))
def test_nothing_of_the_users_is_lost_and_nothing_that_worked_breaks(
    cpu, shared, shared_folder, command, installer, seed
):
    rng = random.Random(seed)
    round = Round(cpu, shared, command, installer)
    killed = round.run(choose_point(rng, changes_in_a_run(shared_folder, shared, command, installer)))
    if killed.returncode == 0:  # With warm caches a run makes a few changes less, and may end before that point.
        changes = changes_made_in(cpu.workdir)
        shutil.rmtree(cpu.workdir)
        cpu.workdir.mkdir()
        round = Round(cpu, shared, command, installer)
        killed = round.run(choose_point(rng, changes))
    user = round.user
    assert killed.returncode == 137, killed.stdout + killed.stderr
    user.go_on_working(rng, ("pydantic", "deepspeed"), is_new_venv=command == "install")
    is_offline = rng.random() < 0.3
    if is_offline:
        cpu.env["PIP_FIND_LINKS"] = str(cpu.tmp)
    usable = user.usable_packages()
    for action in rng.choice(RECOVERIES):
        had_pydantic = user.can_run(USE_PYDANTIC)
        had_deepspeed = had_pydantic and action == "fix" and user.can_run(USE_DEEPSPEED)
        done = round.recover(action)
        said = done.stdout + done.stderr
        assert user.lost() == [], said
        assert set(usable) <= set(user.usable_packages()), said
        # Undoing an install removes its packages, unless one of the user's needs them.
        if had_pydantic and (command == "fix" or "onnew" in usable or had_deepspeed):
            assert user.can_run(USE_PYDANTIC), said
        if action == "fix" and (had_deepspeed or done.returncode == 0):
            assert user.can_run(USE_DEEPSPEED), said
        if action == "fix" and command == "fix" and not is_offline:
            assert done.returncode == 0, said
    shutil.rmtree(cpu.folder)

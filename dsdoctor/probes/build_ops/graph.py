"""Writes each op's build.ninja, and runs them all as one graph."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from typing import Any, Iterator

from .. import channel, procfs, trial
from .plan import Plan

# The same shape as torch's JIT writes, so that the trial can use it.
RULES = """
rule compile
  command = $cxx -MD -MF $out.d $cflags -c $in -o $out $post_cflags
  description = $out
rule cuda_compile
  command = $nvcc -MD -MF $out.d $cuda_cflags -c $in -o $out $cuda_post_cflags
  description = $out
rule link
  command = $cxx $in $ldflags -Wl,-t -o $out
  description = $out
"""
STATUS = "@finished "


class Build:
    """One attempt at one op, in `root/<op>`."""

    def __init__(self, plan: Plan, root: str, has_idle_cores: bool = False) -> None:
        self.plan, self.folder = plan, os.path.join(root, plan.name)
        self.library = os.path.join(self.folder, "op.so")
        self.failure: dict[str, Any] | None = None
        self.link_output, self.seconds = "", 0.0
        os.makedirs(self.folder)
        sources = plan.sources
        if plan.can_be_one_unit and not has_idle_cores:  # With idle cores, separate units finish sooner.
            sources = [trial.write_unit(os.path.join(self.folder, "unit.cpp"), plan.cxx_sources), *plan.cuda_sources]
        self.objects = {os.path.join(self.folder, f"{number}.o"): source for number, source in enumerate(sources)}
        self.unfinished = {*self.objects, self.library}
        self._write_ninja_file()

    def files_read(self) -> list[str]:
        """Returns every source, header and library that the build read."""
        headers = [path for output in self.objects for path in trial.parse_depfile(procfs.read(output + ".d"))]
        linked = trial.parse_link_trace(self.link_output)
        return [path for path in {*headers, *linked} if os.path.isfile(path) and not path.startswith(self.folder)]

    def _write_ninja_file(self) -> None:
        variables = ("cxx", "cflags", "post_cflags", "nvcc", "cuda_cflags", "cuda_post_cflags", "ldflags")
        values = {name: shlex.join(getattr(self.plan, name)).replace("$", "$$") for name in variables}
        lines = [*(f"{name} = {value}" for name, value in values.items() if value), RULES]
        for output, source in self.objects.items():
            rule = "cuda_compile" if source.endswith(".cu") else "compile"
            lines.append(f"build {_escaped(output)}: {rule} {_escaped(source)}")
        lines.append(f"build {_escaped(self.library)}: link {' '.join(map(_escaped, self.objects))}")
        _write(os.path.join(self.folder, "build.ninja"), lines)


class Graph:
    """Ninja starts as soon as the graph is created."""

    def __init__(self, builds: list[Build], root: str, ninja: str, jobs: int) -> None:
        self._owners = {output: build for build in builds for output in build.unfinished}
        self._builds, self._root = builds, root
        self.log: list[str] = []
        # Ninja starts edges in this order, so the longest builds do not come last.
        longest_first = sorted(builds, key=lambda build: -sum(map(_size, build.plan.sources)))
        files = (os.path.join(build.folder, "build.ninja") for build in longest_first)
        _write(os.path.join(root, "build.ninja"), ["subninja " + _escaped(path) for path in files])
        self._process = subprocess.Popen(
            [ninja, "-j", str(jobs), "-k", "0"],
            cwd=root,
            env={**os.environ, "NINJA_STATUS": STATUS, "LC_ALL": "C"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def stop(self) -> None:
        self._process.terminate()
        self._process.communicate()

    def progress(self) -> Iterator[Build]:
        """Yields a build whenever one of its steps ends. At the end, every build has a library or a failure."""
        assert self._process.stdout
        steps: dict[str, list[str]] = {}
        lines: list[str] = []
        for line in map(os.fsdecode, self._process.stdout):
            self.log.append(line)
            output = line[len(STATUS) :].rstrip("\n") if line.startswith(STATUS) else ""
            output = output if output in self._owners else "".join(shlex.split(output))  # Ninja quotes it if need be.
            if output in self._owners:
                lines = steps[output] = []
                self._owners[output].unfinished.discard(output)
                yield self._owners[output]
            else:
                lines.append(line)
        self._process.wait()
        ninja_log = procfs.read(os.path.join(self._root, ".ninja_log"))
        for build in self._builds:
            build.seconds = wall_seconds(ninja_log, {*build.objects, build.library})
        for output, lines in steps.items():
            self._note_outcome(self._owners[output], output, lines)
        for build in self._builds:
            if build.unfinished and not build.failure:
                text = channel.clip("".join(self.log))
                build.failure = {"step": "compile", "message": "ninja stopped early", "output": text}

    @staticmethod
    def _note_outcome(build: Build, output: str, lines: list[str]) -> None:
        step = "link" if output == build.library else "compile"
        if lines and lines[0].startswith("FAILED: "):
            command, text = "".join(lines[1:2]).strip(), channel.clip("".join(lines[2:]))
            failure = {"step": step, "message": f"the {step} step failed", "command": command, "output": text}
            build.failure = build.failure or failure
        elif step == "link":
            build.link_output = "".join(lines)


def wall_seconds(ninja_log: str, outputs: set[str]) -> float:
    """Returns the time from the start of the first step to the end of the last. Steps overlap, so it is not a sum."""
    steps = re.findall(r"^(\d+)\t(\d+)\t\d+\t(.*)\t", ninja_log, re.M)
    milliseconds = [int(time) for start, end, output in steps if output in outputs for time in (start, end)]
    return (max(milliseconds) - min(milliseconds)) / 1000 if milliseconds else 0.0


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.exists(path) else 0


def _escaped(path: str) -> str:
    return re.sub(r"([$ :])", r"$\1", path)


def _write(path: str, lines: list[str]) -> None:
    with open(path, "wb") as stream:
        stream.write(os.fsencode("\n".join(lines) + "\n"))

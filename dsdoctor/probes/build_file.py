"""A build.ninja that torch wrote for an op, and the commands that ninja derives from it."""

from __future__ import annotations

import os
import re
import shutil

from . import inputs, procfs, tools


class BuildFile:
    def __init__(self, folder: str, ninja: str) -> None:
        self.folder = folder
        self.name = os.path.basename(folder)
        self._ninja = ninja
        self.text = os.fsdecode(_read_bytes(os.path.join(folder, "build.ninja")))
        edges = re.findall(r"^build .+?: (\w*compile) (.+)$", self.text, re.M)
        self._sources = [(rule, re.sub(r"\$(.)", r"\1", source)) for rule, source in edges]
        self.uses_nvcc = "\nnvcc = " in self.text
        self.gpu_code = sorted(set(re.findall(r"code=((?:sm|compute)_\w+)", self.text))) if self.cuda_sources else []

    @property
    def cxx_sources(self) -> list[str]:
        return [source for rule, source in self._sources if rule == "compile"]

    @property
    def cuda_sources(self) -> list[str]:
        return [source for rule, source in self._sources if rule == "cuda_compile"]

    def flags(self, variable: str) -> str:
        match = re.search(rf"^{variable} = (.*)$", self.text, re.M)
        return match[1] if match else ""

    def commands_for(self, edges: dict[str, str]) -> dict[str, str]:
        """The shell command for each extra edge, given as output: "rule inputs", under this op's rules and flags."""
        lines = ["include build.ninja", *(f"build {output}: {edge}" for output, edge in edges.items())]
        with open(os.path.join(self.folder, "trial.ninja"), "w", encoding="ascii") as stream:
            stream.write("\n".join(lines) + "\n")
        status, output = tools.run([self._ninja, "-f", "trial.ninja", "-t", "commands", *edges], self.folder)
        if status:
            raise NinjaRefused(output)
        # sccache would start a daemon, and fill the user's cache.
        return dict(zip(edges, (re.sub(r"^s?ccache ", "", line) for line in output.splitlines())))

    def inspect_cache(self, jit_folder: str) -> tuple[str, str]:
        """What the job's ninja would do in its real cache: "empty", "current", "outdated", "relinked" (here, in our
        folder) or "unlinkable", with the linker's output.

        ninja is asked in our folder, over copies of its records and links to the built files.
        """
        built = [name for name in procfs.listdir(jit_folder) if name.endswith((".o", ".so"))]
        records, library = (".ninja_log", ".ninja_deps"), self.name + ".so"
        inputs.note(os.path.join(jit_folder, name) for name in (*built, *records, library))
        try:
            for name in built:
                os.symlink(os.path.join(jit_folder, name), os.path.join(self.folder, name))
            for name in records:
                shutil.copyfile(os.path.join(jit_folder, name), os.path.join(self.folder, name))
            headers = tools.run([self._ninja, "-t", "deps"], self.folder)[1]
            inputs.note([*re.findall(r"^    (/.*)$", headers, re.M), *self.cxx_sources, *self.cuda_sources])
            status, plan = tools.run(["env", "NINJA_STATUS=run: ", self._ninja, "-n", "-v"], self.folder)
            pending = re.findall(r"^run: (.*)$", plan, re.M)
            if status or len(pending) > 1:
                return "outdated", ""
            if not pending:
                return "current", ""
            self._remove_links([library])
            status, output = tools.run(pending[0], self.folder)
            return ("unlinkable", output) if status else ("relinked", "")
        except OSError:
            return "empty", ""
        finally:
            self._remove_links(built)

    def _remove_links(self, names: list[str]) -> None:
        """Nothing that we run may write through a link into the user's cache."""
        for name in names:
            if os.path.islink(os.path.join(self.folder, name)):
                os.unlink(os.path.join(self.folder, name))


class NinjaRefused(Exception):
    """The job's ninja cannot read the file that torch writes for it."""


def _read_bytes(path: str) -> bytes:
    with open(path, "rb") as stream:
        return stream.read()

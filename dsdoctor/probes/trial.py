"""Tries an op's real build commands cheaply: preprocess its sources, then compile, link and load a tiny one."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Dict, List

from . import channel, inputs, procfs, tools
from .build_file import BuildFile, NinjaRefused
from .isolation import Forked

Failures = List[Dict[str, Any]]

FEATURES = {
    "USES_CONDITION_VARIABLE": "std::condition_variable",
    "USES_OPENMP": "#pragma omp parallel",
    "USES_LIBAIO": "<libaio.h>",
}


def try_builds(builds: list[BuildFile], scratch: str, is_rocm: bool) -> dict[str, Failures]:
    """Each op's failures. Ops whose commands differ only in their name share each step."""
    failures: dict[str, Failures] = {build.name: [] for build in builds}
    steps: dict[tuple[str, ...], list[_Trial]] = {}
    macros = ["SAME_LIBSTDCXX"] if builds and tools.python_has_the_compilers_libstdcxx() else []
    for build in builds:
        try:
            trial = _Trial(build, is_rocm, macros)
        except NinjaRefused as error:
            failures[build.name].append({"step": "build file", "message": str(error).strip()})
            continue
        for key in trial.step_keys():
            steps.setdefault(key, []).append(trial)

    def run_step(key: tuple[str, ...]) -> dict[str, Any] | None:
        trials = steps[key]
        if key[0] == "tiny":
            return trials[0].build_tiny()
        _preprocess(trials, key[0])
        return None

    order = sorted(steps, key=lambda key: key[0] == "tiny")  # The slow steps start first.
    with ThreadPoolExecutor(max(4, os.cpu_count() or 1)) as pool:
        outcomes = dict(zip(order, pool.map(run_step, order)))
    loads = {
        key: Forked("load", functools.partial(_load_tiny, steps[key][0].library), scratch)
        for key in order
        if key[0] == "tiny" and outcomes[key] is None
    }
    for key, child in loads.items():
        loaded, outcomes[key] = child.result()
        inputs.note(loaded or ())
    for key in order:
        for trial in steps[key]:
            failure = trial.blamed.get(key[0]) or outcomes[key]
            if failure:
                failures[trial.build.name].append(failure)
    return failures


class _Trial:
    def __init__(self, build: BuildFile, is_rocm: bool, macros: list[str]) -> None:
        self.build = build
        self.library = os.path.join(build.folder, "trial.so")
        self.blamed: dict[str, dict[str, Any]] = {}
        # On ROCm the real sources exist only after hipify, which we do not run.
        untranslated = is_rocm and build.uses_nvcc
        self.sources = {"cpp": build.cxx_sources, "cu": build.cuda_sources} if not untranslated else {}
        edges = {"sources.cpp.i": "compile sources.cpp", "trial.o": "compile trial.cpp"}
        if self.sources.get("cu"):
            edges.update({"sources.cu.i": "cuda_compile sources.cu", "trial.cuda.o": "cuda_compile trial.cu"})
        edges["trial.so"] = " ".join(["link", *(output for output in edges if output.endswith(".o"))])
        self.commands = build.commands_for(edges)
        text = _own_source_text(build)
        self._features = [*macros, *(macro for macro, sign in FEATURES.items() if sign in text)]

    def step_keys(self) -> list[tuple[str, ...]]:
        def anonymous(output: str) -> str:
            return re.sub(r" -DTORCH_EXTENSION_NAME=\w+", "", self.commands[output])

        keys: list[tuple[str, ...]] = [
            (kind, anonymous(f"sources.{kind}.i")) for kind in self.sources if self.sources[kind]
        ]
        return [*keys, ("tiny", *self._features, *(anonymous(out) for out in self.commands if out.startswith("trial")))]

    def run(self, step: str, command: str, on_success: Callable[[str], None] | None = None) -> dict[str, Any] | None:
        status, output = tools.run(command, self.build.folder)
        if status:
            return {
                "step": step,
                "message": f"exit status {status}",
                "output": channel.clip(output),
                "command": command,
            }
        if on_success:
            on_success(output)
        return None

    def preprocess(self, kind: str, sources: list[str], quickly: bool = False) -> dict[str, Any] | None:
        write_unit(os.path.join(self.build.folder, f"sources.{kind}"), sources)
        output = f"sources.{kind}.i"
        command = re.sub(
            r" (-MM?D -MF|--generate-dependencies-with-compile --dependency-output) \S+", "", self.commands[output]
        )
        mode = "-M"
        if quickly:
            # Following the includes without expanding macros halves GCC's time, but crashes it on OpenMP's pragmas.
            openmp = " -fno-openmp -D_OPENMP=201511" if " -fopenmp " in command else ""
            mode = "-E -fdirectives-only -w -MD -MF sources.d" + openmp
        target = os.devnull if quickly else f"sources.{kind}.d"
        command = command.replace(f" -c sources.{kind} -o {output}", f" {mode} sources.{kind} -o {target}")
        depfile = "sources.d" if quickly else target
        return self.run("preprocess", command, lambda _: self._note_headers(depfile, command))

    def build_tiny(self) -> dict[str, Any] | None:
        for name in ("trial.cpp", "trial.cu"):
            shutil.copyfile(os.path.join(os.path.dirname(__file__), name), os.path.join(self.build.folder, name))
        compile_cxx = " ".join(
            [self.commands["trial.o"].replace(" -MMD ", " -MD "), *("-D" + m for m in self._features)]
        )
        failure = self.run("compile", compile_cxx, lambda _: self._note_headers("trial.o.d", compile_cxx))
        if not failure and "trial.cuda.o" in self.commands:
            failure = self.run("compile", self.commands["trial.cuda.o"])
        return failure or self.run("link", self.commands["trial.so"] + " -Wl,-t", self._note_libraries)

    def _note_headers(self, depfile: str, command: str) -> None:
        path = os.path.join(self.build.folder, depfile)
        if os.path.exists(path):
            with open(path, "rb") as stream:
                inputs.note(parse_depfile(os.fsdecode(stream.read())))
        inputs.note(_search_folders(command))

    def _note_libraries(self, trace: str) -> None:
        libraries = parse_link_trace(trace)
        inputs.note([*libraries, *map(os.path.dirname, libraries), *_search_folders(self.commands["trial.so"])])


def _preprocess(trials: list[_Trial], kind: str) -> None:
    """Joins all sources, to read torch's headers only once. A failure is then confirmed file by file."""
    sources = list(dict.fromkeys(source for trial in trials for source in trial.sources[kind]))
    if trials[0].preprocess(kind, sources, quickly=kind == "cpp") is None:
        return
    results: dict[str, dict[str, Any] | None] = {}
    for trial in trials:
        for source in trial.sources[kind]:
            if source not in results:
                results[source] = trial.preprocess(kind, [source])
            failure = results[source]
            if failure:
                trial.blamed[kind] = failure
                break


def _load_tiny(path: str) -> list[str]:
    total = ctypes.CDLL(path, mode=os.RTLD_NOW).trial_sum(100)
    if total != 4950:
        raise ArithmeticError(f"a sum that is 4950 came out as {total}")
    return [path for path in procfs.mapped_files() if ".so" in path]


def write_unit(path: str, sources: list[str]) -> str:
    """Writes one source at `path` that includes all of these."""
    with open(path, "wb") as stream:
        stream.writelines(b'#include "%s"\n' % os.fsencode(source) for source in sources)
    return path


def parse_link_trace(trace: str) -> list[str]:
    """The absolute paths in what the linker prints under -t."""
    return re.findall(r"(/[^()\n]+)", trace)


def parse_depfile(text: str) -> list[str]:
    """The absolute paths in a make-style dependency file."""
    words = re.findall(r"(?:\\[ #]|[^ \n])+", text.replace("\\\n", " "))
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words if word.startswith("/")]


def _search_folders(command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError:
        return []
    attached = [word[2:] for word in words if word.startswith(("-I", "-L"))]
    return attached + [word for flag, word in zip(words, words[1:]) if flag == "-isystem"]


def _own_source_text(build: BuildFile) -> str:
    """The op's C++ sources, with the DeepSpeed headers that they include."""
    folders = _search_folders(build.flags("cflags").partition(" -isystem ")[0])
    queue, texts = list(build.cxx_sources), []
    for path in queue:
        texts.append(procfs.read(path))
        for header in re.findall(r'#include "([^"]+)"', texts[-1]):
            candidates = (os.path.normpath(os.path.join(place, header)) for place in (os.path.dirname(path), *folders))
            found = next(filter(os.path.isfile, candidates), None)
            if found and found not in queue:
                queue.append(found)
    return "\n".join(texts)

"""Which cached build, if any, is the one that a plan would produce.

The key covers what is known before compiling. Each entry also lists every header and library that its build read, and
is used only if they are the same here. Paths inside the environment are named by their role, so that others can share.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import re
import sys
import sysconfig
from typing import Any

from .. import procfs, tools
from . import shortcut, store
from .graph import Build
from .plan import Plan

SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")
VARIABLES = ("COMPILER_PATH", "GCC_EXEC_PREFIX", "LD_RUN_PATH", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS")
# A shared library puts only its names into an op, so for torch's huge ones the size will do.
LARGEST_DIGESTED_LIBRARY = 1 << 20


class OpCache:
    def __init__(self, cache_dir: str, toolchain: dict[str, Any]) -> None:
        import torch

        self._store = store.folder_in(cache_dir)
        self._roles: dict[str, str] = {  # The more specific first.
            "<lean>": shortcut.HEADERS,
            "<deepspeed>": os.path.dirname(sys.modules["deepspeed"].__file__ or ""),
            "<site>": os.path.dirname(os.path.dirname(torch.__file__)),
            "<python>": sysconfig.get_path("include"),
            "<prefix>": sys.prefix if sys.prefix not in ("/", "/usr", "/usr/local") else sysconfig.get_path("purelib"),
        }
        self._toolchain = toolchain
        self._torch = [str(torch.__version__), torch.version.git_version, torch.version.cuda]
        self._fingerprint = functools.lru_cache(None)(_fingerprint)
        self._compiler_identity = functools.lru_cache(None)(self._ask_compiler)

    def fetch(self, plan: Plan, destination: str) -> bool:
        return any(
            description and self._inputs_are_unchanged(description) and store.fetch(folder, description, destination)
            for folder, description in store.entries(self._store, self._key(plan))
        )

    def add(self, build: Build, shown: dict[str, Any]) -> None:
        """`shown` is what `dsdoctor cache` lists for the entry."""
        files = {self._by_role(path): self._fingerprint(path) for path in sorted(build.files_read())}
        name = f"{self._key(build.plan)}-{_digest(files)[:16]}"
        store.add(self._store, name, {**shown, "op": build.plan.name, "files": files}, build.library)

    def _inputs_are_unchanged(self, description: dict[str, Any]) -> bool:
        files = description.get("files") or {"": "?"}
        return all(self._fingerprint(self._local_path(path)) == fingerprint for path, fingerprint in files.items())

    def _key(self, plan: Plan) -> str:
        host_flags = [*plan.cflags, *plan.post_cflags]
        flags = [*host_flags, "|", *plan.cuda_cflags, *plan.cuda_post_cflags, "|", *plan.ldflags]
        searched = [folder for name in SEARCH_VARIABLES for folder in os.environ.get(name, "").split(":") if folder]
        includes = [flag[2:] for flag in flags if flag.startswith("-I")]
        toolkit = self._toolchain.get("toolkit", {}) if plan.nvcc else {}
        programs = (self._toolchain.get("linker"), toolkit.get("nvcc"), toolkit.get("host_compiler"))
        identity = [
            [store.FORMAT, plan.module, plan.is_lean, sysconfig.get_config_var("EXT_SUFFIX"), *self._torch],
            # An rpath stays whole, because it is written into the library.
            [flag if "rpath" in flag else self._by_role(flag) for flag in flags if not flag.startswith("--threads")],
            [self._by_role(word) for word in (*plan.sources, *plan.nvcc, *searched)],
            self._compiler_identity(*plan.cxx, *(flag for flag in host_flags if flag.startswith("-m"))),
            [(program or {}).get("banner") for program in programs],
            [os.environ.get(name) for name in VARIABLES],
            # A new file in one of these could be found before the one that was read.
            [procfs.listdir(folder) for folder in (*includes, *searched)],
        ]
        return f"{plan.name}-{_digest(identity)[:32]}"

    def _ask_compiler(self, *command: str) -> str:
        """Returns the compiler's version, configuration and meaning of -march=native, even behind a wrapper script."""
        # Its own path stays in, because conda's compilers write theirs into every library as an rpath.
        return tools.run([*command, "-###", "-E", "-x", "c++", os.devnull], "/")[1]

    def _by_role(self, text: str) -> str:
        for role, folder in self._roles.items():
            if folder in text:
                text = re.sub(re.escape(folder) + r"(?![\w.-])", role, text)
        return text

    def _local_path(self, path: str) -> str:
        role, slash, rest = path.partition("/")
        return self._roles.get(role, role) + slash + rest


def _fingerprint(path: str) -> str:
    try:
        if ".so" in os.path.basename(path) and os.path.getsize(path) > LARGEST_DIGESTED_LIBRARY:
            return str(os.path.getsize(path))
        return store.digest_of(path)[:16]
    except OSError:
        return ""


def _digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()

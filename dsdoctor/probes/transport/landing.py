"""The first code on a node, sent as text. It keeps the probes in the user's cache there, and starts the agent."""

from __future__ import annotations

import json
import os
import sys

AGENT = "dsdoctor/probes/transport/agent.py"


def land() -> None:
    digest = sys.stdin.buffer.readline().decode().strip()
    cache = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "dsdoctor")
    cache, temporary = os.environ.get("DSDOCTOR_CACHE_DIR") or cache, ""
    folder = os.path.join(cache, "agents", f"{digest}-{sys.version_info[1]}")
    is_there = os.path.exists(os.path.join(folder, AGENT))
    os.write(1, f"\n@dsdoctor@{json.dumps({'result': is_there})}\n".encode())
    if not is_there:
        import compileall
        import io
        import shutil
        import tempfile
        import zipfile

        archive = zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read(int(sys.stdin.buffer.readline()))))

        def unpacked(parent: str | None) -> str:
            place = tempfile.mkdtemp(prefix="dsdoctor-", dir=parent)
            try:
                archive.extractall(place)
            except OSError:
                shutil.rmtree(place)
                raise
            os.chmod(os.path.join(place, "ninja"), 0o700)
            compileall.compile_dir(place, quiet=2)
            return place

        try:
            os.makedirs(os.path.dirname(folder), 0o700, exist_ok=True)
            temporary = unpacked(os.path.dirname(folder))
            os.rename(temporary, folder)
            temporary = ""
        except OSError:  # Another node that shares the home came first, or it is read-only.
            if not os.path.exists(os.path.join(folder, AGENT)):
                folder = temporary = temporary or unpacked(None)
    sys.path.insert(0, folder)
    try:
        from dsdoctor.probes.transport.agent import serve

        serve(folder, cache)
    finally:
        if temporary:
            shutil.rmtree(temporary, ignore_errors=True)


if __name__ == "__main__":
    land()

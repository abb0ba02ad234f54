"""Starts the tiny job, follows each rank's stages, and ends it when one makes no progress."""

from __future__ import annotations

import collections
import contextlib
import json
import os
import queue
import re
import signal
import subprocess
import threading
import time
from typing import IO, Any

from . import channel, leftovers, procfs
from .smoke_rank import MARKER, STAGES

LOOK_EVERY = 0.5
AFTER_AN_ERROR = 3  # The other ranks get this many seconds to report their errors.
AFTER_THE_END = 10  # Seconds for the launcher to notice that its ranks are done.


class Ranks:
    def __init__(self) -> None:
        self.started = time.monotonic()
        self.entered: dict[int, dict[str, float]] = {}  # When each rank began each stage.
        self.errors: dict[int, tuple[str, str]] = {}  # They are kept in the order of arrival.
        self.pids: dict[int, int] = {}
        self.worlds: set[int] = set()
        self.said: dict[str, Any] = {}
        self._first_error = 0.0
        self.ended: list[int] = []  # The ranks on this machine, in the order in which they ended.

    def note_end(self, rank: int, pid: int) -> None:
        """Runs in its own thread, because the launcher soon ends the other ranks, and the order is then lost."""
        if pid in procfs.descendants(os.getpid()):
            while procfs.state_and_parent(pid)[0] not in ("", "Z"):
                time.sleep(0.02)
            time.sleep(0.05)  # The rank's last message may still be on its way.
            if not self.errors or time.monotonic() - self._first_error < 0.2:
                self.ended.append(rank)

    @property
    def died_silently(self) -> int | None:
        """The first rank to end, if it neither finished nor gave an error. The others' errors are only consequences."""
        first = next((rank for rank in self.ended if STAGES[-1] not in self.entered[rank]), None)
        return None if first in self.errors else first

    def hear(self, message: dict[str, Any]) -> None:
        rank = message["rank"]
        stages = self.entered.setdefault(rank, {STAGES[0]: self.started})
        if rank not in self.pids:
            self.pids[rank] = message["pid"]
            threading.Thread(target=self.note_end, args=(rank, message["pid"]), daemon=True).start()
        if "stage" in message:
            stages[message["stage"]] = time.monotonic()
        if "error" in message:
            self._first_error = self._first_error or time.monotonic()
            self.errors.setdefault(rank, (list(stages)[-1], message["error"]))
        self.worlds.update([message["world"]] if "world" in message else ())
        self.said.update(message)

    def furthest_behind(self, expected: int | None) -> tuple[str, list[int]]:
        reached = {rank: len(self.entered.get(rank, [0])) - 1 for rank in {*range(expected or 0), *self.entered}}
        least = min(reached.values(), default=0)
        return STAGES[least], sorted(rank for rank in reached if reached[rank] == least and self.entered)

    def times(self, until: str) -> list[dict[str, Any]]:
        pairs = zip(STAGES[: STAGES.index(until)], STAGES[1:])
        return [
            {"name": name, "seconds": round(max(began[after] - began[name] for began in self.entered.values()), 3)}
            for name, after in pairs
        ]


def run(request: dict[str, Any]) -> None:
    ranks = Ranks()
    output: collections.deque[str] = collections.deque(maxlen=300)
    watch = leftovers.Watch(request["scratch"], request["own_folders"], request["env"].get("TORCH_EXTENSIONS_DIR", ""))
    channel.stage(STAGES[0])
    ending = _follow(request, ranks, output, watch)
    expected = request["expected_ranks"]
    world = next(iter(ranks.worlds - {expected}), expected) if ranks.worlds else None
    stage, culprits = ranks.furthest_behind(world or expected)
    fact = {"command": request["shown"], "left_out": request["left_out"], "expected_ranks": expected, "ranks": world}
    fact.update(stages=ranks.times(stage), backend=ranks.said.get("backend", ""), bandwidth=ranks.said.get("bandwidth"))
    fact.update(links=ranks.said.get("links") or [])
    text = re.sub(r"eyJjb25maWci[\w=-]+", "SETTINGS", "".join(output))
    dead = ranks.died_silently
    if dead is not None and (ending is not None or ranks.errors):
        stage = list(ranks.entered[dead])[-1]
        fact.update(outcome="failed", stage=stage, culprits=[dead], message=_reason_for_exit(text, ending))
    elif ranks.errors:
        rank, (stage, message) = next(iter(ranks.errors.items()))
        alike = sorted(other for other in ranks.errors if ranks.errors[other] == ranks.errors[rank])
        fact.update(outcome="failed", stage=stage, culprits=alike, message=message)
    elif expected and world and world != expected:
        fact.update(outcome="world-size")
    elif stage != STAGES[-1] and ending is None:
        fact.update(outcome="hung", stage=stage, culprits=culprits, message=f"{request['patience']:g} s")
    elif stage != STAGES[-1] or ending:
        fact.update(outcome="failed", stage=stage, culprits=culprits, message=_reason_for_exit(text, ending))
    outcome = fact.setdefault("outcome", "passed")
    channel.emit(smoke={**fact, "output": "" if outcome == "passed" else channel.clip(text)})


def _follow(request: dict[str, Any], ranks: Ranks, output: Any, watch: leftovers.Watch) -> int | None:
    """The launcher's exit status, or None if it was still running when we gave up."""
    launcher = subprocess.Popen(
        request["command"],
        env=request["env"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    threading.Thread(target=_read, args=(launcher.stdout, lines), daemon=True).start()
    progress = looked = time.monotonic()
    shown, has_asked = STAGES[0], False
    while True:
        try:
            line = lines.get(timeout=LOOK_EVERY)
        except queue.Empty:
            line = None if launcher.poll() is not None else ""  # An orphan may hold the pipe open.
        now = time.monotonic()
        if line is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return None if has_asked else launcher.wait(AFTER_THE_END)
            return None
        with contextlib.suppress(ValueError, KeyError):
            if MARKER in line:
                message = json.loads(line.partition(MARKER)[2])
                ranks.hear(message)
                watch.expect_buffers(message.get("address", ""))
                if not has_asked:
                    progress = now
            elif line.strip():
                output.append(line)
        if now - looked >= LOOK_EVERY:
            looked, stage = now, ranks.furthest_behind(max(ranks.worlds, default=0))[0]
            compiles = watch.look()
            if compiles and not (ranks.errors or has_asked):
                progress = now
            label = f"{stage} (compiling an op)" if compiles else stage
            if label != shown:
                shown = label
                channel.stage(shown)
        if ranks.errors:
            patience = AFTER_AN_ERROR
        elif shown == STAGES[-1]:
            patience = AFTER_THE_END
        else:
            patience = request["patience"]
        if now - progress > (LOOK_EVERY if has_asked else patience):
            if has_asked or ranks.errors or shown == STAGES[-1]:
                return None
            _ask_where_they_wait(ranks)
            has_asked, progress = True, now


def _read(stream: IO[bytes], lines: queue.SimpleQueue[str | None]) -> None:
    for line in iter(lambda: stream.readline(1 << 20), b""):
        lines.put(line.decode(errors="replace"))
    lines.put(None)


def _ask_where_they_wait(ranks: Ranks) -> None:
    # The pid of a rank on another node means nothing on this machine.
    for pid in set(ranks.pids.values()) & set(procfs.descendants(os.getpid())):
        with contextlib.suppress(OSError):
            if "smoke_rank" in procfs.command_line(pid):
                os.kill(pid, signal.SIGUSR1)


def _reason_for_exit(output: str, status: int | None) -> str:
    killed = re.search(r"(?:exits with return code = |exitcode: )-(\d+)", output)
    if killed:
        return f"it was killed by {signal.Signals(int(killed[1])).name}"
    errors = re.findall(r"^(?:[\w.]*(?:Error|Exception)\b|\S+: error:|Fatal Python error).*", output, re.M)
    return errors[0] if errors else f"it ended early, with exit status {status}"

"""Probes that hung, crashed or could not start."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from dsdoctor._util.phrases import first_line
from dsdoctor.facts import Facts, Interruption
from dsdoctor.facts.details import Details
from dsdoctor.facts.outcomes import Ending
from dsdoctor.findings import Finding, Status, fail, fail_if, problem, unknown
from dsdoctor.knowledge.deepspeed import OLDEST_SUPPORTED
from dsdoctor.plugins import Tag, check

from .._diagnosis.imports import diagnose_import_crash
from .._diagnosis.load import diagnose_crash


@check(
    "python.probes",
    "python.broken",
    "python.version-unsupported",
    "python.hangs",
    "deps.import-hangs",
    "deps.import-crashes",
    "accelerator.device-failed",
    "driver.hangs",
    "ops.crashes",
    "ops.illegal-instruction",
    "toolchain.hangs",
    "dsdoctor.probe-failed",
    tags=[Tag.BUILD_OPS, Tag.REMOVE_OPS],
)
def probes(facts: Facts) -> Iterator[Finding]:
    """Every probe of the target ran to its end."""
    for event in facts.interruptions:
        # The probe of the GPUs imports torch too, and then meets the same end.
        if event.probe == "devices" and event.module == "torch" and facts.torch is None:
            continue
        if event.cause is Ending.TIMEOUT:
            yield _timeout(facts, event)
        elif event.cause is Ending.CRASH and event.stage:
            yield _crash(facts, event)
        elif event.cause is Ending.NOT_STARTED and event.probe == "interpreter":
            yield _no_start(facts.target.python, event)
        else:
            summary = f"dsdoctor's {event.probe} probe failed: {first_line(event.detail)}."
            yield problem(_if_needed(facts, event), "dsdoctor.probe-failed", summary, [event.output])


def _if_needed(facts: Facts, event: Interruption) -> Status:
    if event.probe == "nvml":
        needed = facts.job.trains and not (facts.devices and facts.devices.visible)
    elif event.probe == "devices":
        needed = facts.job.trains
    else:
        return Status.WARN if _about_a_companion(event) or event.probe == "plugin" else Status.UNKNOWN
    return Status.UNKNOWN if needed and facts.variables.get("DS_ACCELERATOR") != "cpu" else Status.WARN


def _about_a_companion(event: Interruption) -> bool:
    return event.module not in ("", "torch", "deepspeed")


def _no_start(python: str, event: Interruption) -> Finding:
    if too_old := re.search(r"dsdoctor: too old: Python (\S+)", event.output):
        summary = f"{python} is Python {too_old[1]}; dsdoctor judges DeepSpeed {OLDEST_SUPPORTED}+ on Python 3.8+."
        return fail("python.version-unsupported", summary)
    said = re.search(r"^(?:Fatal Python error|\S*(?:Error|error while)).*", event.output, re.M)
    reason = first_line(said[0] if said else event.output) or event.detail
    if reason == "exit status 0":
        reason = "it does not behave like Python"
    return fail("python.broken", f"{python} does not start: {reason}.", [event.output])


def _timeout(facts: Facts, event: Interruption) -> Finding:
    evidence = [*(f"still running: {command}" for command in event.running), event.output]
    status, within = _if_needed(facts, event), f"within {event.detail}"
    programs = [word for command in event.running for word in command.split()[:2]]
    tool = next(
        (word for word in programs if re.search(r"nvcc|ninja|\+\+|gcc|clang|\bld$", os.path.basename(word))), ""
    )
    if tool:
        summary = f"{tool} did not finish {within} (stage: {event.stage})."
        return replace(
            problem(status, "toolchain.hangs", summary, evidence, details=Details(tool=tool)), area="toolchain"
        )
    waits_on_driver = re.search(r'first\):\n  File "[^"]*/torch/cuda/', event.output)
    if event.on_gpu or waits_on_driver:
        summary = f"The GPU driver did not answer {within}."
        return replace(problem(status, "driver.hangs", summary, evidence), area="accelerator")
    if event.module:
        place = re.search(r'first\):\n  File "(.+)", line (\d+)', event.output)
        where = f"; it was at {place[1]}:{place[2]}" if place else ""
        summary = f"`{event.stage}` did not finish {within}{where}."
        found = problem(status, "deps.import-hangs", summary, evidence, details=Details(module=event.module))
        return replace(found, area="packages")
    if event.probe == "interpreter":
        return unknown("python.hangs", f"{facts.target.python} did not start {within}.", evidence)
    summary = f"dsdoctor's {event.probe} probe did not finish {within} (stage: {event.stage or 'start'})."
    return problem(status, "dsdoctor.probe-failed", summary, evidence)


def _crash(facts: Facts, event: Interruption) -> Finding:
    if event.module in ("torch", "deepspeed"):
        return replace(diagnose_import_crash(facts, event), area="packages")
    if event.op:
        return replace(diagnose_crash(event.op, event.op, event.detail, event.output), area="ops")
    if event.probe == "devices" or (event.on_gpu and event.probe != "nvml"):
        summary = f"torch crashed with {event.detail} when it tried to {event.stage}."
        found = problem(
            fail_if(facts.job.trains or event.probe != "devices"), "accelerator.device-failed", summary, [event.output]
        )
        return replace(found, area="accelerator")
    summary = f"dsdoctor's {event.probe} probe crashed with {event.detail} (stage: {event.stage})."
    return problem(_if_needed(facts, event), "dsdoctor.probe-failed", summary, [event.output])

"""The config can be found, and its reader can read it."""

from collections.abc import Iterator
from dataclasses import replace

from dsdoctor.facts import Job
from dsdoctor.facts.details import Details
from dsdoctor.facts.job import Config, ConfigFault, ConfigFaultKind, ConfigReader
from dsdoctor.findings import Finding, fail_if, ok, problem, warn
from dsdoctor.knowledge.config import OFFLOADS, PRECISION_KEYS, offload_device, precision, stage
from dsdoctor.plugins import Tag, check

from .._locations import absence_is_final, with_location


@check(
    "config.file",
    "config.file-not-found",
    "config.syntax",
    "config.bad-key",
    "config.given-twice",
    tags=[Tag.AFTER_SMOKE],
)
def file(job: Job) -> Iterator[Finding]:
    """The config exists, and is written as its reader needs: DeepSpeed takes comments, the Trainer does not."""
    config = job.config
    if config is None:
        return
    for fault in config.faults:
        yield from _judge(job, config, fault)
    if config.filled is not None:
        offloaded = [block.rpartition("_")[2] for block in OFFLOADS if offload_device(config.filled, block)]
        parts = [f"ZeRO-{stage(config.filled)}" if config.knows("zero_optimization.stage") else "stage unknown"]
        if precision(config.filled) != "fp32" or (config.knows(*PRECISION_KEYS) and not config.doubt):
            parts.append(precision(config.filled))
        parts += (f"{part} offload" for part in offloaded)
        yield ok(f"{config.location.file} ({', '.join(parts)})", [config.doubt])


def _judge(job: Job, config: Config, fault: ConfigFault) -> Iterator[Finding]:
    at, file = fault.location, config.location.file
    details = Details(file=file, line=at.line if at else None, has_byte_order_mark=fault.has_byte_order_mark)
    if fault.kind is ConfigFaultKind.MISSING:
        lacks_script = job.entry and job.entry.found is False
        status = fail_if(absence_is_final(job, file) and not config.doubt and not (lacks_script and job.is_static))
        summary = with_location(at, f"the config {file} does not exist.")
        yield problem(
            status, "config.file-not-found", summary, details=details, at=at, follows=["launch.script-not-found"]
        )
    elif fault.kind in (ConfigFaultKind.UNREADABLE, ConfigFaultKind.SYNTAX):
        summary = with_location(at, f"the config cannot be read: {fault.text.rstrip('.')}.")
        yield problem(fail_if(not config.doubt), "config.syntax", summary, details=details, at=at)
    elif fault.kind is ConfigFaultKind.NOT_JSON and config.reader is ConfigReader.STRICT_JSON:
        summary = with_location(
            at, f"{job.framework.title or 'the program that loads it'} reads strict JSON, and {fault.text}."
        )
        yield problem(fail_if(not config.doubt), "config.syntax", summary, details=details, at=at)
    elif fault.kind is ConfigFaultKind.NOT_JSON:
        summary = f"DeepSpeed reads this config, but the Trainer and accelerate would not: {fault.text}."
        yield (
            warn("config.syntax", with_location(at, summary), details=details, at=at)
            if job.launch
            else ok("not strict JSON", [summary])
        )
    elif fault.kind is ConfigFaultKind.DUPLICATE_KEY:
        is_refused = config.reader is ConfigReader.HJSON or (not config.reader and not job.launch)
        effect = (
            "which DeepSpeed rejects"
            if config.reader is not ConfigReader.STRICT_JSON
            else "and only the last value counts"
        )
        summary = with_location(at, f"{fault.text} is given twice, {effect}.")
        status = fail_if(is_refused and not config.doubt)
        yield problem(status, "config.bad-key", summary, details=replace(details, key=fault.text, remove=True), at=at)
    elif fault.kind is ConfigFaultKind.NOT_GIVEN:
        summary = with_location(at, "deepspeed.initialize gets no config: the command has no --deepspeed_config.")
        yield problem(
            fail_if(not config.doubt),
            "config.file-not-found",
            summary,
            details=Details(flag="--deepspeed_config"),
            at=at,
        )
    elif fault.kind is ConfigFaultKind.GIVEN_TWICE:
        flag = f"--deepspeed_config {fault.text}"
        summary = with_location(at, f"deepspeed.initialize gets two configs: one in the call, and one from {flag}.")
        yield problem(fail_if(not config.doubt), "config.given-twice", summary, details=Details(flag=flag), at=at)

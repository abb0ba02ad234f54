"""The config can be found, and its reader can read it."""

from collections.abc import Iterator

from dsdoctor.facts import Job
from dsdoctor.facts.job import Config, Remark
from dsdoctor.findings import Finding, fail_if, ok, problem, warn
from dsdoctor.knowledge.config import OFFLOADS, PRECISION_KEYS, offload_device, precision, stage
from dsdoctor.knowledge.huggingface import NAMES
from dsdoctor.plugins import check

from .._locations import absence_is_final, led_by

READERS = {**NAMES, "script": "the script"}


@check("config.file", "config.file-not-found", "config.syntax", "config.bad-key", "config.given-twice")
def file(job: Job) -> Iterator[Finding]:
    """The config exists, and is written as its reader needs: DeepSpeed takes comments, the Trainer does not."""
    config = job.config
    if config is None:
        return
    for remark in config.remarks:
        yield from _judge(job, config, remark)
    if config.filled is not None:
        offloaded = [block.rpartition("_")[2] for block in OFFLOADS if offload_device(config.filled, block)]
        parts = [f"ZeRO-{stage(config.filled)}" if config.knows("zero_optimization.stage") else "stage not known"]
        if precision(config.filled) != "fp32" or (config.knows(*PRECISION_KEYS) and not config.doubt):
            parts.append(precision(config.filled))
        parts += (f"{part} offload" for part in offloaded)
        yield ok(f"{config.location.file} ({', '.join(parts)})", [config.doubt])


def _judge(job: Job, config: Config, remark: Remark) -> Iterator[Finding]:
    at, file = remark.location, config.location.file
    values = {"file": file, "line": str(at.line if at else ""), "problem": remark.text}
    if remark.kind == "missing":
        lacks_script = job.entry and job.entry.found is False
        status = fail_if(absence_is_final(job, file) and not config.doubt and not (lacks_script and job.is_static))
        summary = led_by(at, f"the config {file} does not exist.")
        yield problem(
            status, "config.file-not-found", summary, values=values, at=at, follows=["launch.script-not-found"]
        )
    elif remark.kind in ("unreadable", "syntax"):
        summary = led_by(at, f"the config cannot be read: {remark.text.rstrip('.')}.")
        yield problem(fail_if(not config.doubt), "config.syntax", summary, values=values, at=at)
    elif remark.kind == "not-json" and config.reader == "json":
        summary = led_by(at, f"{READERS.get(job.framework, 'its reader')} reads strict JSON, and {remark.text}.")
        yield problem(fail_if(not config.doubt), "config.syntax", summary, values=values, at=at)
    elif remark.kind == "not-json":
        summary = f"DeepSpeed reads this config, but the Trainer and accelerate would not: {remark.text}."
        yield (
            warn("config.syntax", led_by(at, summary), values=values, at=at)
            if job.launch
            else ok("not strict JSON", [summary])
        )
    elif remark.kind == "duplicate":
        is_refused = config.reader == "deepspeed" or (not config.reader and not job.launch)
        effect = "which DeepSpeed refuses" if config.reader != "json" else "and only the last counts"
        summary = led_by(at, f"{remark.text} is given twice, {effect}.")
        status = fail_if(is_refused and not config.doubt)
        yield problem(status, "config.bad-key", summary, values={**values, "key": remark.text, "remove": "yes"}, at=at)
    elif remark.kind == "absent":
        summary = led_by(at, "deepspeed.initialize gets no config: the command has no --deepspeed_config.")
        yield problem(fail_if(not config.doubt), "config.file-not-found", summary, values={"file": "*.json"}, at=at)
    elif remark.kind == "twice":
        summary = f"deepspeed.initialize refuses a config beside `args` with --deepspeed_config {remark.text}."
        yield problem(fail_if(not config.doubt), "config.given-twice", led_by(at, summary), at=at)

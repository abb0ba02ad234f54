"""The model's files, the memory and disk that it needs, and the job's data."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from dsdoctor._util.phrases import listing, plural, size
from dsdoctor.facts import Facts, Job, Model
from dsdoctor.facts.details import Details
from dsdoctor.facts.hardware import FolderObstacle
from dsdoctor.facts.job import NoteKind
from dsdoctor.facts.training import WeightFault
from dsdoctor.findings import Finding, fail_if, ok, problem, warn
from dsdoctor.knowledge.config import CHECKPOINT_BYTES
from dsdoctor.knowledge.memory import estimates
from dsdoctor.knowledge.ranks import world_size
from dsdoctor.plugins import check

from ._diagnosis.causes import NO_GPU_CAUSES
from ._locations import absence_is_final, with_location

FAULTS = {
    WeightFault.POINTER: "only a Git LFS pointer",
    WeightFault.MISSING: "missing",
    WeightFault.TRUNCATED: "truncated",
    WeightFault.DAMAGED: "damaged",
    WeightFault.UNREADABLE: "not readable",
}
TRAINING_DATA = re.compile(r"--(train(ing)?_)?(data|dataset|train)_(path|file)s?|--train_data(set)?")
DATA_FILE = re.compile(r"\.(jsonl?|csv|tsv|txt|parquet|arrow)$")
SURELY_A_MODEL = ("--model_name_or_path", "--pretrained_model_name_or_path", "from_pretrained")


@check("model.files", "model.incomplete-download", "model.not-found", "model.not-cached")
def files(facts: Facts, job: Job) -> Iterator[Finding]:
    """Every file of the model is there and whole."""
    model, named = facts.model, job.model
    if not model or not named:
        return
    details = Details(model=model.name, folder=model.place, is_on_hub=not model.is_local)
    is_given = named.option == "--model" and (os.path.isabs(named.value) or not job.launch)
    if not model.place:
        yield from _absent(job, model, named.option, is_given)
        return
    # Online, transformers fetches what the cache lacks.
    is_fetched = not model.is_local and not model.is_offline
    faults = {name: kind for name, kind in model.faults.items() if not (is_fetched and kind is WeightFault.MISSING)}
    if faults:
        groups = {kind: [name for name in faults if faults[name] == kind] for kind in FAULTS}
        parts = [
            f"{listing(names, 3)} {'is' if len(names) == 1 else 'are'} {FAULTS[kind]}"
            for kind, names in groups.items()
            if names
        ]
        details = replace(details, pointers=bool(groups[WeightFault.POINTER]), files=tuple(faults)[:50])
        evidence = [f"{name}: {FAULTS[kind]}" for name, kind in list(faults.items())[:50]]
        yield problem(
            fail_if(not job.has_note(NoteKind.FILES)),
            "model.incomplete-download",
            f"In {model.place}, {'; '.join(parts)}.",
            evidence,
            details=details,
        )
    elif model.faults or (not model.files and not model.is_local):
        lacks = f"{len(model.faults)} of its files" if model.faults else "its weights"
        effect = "and the job is offline" if model.is_offline else "so the job must download them"
        yield warn("model.not-cached", f"The cache of {model.name} lacks {lacks}, {effect}.", details=details)
    elif model.lacks_index or not model.files:
        lacks = "has shards but no index of them" if model.lacks_index else "holds no weights"
        yield warn("model.incomplete-download", f"{model.place} {lacks}.", details=details)
    else:
        count = (
            f"{model.parameters / 1e9:.3g} billion"
            if model.parameters >= 1e9
            else f"{model.parameters / 1e6:.3g} million"
        )
        about = "quantized" if model.is_quantized else f"{'' if model.is_counted else 'about '}{count} parameters"
        yield ok(f"{model.name}: {about}, {plural(model.files, 'complete file')}", [model.place])


def _absent(job: Job, model: Model, option: str, is_given: bool) -> Iterator[Finding]:
    at = job.location
    if model.name.startswith((".", "/", "~")) or model.name.count("/") > 1:
        is_sure = option in SURELY_A_MODEL and absence_is_final(job, model.name)
        summary = with_location(at, f"the model {model.name} ({option}) does not exist.")
        yield problem(
            fail_if(is_sure),
            "model.not-found",
            summary,
            details=Details(path=model.name),
            at=at,
            follows=["launch.script-not-found"],
        )
    elif is_given or (model.is_offline and (option in SURELY_A_MODEL or "/" in model.name)):
        effect = "and the job is offline" if model.is_offline else "so it was not checked"
        summary = with_location(at, f"{model.name} is neither a folder nor in the Hugging Face cache, {effect}.")
        is_sure = model.is_offline and option == "--model_name_or_path" and _has_the_usual_cache(job)
        yield problem(fail_if(is_sure), "model.not-cached", summary, details=Details(model=model.name), at=at)
    elif option in SURELY_A_MODEL:
        yield ok(f"{model.name} is not cached, so the job will download it")


def _has_the_usual_cache(job: Job) -> bool:
    if not (job.launch and job.entry and job.framework.has_trainer_arguments) or job.elsewhere or job.is_static:
        return False
    return not job.entry.chooses_a_cache and absence_is_final(job, "") and "cache" not in " ".join(job.launch.arguments)


@check("model.memory", "cuda.out-of-memory", "system.host-oom", on_node=True)
def memory(facts: Facts, job: Job) -> Iterator[Finding]:
    """The model's state fits in the GPUs and the host. Activations come on top."""
    rows = estimates(facts)
    own = next((row for row in rows if row.is_the_jobs), None)
    if own is None or not facts.model:
        return
    fitting = next((row for row in rows if row.fits and row.stage >= own.stage), None)
    details = Details(stage=fitting.stage, offload=fitting.offload_blocks) if fitting else Details()
    is_sure = world_size(facts) or not job.launch
    is_sure = (
        is_sure
        and facts.model.is_counted
        and not (job.quantizes or job.splits_model or (job.config and job.config.doubt))
    )
    for id, place, usual, least, has in (
        ("cuda.out-of-memory", "each GPU", own.per_gpu, own.least_per_gpu, own.gpu_has),
        ("system.host-oom", "this host", own.per_host, own.least_per_host, own.host_has),
    ):
        if has is not None and usual > has:
            cannot_fit = bool(is_sure) and least > has
            takes = f"at least {size(least)}" if cannot_fit else f"about {size(usual)}, if every weight is trained,"
            summary = f"With {own.name}, the model's state alone takes {takes} on {place}, which has {size(has)}."
            yield problem(
                fail_if(cannot_fit), id, summary, details=replace(details, needed_bytes=usual), follows=NO_GPU_CAUSES
            )


@check("model.disk", "system.disk-full", "model.output-not-writable")
def disk(facts: Facts, job: Job) -> Iterator[Finding]:
    """The output folder can be written, and has room for a checkpoint."""
    path = job.output.value if job.output else facts.target.workdir
    folder = facts.launch_resources.folders.get(path) if facts.launch_resources else None
    if not folder or (job.elsewhere and folder.existing == "/"):
        return
    # --save may name a file.
    if (
        job.output
        and folder.obstacle
        and not (folder.existing == path and folder.obstacle is FolderObstacle.NOT_A_FOLDER)
    ):
        summary = (
            f"Checkpoints cannot be saved in {path} ({job.output.option}): {folder.existing} {folder.obstacle.phrase}."
        )
        # The Trainer makes its folder as it starts, and saves there by the end.
        is_sure = job.framework.has_trainer_arguments and job.output.option == "--output_dir" and not job.elsewhere
        status = fail_if(is_sure and folder.existing != path and absence_is_final(job, path))
        yield problem(status, "model.output-not-writable", summary, details=Details(flag=job.output.option))
    elif (
        facts.model and folder.free is not None and folder.free < (needed := CHECKPOINT_BYTES * facts.model.parameters)
    ):
        summary = f"{folder.existing} has {size(folder.free)} free, and a full checkpoint takes {size(needed)}."
        yield warn(
            "system.disk-full", summary, details=Details(folder=folder.existing, checkpoints=True, needed_bytes=needed)
        )


@check("model.data", "data.not-found")
def data(facts: Facts, job: Job) -> Iterator[Finding]:
    """The local data paths among the job's arguments exist."""
    missing = facts.launch_resources.missing_data if facts.launch_resources else ()
    # A script may look for the file in a folder that another option names.
    at, has_a_folder = job.location, any(each.option.endswith(("dir", "root")) for each in job.data)
    for each in (each for each in job.data if each.value in missing):
        summary = with_location(at, f"{each.value} ({each.option}) does not exist.")
        is_sure = TRAINING_DATA.fullmatch(each.option) and DATA_FILE.search(each.value) and not has_a_folder
        status = fail_if(is_sure and job.entry and absence_is_final(job, each.value))
        yield problem(
            status,
            "data.not-found",
            summary,
            details=Details(path=each.value),
            at=at,
            follows=["launch.script-not-found"],
        )

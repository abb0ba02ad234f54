"""The parts of a job that a verdict does not cover."""

from __future__ import annotations

from enum import Enum

from dsdoctor.facts import Facts
from dsdoctor.facts.job import NoteKind, ParserKind
from dsdoctor.knowledge.memory import estimates
from dsdoctor.knowledge.ranks import world_size


class Part(str, Enum):
    CONFIG = "config"
    RANKS = "ranks"
    MODEL = "model"
    IMPORTS = "imports"
    ARGUMENTS = "arguments"
    MEMORY = "memory"
    HARDWARE = "hardware"

    @property
    def phrase(self) -> str:
        return "number of ranks" if self is Part.RANKS else self.value


def not_judged(facts: Facts) -> tuple[Part, ...]:
    job, launch = facts.job, facts.job.launch
    if not job.trains or facts.op_install:
        return ()
    has_other_nodes = launch and (launch.nodes or 1) > 1 and not (facts.cluster or facts.smoke)
    judged = {
        Part.CONFIG: job.config and job.config.is_read,
        Part.RANKS: world_size(facts) or (facts.smoke and facts.smoke.ranks),
        Part.MODEL: facts.model and facts.model.place,
        Part.IMPORTS: False,  # Only the imports of torch and DeepSpeed are tested.
        Part.ARGUMENTS: job.entry and job.entry.parser_kind is ParserKind.ARGPARSE and not job.has_note(NoteKind.VALUE),
        # Activations are not counted, so we can prove only that a model does not fit.
        Part.MEMORY: any(row.is_the_jobs and row.cannot_fit for row in estimates(facts)),
        Part.HARDWARE: not (job.is_static or job.elsewhere or has_other_nodes),
    }
    return tuple(part for part, is_judged in judged.items() if not is_judged)

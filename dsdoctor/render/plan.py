"""A plan, as it is shown before it is applied."""

from collections.abc import Iterator, Sequence

from dsdoctor._util.phrases import size
from dsdoctor.commands.fix.steps import Step


def lines(steps: Sequence[Step]) -> Iterator[str]:
    yield "Plan"
    for number, step in enumerate(steps, 1):
        yield f"{number:3}. {step.title}"
        for index, line in enumerate(step.why.splitlines()):
            yield f"     Why: {line}" if index == 0 else f"          {line}"
        yield from (f"     - {change}" for change in step.changes)
    yield f"Download: {_download(steps)}"


def _download(steps: Sequence[Step]) -> str:
    known = sum(step.download or 0 for step in steps)
    if any(step.download is None for step in steps):
        return f"{size(known)}, plus packages of unknown size" if known else "packages of unknown size"
    return f"about {size(known)}, or less if some of it is cached" if known else "nothing"

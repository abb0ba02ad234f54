"""A plan, as it is shown before it is applied."""

from collections.abc import Iterator, Sequence

from dsdoctor._util.phrases import size
from dsdoctor.commands.fix.steps import Step


def lines(steps: Sequence[Step]) -> Iterator[str]:
    yield "Plan"
    for number, step in enumerate(steps, 1):
        yield f"{number:3}. {step.title}"
        yield from (
            f"     {'Why: ' if not index else '     '}{line}" for index, line in enumerate(step.why.splitlines())
        )
        yield from (f"     - {change}" for change in step.changes)
    known = sum(step.download or 0 for step in steps)
    if any(step.download is None for step in steps):
        yield f"Download: {f'{size(known)}, and ' if known else ''}packages whose size the index does not give"
    else:
        yield f"Download: about {size(known)}, less what is cached" if known else "Download: nothing"

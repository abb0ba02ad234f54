"""Runs the probes of a collection, and returns the facts."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dsdoctor.engine.selection import Selection
    from dsdoctor.facts import Facts
    from dsdoctor.plugins import Registry
    from dsdoctor.probing.collect import Collection


def observe(collection: Collection, selection: Selection | None = None) -> tuple[Facts, Registry]:
    with collection:
        # The checks are imported while the first probes run.
        from dsdoctor._util.records import from_json
        from dsdoctor.facts import Facts
        from dsdoctor.plugins import load_plugins

        registry = load_plugins()
        if selection:
            selection.validate(registry)
        return from_json(Facts, collection.finish(registry.probes)), registry

"""What to keep of an experiment as regression cases."""

from __future__ import annotations

from dataclasses import dataclass

from spanreplay.checks.expectations import Expectations
from spanreplay.experiments.records import definition_of, load_items
from spanreplay.experiments.reporting import make_report
from spanreplay.replay.comparison import By, ToolDeclarations
from spanreplay.store import Store


@dataclass(frozen=True)
class WentWrong:
    """The originals, worst first, and how the experiment judged them, so that their cases catch the same faults."""

    references: list[str]
    expect: Expectations
    declared: ToolDeclarations
    by: By


def went_wrong(store: Store, name: str) -> WentWrong:
    """An item that a check shows improved is left out: its case would expect the fault that the change mended."""
    stored = store.experiments.get(name)
    definition = definition_of(stored)
    items = make_report(stored, load_items(store, name)).items
    return WentWrong(
        references=[item.original for item in items if item.flagged and not item.improved],
        expect=definition.checks,
        declared=ToolDeclarations.of(definition.read_only, definition.ignore),
        by=definition.by,
    )

"""The time and memory of an experiment on a model that answers at once."""

from __future__ import annotations

from pathlib import Path

from benchmarks.ingest import Figures
from benchmarks.large import measure_command
from benchmarks.servers import SPANREPLAY
from spanreplay.experiments import load_report
from spanreplay.store import open_store
from tests.support.stand_in import StandIn
from tests.support.triage import NEW_MODEL, READ_ONLY, add_tickets, is_refunded, is_refused, triage_model


def measure_experiment(folder: Path, items: int) -> Figures:
    """Each item is a run of 8 steps, rerun with another model and as a control. The command indexes them too."""
    location = str(folder / "store.db")
    with open_store(location) as store:
        add_tickets(store, items)
    with StandIn() as model:
        model.answers = [triage_model()]
        figures = measure_command(
            *("env", f"OPENAI_BASE_URL={model.url}", "OPENAI_API_KEY=any"),
            *(SPANREPLAY, "experiment", "run", "move", "--agent", "triage", "--limit", str(items), "--store", location),
            *("--model", NEW_MODEL, *READ_ONLY, "--expect-contains", "routed", "--yes"),
            status=1,
        )
        model.shutdown()
    report = load_report("move", location)
    wrong = sum(is_refunded(ticket) or is_refused(ticket) for ticket in range(1, items + 1))
    if (report.counts.compared, report.counts.flagged) != (items, wrong):
        raise RuntimeError(f"{wrong} of {items} items should be flagged, but the counts are {report.counts}")
    return {"items": items, "model calls": len(model.seen)} | figures

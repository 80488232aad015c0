"""What a blame stores in its experiment: an entry for each rerun, and the report."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from spanreplay.errors import UsageError
from spanreplay.experiments.blame.evidence import Sample
from spanreplay.experiments.blame.report import BlameReport
from spanreplay.experiments.records import as_json, read_facts
from spanreplay.messages.jsontext import dump_json
from spanreplay.recording import Recording
from spanreplay.recording.read import read_trace
from spanreplay.store import Store, UnknownTraceError
from spanreplay.store.experiments import ExperimentEntry, StoredExperiment

KIND = "blame"

_REPORT = "report"
_RERUN = "rerun/"
_QUOTED = ("reference", "stopped", "notes", "command")  # these may hold a run's text, which masking must reach


def sample_entry(trace_id: str, number: int, sample: Sample, why: str | None) -> ExperimentEntry:
    quotes = {"why": why} if why else {}
    return ExperimentEntry(trace_id=trace_id, key=f"{_RERUN}{number:06}", facts=as_json(sample), quotes=quotes)


def load_samples(store: Store, name: str) -> Iterator[tuple[Sample, str | None]]:
    """Yield each rerun in order, with why it stopped short if it did."""
    for entry in store.experiments.entries(name):
        if entry.key.startswith(_RERUN):
            yield read_facts(entry.facts, Sample), entry.quotes.get("why")


def report_entries(report: BlameReport) -> Iterator[ExperimentEntry]:
    """Yield the report's entry and one for each further turn, so that the blame can be found from any turn."""
    facts: dict[str, Any] = report.to_dict()
    quotes = {name: dump_json(facts.pop(name)) for name in _QUOTED}
    quotes |= {f"cause_{place}": cause.pop("text") for place, cause in enumerate(facts["causes"])}
    yield ExperimentEntry(trace_id=report.trace_ids[0], key=_REPORT, facts=facts, quotes=quotes)
    yield from turn_entries(report.trace_ids[1:])


def turn_entries(trace_ids: Iterable[str]) -> Iterator[ExperimentEntry]:
    """Tie a blame to these traces. Erasing them then takes it too, even if it never came to a report."""
    return (ExperimentEntry(trace_id=trace_id, key="turn") for trace_id in trace_ids)


def stored_report(store: Store, experiment: StoredExperiment) -> BlameReport:
    """Read a blame's report. Raises if the experiment is no blame, or its run has been deleted."""
    name = experiment.name
    if experiment.kind != KIND:
        raise UsageError(f"{name} is no blame. Read it with: spanreplay experiment show {name}")
    entry = next((entry for entry in store.experiments.entries(name) if entry.key == _REPORT), None)
    if entry is None:
        raise UsageError(f"{name} has no report: its run was deleted, or was not bad, or it has only just begun.")
    report = read_facts({"reference": entry.trace_id} | entry.facts | _unquoted(entry.quotes), BlameReport)
    causes = (replace(cause, text=entry.quotes.get(f"cause_{n}", "")) for n, cause in enumerate(report.causes))
    return replace(report, causes=tuple(causes), spending=experiment.spending)


def latest_blame(store: Store, trace_id: str) -> BlameReport | None:
    """Return the newest blame of a run, or of a conversation that it is a turn of."""
    for experiment in store.experiments.find(trace_id):
        try:
            return stored_report(store, experiment)
        except UsageError:
            continue
    return None


def stored_turns(store: Store, report: BlameReport) -> list[Recording]:
    """Read the run or the turns that a report is about, less any that have been deleted."""
    turns = []
    for trace_id in report.trace_ids:
        with suppress(UnknownTraceError):
            turns.append(read_trace(store.load(trace_id)))
    return turns


def _unquoted(quotes: Mapping[str, str]) -> dict[str, object]:
    return {name: msgspec.json.decode(quotes[name]) for name in _QUOTED if name in quotes}

"""Operations on experiments. The service keeps them and runs none: a client spends its own money."""

from __future__ import annotations

from typing import TYPE_CHECKING

from spanreplay.retention import Deleted, Retention
from spanreplay.service.api.operation import Operation
from spanreplay.service.indexing import digester
from spanreplay.store import Store
from spanreplay.store.experiments import ExperimentEntry, ExperimentStart, ExperimentUpdate, StoredExperiment
from spanreplay.store.remote.experiments import EntriesQuery, ExperimentsQuery

if TYPE_CHECKING:
    from spanreplay.experiments import BlameReport, Report

_MAX_BODY_BYTES = 4 * 2**20  # a definition holds whole prompts
_REPORTS = "spanreplay.experiments"  # which loads the replay engine


def list_experiments(store: Store, query: ExperimentsQuery) -> list[StoredExperiment]:
    """List the experiments, newest first."""
    return store.experiments.find(query.trace_id)


def get_experiment(store: Store, name: str) -> StoredExperiment:
    """Get an experiment's definition and what it has spent."""
    return store.experiments.get(name)


def get_experiment_report(store: Store, name: str) -> Report:
    """Report on an experiment as far as it has come, as `spanreplay experiment show --json` does."""
    from spanreplay.experiments import load_report

    return load_report(name, store)


def get_blame_report(store: Store, name: str) -> BlameReport:
    """Report on a blame as far as it has come, as `spanreplay blame --json` does."""
    from spanreplay.experiments import load_blame

    return load_blame(name, store)


def begin_experiment(store: Store, name: str, body: ExperimentStart) -> StoredExperiment:
    """Create an experiment, or take over one that has the same definition."""
    return store.experiments.begin(name, body)


def list_experiment_entries(store: Store, name: str, query: EntriesQuery) -> list[ExperimentEntry]:
    """List up to 1,000 of an experiment's entries, by trace id and key."""
    after = (query.after_trace_id, query.after_key) if query.after_trace_id else None
    return store.experiments.entry_page(name, after)


def save_experiment_entries(store: Store, name: str, body: ExperimentUpdate) -> StoredExperiment:
    """Save an experiment's progress."""
    return store.experiments.save(name, body)


def delete_experiment(store: Store, name: str) -> Deleted:
    """Delete an experiment and its reruns for good."""
    return Retention(store, digester()).delete_experiment(name)


OPERATIONS = (
    Operation("GET", "/experiments", "read", list_experiments),
    Operation("GET", "/experiments/{name}", "read", get_experiment),
    Operation("PUT", "/experiments/{name}", "write", begin_experiment, _MAX_BODY_BYTES),
    Operation("DELETE", "/experiments/{name}", "admin", delete_experiment),
    Operation("GET", "/experiments/{name}/report", "read", get_experiment_report, reply_module=_REPORTS),
    Operation("GET", "/experiments/{name}/blame", "read", get_blame_report, reply_module=_REPORTS),
    Operation("GET", "/experiments/{name}/entries", "read", list_experiment_entries),
    Operation("POST", "/experiments/{name}/entries", "write", save_experiment_entries, _MAX_BODY_BYTES),
)

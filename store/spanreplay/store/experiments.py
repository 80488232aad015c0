"""What a store keeps of experiments, uninterpreted. Docstrings of the values go into the OpenAPI document."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct

from spanreplay.errors import UsageError

ENTRIES_A_PAGE = 1000

Count = Annotated[int, Meta(ge=0, le=2**53)]
WholeTraceId = Annotated[str, Meta(pattern="^[0-9a-f]{32}$", max_length=32)]

_NAME = re.compile(r"\w[\w.-]{0,63}")


class UnknownExperimentError(UsageError):
    code = "unknown_experiment"


class Spending(Struct, frozen=True, kw_only=True):
    """The live model calls of an experiment, and what those with a known price cost, in US dollars."""

    calls: Count = 0
    spent: Annotated[float, Meta(ge=0)] = 0.0
    unpriced_calls: Count = 0


class StoredExperiment(Struct, frozen=True, kw_only=True):
    """An experiment without its entries. `conclusion` is null until it has ended."""

    name: str
    kind: str  # change or blame
    definition: dict[str, Any]  # what the user asked for
    created_at: datetime
    updated_at: datetime
    item_count: int = 0  # as they were picked; 0 until all are stored
    spending: Spending = Spending()
    conclusion: str | None = None


class ExperimentEntry(Struct, frozen=True, kw_only=True):
    """What an experiment found out about one trace. It is deleted with that trace.

    Text from a run belongs in `quotes`, which masking the stored traces empties.
    """

    trace_id: WholeTraceId
    key: Annotated[str, Meta(pattern=r"^[\w./-]+\Z", max_length=200)]
    facts: dict[str, Any] = {}
    quotes: dict[str, str] = {}


class ExperimentStart(Struct, frozen=True, kw_only=True):
    """A request to begin or resume.

    Only its `holder`, a random word, can then save, so one process spends the budget.
    """

    kind: Annotated[str, Meta(pattern=r"^[a-z]+\Z", max_length=32)]
    definition: dict[str, Any]
    holder: Annotated[str, Meta(pattern=r"^\w+\Z", max_length=64)]
    dry_run: bool = False


class ExperimentUpdate(Struct, frozen=True, kw_only=True):
    """Progress to save. Null fields are left unchanged, and an entry replaces any with its trace and key."""

    holder: str
    entries: Annotated[tuple[ExperimentEntry, ...], Meta(max_length=200)] = ()
    item_count: Count | None = None
    spending: Spending | None = None
    conclusion: Annotated[str, Meta(pattern=r"^\w+\Z", max_length=64)] | None = None


def checked_name(name: str) -> str:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise UsageError(
            f"An experiment's name has up to 64 letters, digits, dots, hyphens and underscores, not {name!r:.80}."
        )
    return name


def name_taken(name: str, how: str) -> UsageError:
    return UsageError(
        f"There is an experiment {name} already, which {how}. To go on with it, repeat its command. "
        f"Otherwise choose another name, or run `spanreplay experiment delete {name}`."
    )


class ExperimentStore(ABC):
    """The experiments of a store. Deleting one is part of retention, since it deletes traces."""

    @abstractmethod
    def find(self, trace_id: str | None = None) -> list[StoredExperiment]:
        """Return every experiment, or those that have an entry for this trace, newest first."""

    @abstractmethod
    def get(self, name: str) -> StoredExperiment:
        """Return the experiment, or raise `UnknownExperimentError`."""

    @abstractmethod
    def begin(self, name: str, start: ExperimentStart) -> StoredExperiment:
        """Create the experiment, or take it over. One that has another kind or definition is a `UsageError`."""

    @abstractmethod
    def save(self, name: str, update: ExperimentUpdate) -> StoredExperiment:
        """Save all of the update, but for entries whose trace is no longer stored."""

    @abstractmethod
    def entry_page(self, name: str, after: tuple[str, str] | None = None) -> list[ExperimentEntry]:
        """Return up to `ENTRIES_A_PAGE` entries in the order of their trace ids and keys, after such a pair."""

    def entries(self, name: str) -> Iterator[ExperimentEntry]:
        page = self.entry_page(name)
        yield from page
        while len(page) >= ENTRIES_A_PAGE:
            page = self.entry_page(name, (page[-1].trace_id, page[-1].key))
            yield from page

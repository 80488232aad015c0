"""What an experiment stores: its definition, an entry for each item, and one for each rerun."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypeVar

import msgspec
from msgspec.structs import replace

from spanreplay.checks.expectations import Expectations
from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.experiments.report import ControlKind, SkipCause
from spanreplay.messages.jsontext import JsonObject
from spanreplay.messages.parts import Frozen
from spanreplay.recording.conversation import REFERENCE_PREFIX
from spanreplay.recording.read import read_trace
from spanreplay.replay.comparison import By, Effects, Verdict
from spanreplay.store import DamagedTraceError, Store, UnknownTraceError
from spanreplay.store.experiments import ExperimentEntry, StoredExperiment

KIND = "change"

ArmName: TypeAlias = Literal["change", "control"]
Stored = TypeVar("Stored", bound=msgspec.Struct)

_ITEM = "item"
_ORIGINAL = "original"


class Definition(Frozen, frozen=True, kw_only=True):
    """What must stay the same for an experiment to go on. Caps, prices and time limits may change."""

    runs: int  # a short checksum of what picked them; the filters themselves may name a person
    changes: tuple[str, ...] = ()
    program: str | None = None
    arguments: int | None = None  # a checksum of the program's command
    repeat: int = 1
    control: bool = True
    by: By = "effects"
    read_only: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    checks: Expectations = Expectations()
    judge_model: str | None = None
    options: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies it)


class ItemFacts(Frozen, frozen=True, kw_only=True):
    place: int
    trace_ids: tuple[str, ...]  # a run's, or those of a conversation's turns
    conversation: bool = False
    change: int | None = None  # a checksum of the change, which may hold the run's own text
    control: ControlKind | None = None
    skipped: SkipCause | None = None


class OriginalFacts(Frozen, frozen=True, kw_only=True):
    checks: tuple[bool | None, ...]


class RerunFacts(Frozen, frozen=True, kw_only=True):
    reference: str
    trace_ids: tuple[str, ...]
    verdict: Verdict
    effects: Effects
    changed: bool | None  # by what the experiment goes by; None if the rerun does not tell
    labels: tuple[str, ...] = ()  # what changed, by the names of tools and fields
    effects_checksum: int = 0
    no_effects: bool = False  # nor has the original
    checks: tuple[bool | None, ...] = ()
    not_changed: bool = False  # the change turned out to have no hold on this run
    retry: bool = False  # a provider failed or the program did not start, which says nothing about the change
    cost: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    steps: int = 0
    latency_ms: float = 0.0
    tool_calls: int = 0
    substitutes: int = 0
    suggested_ignores: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class RerunRecord:
    facts: RerunFacts
    quotes: Mapping[str, str]  # summary, answer, error, notices, and check_N; masking removes them all


@dataclass(slots=True)
class ItemRecord:
    facts: ItemFacts
    quotes: Mapping[str, str] = field(default_factory=dict)  # reference, input, prompt, reason
    original_checks: tuple[bool | None, ...] | None = None
    reruns: dict[tuple[ArmName, int], RerunRecord] = field(default_factory=dict)

    @property
    def trace_id(self) -> str:
        return self.facts.trace_ids[0]

    @property
    def reference(self) -> str:
        return self.quotes.get("reference", self.trace_id)

    @property
    def arms(self) -> tuple[ArmName, ...]:
        return ("change", "control") if self.facts.control else ("change",)

    def of_arm(self, arm: ArmName) -> list[RerunRecord]:
        return [rerun for (its_arm, _), rerun in sorted(self.reruns.items()) if its_arm == arm]

    def missing(self, repeat: int, *, with_retries: bool = False) -> list[tuple[ArmName, int]]:
        """Return the reruns still to be made. The arms alternate, so that a provider's outage affects both."""
        if self.facts.skipped or any(rerun.facts.not_changed for rerun in self.reruns.values()):
            return []
        every = ((arm, number) for number in range(repeat) for arm in self.arms)
        return [key for key in every if key not in self.reruns or (with_retries and self.reruns[key].facts.retry)]

    def entry(self) -> ExperimentEntry:
        return self._entry(_ITEM, self.facts, self.quotes)

    def add_original(self, checks: Sequence[bool | None]) -> ExperimentEntry:
        self.original_checks = tuple(checks)
        return self._entry(_ORIGINAL, OriginalFacts(checks=self.original_checks), {})

    def add_rerun(self, arm: ArmName, number: int, rerun: RerunRecord) -> ExperimentEntry:
        self.reruns[arm, number] = rerun
        return self._entry(f"{arm}/{number}", rerun.facts, rerun.quotes)

    def skip(self, cause: SkipCause | None, reason: str = "") -> None:
        self.facts = replace(self.facts, skipped=cause)
        self.quotes = {**self.quotes, "reason": reason}

    def _entry(self, key: str, facts: Frozen, quotes: Mapping[str, str]) -> ExperimentEntry:
        given = {name: text for name, text in quotes.items() if text}
        return ExperimentEntry(trace_id=self.trace_id, key=key, facts=as_json(facts), quotes=given)


def as_json(value: Frozen) -> JsonObject:
    fields: JsonObject = msgspec.to_builtins(value)
    return fields


def definition_of(stored: StoredExperiment) -> Definition:
    if stored.kind != KIND:
        raise UsageError(
            f"{stored.name} holds the reruns of `spanreplay {stored.kind}`, and is no trial of a change. "
            f"`spanreplay experiment show {stored.name}` gives its report, as text or with --json."
        )
    return read_facts(stored.definition, Definition)


def load_items(store: Store, name: str) -> list[ItemRecord]:
    """Read the items whose originals are still stored, in the order in which they were picked."""
    items = sorted(_items_in(store.experiments.entries(name)), key=lambda item: item.facts.place)
    for item in items:
        if item.facts.conversation and "reference" not in item.quotes:  # masking took it
            with suppress(UnknownTraceError, DamagedTraceError):
                if conversation_id := read_trace(store.load(item.trace_id)).conversation_id:
                    item.quotes = {**item.quotes, "reference": REFERENCE_PREFIX + conversation_id}
    return items


def _items_in(entries: Iterable[ExperimentEntry]) -> Iterable[ItemRecord]:
    items: dict[str, ItemRecord] = {}
    originals: dict[str, OriginalFacts] = {}
    reruns: dict[str, dict[tuple[ArmName, int], RerunRecord]] = {}
    for entry in entries:
        arm, _, number = entry.key.partition("/")
        if entry.key == _ITEM:
            items[entry.trace_id] = ItemRecord(read_facts(entry.facts, ItemFacts), entry.quotes)
        elif entry.key == _ORIGINAL:
            originals[entry.trace_id] = read_facts(entry.facts, OriginalFacts)
        elif arm in ("change", "control") and number.isdecimal():
            rerun = RerunRecord(read_facts(entry.facts, RerunFacts), entry.quotes)
            reruns.setdefault(entry.trace_id, {})["change" if arm == "change" else "control", int(number)] = rerun
    for trace_id, item in items.items():
        item.reruns = reruns.get(trace_id, {})
        item.original_checks = originals[trace_id].checks if trace_id in originals else None
    return items.values()


def read_facts(fields: Mapping[str, Any], kind: type[Stored]) -> Stored:
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        raise SpanreplayError(f"The experiment cannot be read ({error}). Delete it, and run it again.") from None

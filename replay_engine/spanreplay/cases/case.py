"""A case: the run that is expected, and what else must hold."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from spanreplay.messages.parts import Frozen
from spanreplay.recording.recording import Mode, Recording
from spanreplay.recording.steps import ModelStep, Step

LISTS = ("contains", "matches", "called", "not_called")


class Expectations(Frozen, frozen=True, kw_only=True):
    """What must hold besides the decisions. The first four are about the answer, and the last two name tools."""

    output: str | None = None
    contains: tuple[str, ...] = ()
    matches: tuple[str, ...] = ()
    json: Any = UNSET
    called: tuple[str, ...] = ()
    not_called: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self != Expectations()

    def __or__(self, other: Expectations) -> Expectations:
        return Expectations(
            output=self.output if other.output is None else other.output,
            json=self.json if other.json is UNSET else other.json,
            **{name: merged(getattr(self, name), getattr(other, name)) for name in LISTS},
        )


class Change(Frozen, frozen=True, kw_only=True):
    """How a fix came from its original. It is there for the reader: running a case applies nothing from it."""

    what: tuple[str, ...] = ()
    mode: Mode
    effect: str | None = None


class Case(Frozen, frozen=True, kw_only=True):
    run: Recording  # its id is that of the trace that the case was made from
    expect: Expectations = Expectations()
    ignore: tuple[str, ...] = ()  # volatile fields
    note: str | None = None
    change: Change | None = None
    original: Recording | None = None  # for a fix: the run that went wrong


def merged(first: Iterable[str], second: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*first, *second)))


def steady(recording: Recording) -> Recording:
    """The run as a case holds it: without times, span and response ids, and where a rerun got each step."""
    return replace(recording, steps=tuple(map(_steady_step, recording.steps)), lineage=None)


def _steady_step(step: Step) -> Step:
    if isinstance(step, ModelStep) and step.response:
        step = replace(step, response=replace(step.response, id=None))
    return replace(step, span_id=None, start_ns=0, end_ns=0, source=None)

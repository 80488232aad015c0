"""Checks of a masked run. A check names the real value, and the run holds its stand-in."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from spanreplay.checks.expectations import Expectations, expectations_from
from spanreplay.checks.protocol import Transcript
from spanreplay.messages.jsontext import dump_json
from spanreplay.recording import Recording
from spanreplay.redaction.detector import detect
from spanreplay.redaction.stand_ins import STAND_IN
from spanreplay.replay.check_results import CheckSpec
from spanreplay.store import Store

COULD_BE_HIDDEN = (
    "the answer holds masked values, and without the store it cannot be told whether this is one. "
    "Give the check to `suite add`, or write the stand-in"
)
_ABOUT_TEXT = ("output", "contains", "not_contains", "json", "judge")


def may_be_masked(turns: Iterable[Recording]) -> bool:
    """The rerun of a masked run holds stand-ins too, though masking found nothing more in it."""
    return any(turn.masked or turn.lineage for turn in turns)


class StandIns:
    """How stores spell the texts of some checks. Each store is asked once for a text."""

    def __init__(self) -> None:
        self._spellings: dict[str, dict[str, list[str]]] = {}  # by text, and then by store

    def look_up(self, store: Store, specs: Iterable[CheckSpec]) -> None:
        for text in filter(None, map(_text_of, specs)):
            if store.location not in (known := self._spellings.get(text, {})):
                self._spellings[text] = known | {store.location: store.masked_spellings(text)}

    def as_in(self, spec: CheckSpec, turns: Sequence[Recording]) -> CheckSpec:
        """Return the check with the stand-ins that these runs hold, unless an answer has the text itself."""
        text = _text_of(spec)
        spellings = [each for of_store in self._spellings.get(text, {}).values() for each in of_store]
        if not spellings or any(text in (turn.output or "") for turn in turns):
            return spec
        held = set(STAND_IN.findall(dump_json(msgspec.to_builtins([turn.steps for turn in turns]))))
        for spelling in spellings:
            if held.issuperset(STAND_IN.findall(spelling)) and not (spec.name == "json" and STAND_IN.match(spelling)):
                return CheckSpec(spec.name, (json.loads(spelling) if spec.name == "json" else spelling,), spec.turn)
        return spec

    def could_hide(self, spec: CheckSpec, run: Transcript) -> bool:
        """Whether no store was asked, and a stand-in in an answer may be that of a value in the check's text."""
        text, answers = _text_of(spec), [turn.output or "" for turn in run.turns]
        if text in self._spellings or any(text in answer for answer in answers):
            return False
        return any(map(STAND_IN.search, answers)) and any(detect(STAND_IN.sub(" ", text)))


def with_stand_ins(expect: Expectations, store: Store | None, turns: Sequence[Recording]) -> Expectations:
    """Spell expectations for the case of these turns, since a suite opens no store."""
    if store is None or not may_be_masked(turns):
        return expect
    stand_ins = StandIns()
    stand_ins.look_up(store, expect.specs())
    spelled = Expectations()
    for spec in expect.specs():
        given: dict[str, Any] = {spec.name: stand_ins.as_in(spec, turns).arguments[0]}
        one = Expectations(json=given["json"]) if spec.name == "json" else expectations_from(**given)
        spelled |= one.of_turn(spec.turn)
    return spelled


def _text_of(spec: CheckSpec) -> str:
    """The text that a check looks for or shows to a judge. It is empty for a check of another kind."""
    if spec.name not in _ABOUT_TEXT:
        return ""
    return dump_json(spec.arguments[0]) if spec.name == "json" else str(spec.arguments[0])

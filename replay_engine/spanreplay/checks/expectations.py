"""Expectations: the checks that a case or a command line names, and those of them that are built in."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Set
from typing import Any

import msgspec
from msgspec import UNSET

from spanreplay.agent.bounded import UncheckableError, search
from spanreplay.checks.protocol import CheckAnswer, CheckContext, Transcript
from spanreplay.errors import UsageError
from spanreplay.messages.jsontext import Json, dump_json, same_value
from spanreplay.messages.matching import RequestDifference
from spanreplay.messages.parts import Frozen
from spanreplay.recording import ModelStep, Recording, ToolStep
from spanreplay.replay.check_results import CheckSpec
from spanreplay.text.inert import clipped
from spanreplay.text.suggestions import nearest

LISTS = ("contains", "not_contains", "matches", "called", "not_called", "paused", "check", "judge")

_LIKE_A_SLIP = 0.8
_LONGEST_QUOTE = 80
_NO_ANSWER = CheckAnswer(False, "an answer is expected, and the run gave none")


class Expectations(Frozen, frozen=True, kw_only=True):
    """Checks by name, as a case holds them under `expect`. Each item of a list is one check."""

    output: str | None = None
    contains: tuple[str, ...] = ()
    not_contains: tuple[str, ...] = ()
    matches: tuple[str, ...] = ()
    json: Any = UNSET
    called: tuple[str, ...] = ()
    not_called: tuple[str, ...] = ()
    paused: tuple[str, ...] = ()
    check: tuple[str, ...] = ()  # MODULE:FUNCTION
    judge: tuple[str, ...] = ()
    turns: dict[str, Expectations] = {}  # noqa: RUF012 (msgspec copies it); by a turn's number, from 1

    def __bool__(self) -> bool:
        return bool(self.specs())

    def __or__(self, other: Expectations) -> Expectations:
        lists: dict[str, Any] = {name: (*getattr(self, name), *getattr(other, name)) for name in LISTS}
        none = Expectations()
        return Expectations(
            output=self.output if other.output is None else other.output,
            json=self.json if other.json is UNSET else other.json,
            turns={n: self.turns.get(n, none) | other.turns.get(n, none) for n in self.turns | other.turns},
            **{name: type(items)(dict.fromkeys(items)) for name, items in lists.items()},
        )

    def of_turn(self, number: int | None) -> Expectations:
        """Return these as the expectations of one turn, if one is given."""
        if number is None:
            return self
        if not self:
            raise UsageError("A turn is named, but nothing is expected of it. Add an expectation.")
        nested = Expectations(turns={str(number): self})
        nested.require_sound()
        return nested

    def specs(self, turn: int | None = None) -> tuple[CheckSpec, ...]:
        """Return a spec for each check. Tool checks come first, since a wrong call is often why an answer is wrong."""
        given = [(name, item) for name in ("not_called", "called", "paused") for item in getattr(self, name)]
        given += [("output", self.output)] if self.output is not None else []
        given += [(name, item) for name in ("contains", "not_contains", "matches") for item in getattr(self, name)]
        given += [("json", self.json)] if self.json is not UNSET else []
        given += [(name, item) for name in ("check", "judge") for item in getattr(self, name)]
        of_turns = (spec for number, inner in self.turns.items() for spec in inner.specs(int(number)))
        return (*(CheckSpec(name, (item,), turn) for name, item in given), *of_turns)

    @property
    def needed_tools(self) -> set[str]:
        """The tools without which no run could meet these."""
        return {spec.arguments[0] for spec in self.specs() if spec.name in ("called", "paused")}

    def flaws(self, tools: Set[str] = frozenset()) -> Iterator[tuple[tuple[str | int, ...], str]]:
        """Yield the place of each expectation that would never run or could never fail, and what is wrong with it."""
        for name in LISTS:
            for position, text in enumerate(getattr(self, name)):
                if flaw := self._flaw(name, text, tools):
                    yield (name, position), flaw
        for number, inner in self.turns.items():
            if not (number.isascii() and number.isdecimal() and len(number) < 10 and int(number) > 0):
                yield ("turns", number), "Turns are numbered from 1."
            if inner.turns:
                yield ("turns", number, "turns"), "A turn has no turns of its own."
            yield from ((("turns", number, *place), flaw) for place, flaw in inner.flaws(tools))

    def require_sound(self, tools: Set[str] = frozenset()) -> None:
        if flaw := next(self.flaws(tools), None):
            place, message = flaw
            raise UsageError(f"expect {' '.join(key for key in place if isinstance(key, str))}: {message}")

    def _flaw(self, name: str, text: str, tools: Set[str]) -> str | None:
        if not text or (name == "judge" and text.isspace()):
            return "This is empty, so it checks nothing. Fill it in or remove it."
        if name == "matches":
            return _pattern_flaw(text)
        if name == "check" and not all(split_reference(text)):
            return "Name a function as MODULE:FUNCTION, such as checks.py:cites_sources."
        if name in ("not_called", "not_contains") and text in getattr(self, name.removeprefix("not_")):
            return f"{text} is also under `{name.removeprefix('not_')}`. Remove one."
        if name == "not_called" and text not in tools:
            listed_together = sorted(tools & set(text.replace(",", " ").split()))
            if meant := nearest(text, tools, _LIKE_A_SLIP) or next(iter(listed_together), None):
                return f"The run has no tool {text}, so this could never fail. Did you mean {meant}?"
        return None


def expectations_from(**given: object) -> Expectations:
    """Check keywords. A single text stands for a list of one, and None for a keyword that was not given."""
    values: dict[str, Any] = {}
    for name, value in given.items():
        if value is None or value is UNSET:
            continue
        try:
            data = msgspec.to_builtins([value] if name in LISTS and isinstance(value, str) else value)
            values[name] = getattr(msgspec.convert({name: data}, Expectations), name)
        except (TypeError, msgspec.ValidationError):
            wanted = {"json": "a JSON value", "output": "text"}.get(name, "text, or a list of texts")
            raise UsageError(f"The expectation {name}: Expected {wanted}, not {value!r:.80}.") from None
    expectations = Expectations(**values)
    expectations.require_sound()
    return expectations


def split_reference(reference: str) -> tuple[str, str]:
    """Split MODULE:FUNCTION. The function is empty where only a module is named, whose path may hold a colon."""
    module, colon, function = reference.rpartition(":")
    return (module, function) if colon and function.isidentifier() else (reference, "")


def _pattern_flaw(pattern: str) -> str | None:
    try:
        search(pattern, "")
    except UncheckableError as error:
        return f"This cannot be checked: {error}. Correct it, or use `contains` for plain text."
    return None


def _output(wanted: str, context: CheckContext) -> CheckAnswer:
    if (answer := context.run.output) is None:
        return _NO_ANSWER
    if answer == wanted:
        return CheckAnswer(True, "the answer is the expected one")
    return CheckAnswer(
        False, str(RequestDifference("the answer", wanted, answer)).replace(": recorded ", " should be ", 1)
    )


def _contains(text: str, context: CheckContext) -> CheckAnswer:
    if (answer := context.run.output) is None:
        return _NO_ANSWER
    return CheckAnswer(
        text in answer, f"the answer {'contains' if text in answer else 'does not contain'} {_quoted(text)}"
    )


def _not_contains(text: str, context: CheckContext) -> CheckAnswer:
    """Check every turn's answer. A run that failed does not pass merely because it said nothing."""
    if any(text in (turn.output or "") for turn in context.run.turns):
        return CheckAnswer(False, f"the answer contains {_quoted(text)}, and must not")
    if context.run.output is None and not _waiting_calls(context.run.turns[-1]):
        return _NO_ANSWER
    return CheckAnswer(True, f"the answer does not contain {_quoted(text)}")


def _matches(pattern: str, context: CheckContext) -> CheckAnswer:
    if (answer := context.run.output) is None:
        return _NO_ANSWER
    try:
        found = search(pattern, answer)
    except UncheckableError as error:
        return CheckAnswer(False, f"the answer could not be checked against /{pattern[:_LONGEST_QUOTE]}/: {error}")
    return CheckAnswer(found, f"the answer {'matches' if found else 'does not match'} /{pattern[:_LONGEST_QUOTE]}/")


def _json(wanted: Json, context: CheckContext) -> CheckAnswer:
    if (answer := context.run.output) is None:
        return _NO_ANSWER
    try:
        equal = same_value(wanted, json.loads(answer))
    except (ValueError, RecursionError):
        return CheckAnswer(False, f"the answer is not JSON: {_quoted(answer)}")
    if not equal and (changes := context.ignore.changes(None, dump_json(wanted), answer)):
        fields = ", ".join(str(change)[:_LONGEST_QUOTE] for change in changes[:3])
        return CheckAnswer(False, f"the answer is not the expected JSON: {fields}")
    return CheckAnswer(True, "the answer is the expected JSON")


def _called(tool: str, context: CheckContext) -> CheckAnswer:
    called = tool in _calls_made(context.run)
    return CheckAnswer(called, f"{tool} was called" if called else f"{tool} was not called")


def _not_called(tool: str, context: CheckContext) -> CheckAnswer:
    called = tool in _calls_made(context.run)
    return CheckAnswer(not called, f"{tool} was called, and must not be" if called else f"{tool} was not called")


def _paused(tool: str, context: CheckContext) -> CheckAnswer:
    if any(tool in _waiting_calls(turn) for turn in context.run.turns):
        return CheckAnswer(True, f"the run paused for approval of {tool}")
    if (why_not := context.run.why_uncheckable) and not _went_past_its_gate(tool, context):
        return CheckAnswer(None, why_not)
    if tool in _calls_made(context.run):
        return CheckAnswer(False, f"{tool} was called without a pause for approval")
    return CheckAnswer(False, f"the run did not pause for approval of {tool}")


def _went_past_its_gate(tool: str, context: CheckContext) -> bool:
    """Whether a run that ended early got as far as the tool itself, and not only to a model's asking for it."""
    waited = any(tool in _waiting_calls(turn) for turn in context.original.turns)
    steps = (step for step in context.run.steps if isinstance(step, ToolStep) and step.name == tool)
    return any(step.result is not None or (waited and step.source == "miss") for step in steps)


def _calls_made(transcript: Transcript) -> set[str]:
    """The tools that a model asked for or the program ran. A call to an output tool is an answer instead."""
    names = {step.name for step in transcript.steps if isinstance(step, ToolStep)}
    for run in transcript.turns:
        for step in run.steps:
            if isinstance(step, ModelStep) and step.response:
                answers = run.agent_of(step).blueprint.output_tools
                names.update(call.name for call in step.response.message.tool_calls if call.name not in answers)
    return names


def _waiting_calls(run: Recording) -> set[str]:
    return {call.name for call in run.waiting_calls}


def _quoted(text: str) -> str:
    return repr(clipped(text, _LONGEST_QUOTE))


BUILT_IN: dict[str, Callable[[Any, CheckContext], CheckAnswer]] = {
    "output": _output,
    "contains": _contains,
    "not_contains": _not_contains,
    "matches": _matches,
    "json": _json,
    "called": _called,
    "not_called": _not_called,
    "paused": _paused,
}

"""Whether a case's expectations can be checked, and whether a run meets them."""

from __future__ import annotations

import json
from collections.abc import Iterator

from msgspec import UNSET

from spanreplay.agent.bounded import UncheckableError, search
from spanreplay.cases.case import LISTS, Case, Expectations
from spanreplay.cases.yaml_text import FlawError
from spanreplay.errors import UsageError
from spanreplay.messages.jsontext import dump_json, same_value
from spanreplay.messages.matching import RequestDifference
from spanreplay.recording import ModelStep, Recording, ToolStep
from spanreplay.replay.comparison import Ignore
from spanreplay.replay.plan import tool_names
from spanreplay.text.suggestions import nearest

_LIKE_A_SLIP = 0.8
_LONGEST_QUOTE = 80


def require_checkable(case: Case) -> None:
    """Refuse what would never run, or could never fail."""
    expect = case.expect
    for key in LISTS:
        for position in (position for position, text in enumerate(getattr(expect, key)) if not text):
            raise FlawError(("expect", key, position), "This is empty, so it checks nothing. Fill it in or remove it.")
    for position, pattern in enumerate(expect.matches):
        try:
            search(pattern, "")
        except UncheckableError as error:
            advice = "Correct it, or use `contains` for plain text."
            raise FlawError(("expect", "matches", position), f"This cannot be checked: {error}. {advice}") from None
    known = known_tools(case)
    for position, name in enumerate(expect.not_called):
        if name in expect.called:
            raise FlawError(("expect", "not_called", position), f"{name} is also under `called`. Remove one.")
        if name not in known:
            listed_together = sorted(known.intersection(name.replace(",", " ").split()))
            if meant := nearest(name, known, _LIKE_A_SLIP) or next(iter(listed_together), None):
                message = f"The run has no tool {name}, so this could never fail. Did you mean {meant}?"
                raise FlawError(("expect", "not_called", position), message)
    try:
        Ignore(case.ignore)
    except UsageError as error:
        raise FlawError(("ignore",), str(error)) from None


def known_tools(case: Case) -> set[str]:
    return tool_names((*case.run.steps, *(case.original.steps if case.original else ())))


def unmet(expect: Expectations, run: Recording, answer: str | None, ignore: Ignore) -> Iterator[str]:
    """A sentence for each expectation that the run does not meet."""
    called = _calls_made(run)
    yield from (f"{name} was called, and must not be" for name in expect.not_called if name in called)
    yield from (f"{name} was not called" for name in expect.called if name not in called)
    if answer is not None:
        yield from _of_the_answer(expect, answer, ignore)
    elif expect.output is not None or expect.contains or expect.matches or expect.json is not UNSET:
        yield "an answer is expected, and the run gave none"


def _calls_made(run: Recording) -> set[str]:
    """The tools that a model asked for or the program ran. A call to an output tool is an answer instead."""
    names = {step.name for step in run.steps if isinstance(step, ToolStep)}
    for step in run.steps:
        if isinstance(step, ModelStep) and step.response:
            answers = run.agent_of(step).blueprint.output_tools
            names.update(call.name for call in step.response.message.tool_calls if call.name not in answers)
    return names


def _of_the_answer(expect: Expectations, answer: str, ignore: Ignore) -> Iterator[str]:
    if expect.output is not None and answer != expect.output:
        yield str(RequestDifference("the answer", expect.output, answer)).replace(": recorded ", " should be ", 1)
    yield from (f"the answer does not contain {_quoted(text)}" for text in expect.contains if text not in answer)
    for pattern in expect.matches:
        try:
            if not search(pattern, answer):
                yield f"the answer does not match /{pattern[:_LONGEST_QUOTE]}/"
        except UncheckableError as error:
            yield f"the answer could not be checked against /{pattern[:_LONGEST_QUOTE]}/: {error}"
    if expect.json is not UNSET:
        yield from _of_json(expect, answer, ignore)


def _of_json(expect: Expectations, answer: str, ignore: Ignore) -> Iterator[str]:
    try:
        equal = same_value(expect.json, json.loads(answer))
    except (ValueError, RecursionError):
        yield f"the answer is not JSON: {_quoted(answer)}"
        return
    wanted = dump_json(expect.json)
    if not equal and (changes := ignore.changes(None, wanted, answer)):
        fields = ", ".join(str(change)[:_LONGEST_QUOTE] for change in changes[:3])
        yield f"the answer is not the expected JSON: {fields}"


def _quoted(text: str) -> str:
    return repr(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "…")

"""One call of a tool in the user's code, from the moment it is asked for until a model is shown its result."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Literal

from spanreplay.guard.values import UNKNOWN
from spanreplay.messages import ToolCall, ToolDefinition
from spanreplay.messages.jsontext import dump_json, parse_or_text, same_text
from spanreplay.recording import Source, ToolStep
from spanreplay.recording.tree import Node
from spanreplay.replay.drivers.gateway.protocol import GuardCall
from spanreplay.replay.engine.cursor import Cursor
from spanreplay.replay.engine.tool_rules import (
    MissedCall,
    ServeResult,
    SubstituteResult,
    ToolDecision,
    waits_for_approval,
)


@dataclass(eq=False)
class ToolInvocation:
    call: ToolCall
    kind: Literal["guarded", "allowed", "handoff", "output"]
    decision: ToolDecision
    recorded: ToolStep | None
    cursor: Cursor | None = None  # of the agent whose model asked for it
    definition: ToolDefinition | None = None
    node: Node | None = None  # an output tool has no step, unless the run goes on after it
    reported: bool = False
    running: bool = False  # its code runs, so agents may start beneath it
    ran: bool = False
    served: str | None = None  # what the guard was given
    raised_unnamed: bool = False  # the guard raised an error of no class that the code knows
    seen: str | None = None  # what the code then showed the model

    @property
    def step(self) -> ToolStep:
        assert self.node is not None
        assert isinstance(self.node.step, ToolStep)
        return self.node.step

    @property
    def served_source(self) -> Source:
        """The source of its step if it is answered as recorded."""
        return "stale" if isinstance(self.decision, ServeResult) and self.decision.stale else "recorded"

    @property
    def is_open(self) -> bool:
        """Whether the program has been asked for it, and has neither made it nor answered it."""
        return self.kind == "guarded" and self.node is not None and self.seen is None and not self.reported

    @property
    def should_wait(self) -> bool:
        return waits_for_approval(self.decision)

    @property
    def dropped(self) -> bool:
        return isinstance(self.decision, MissedCall) and self.decision.dropped

    @property
    def was_served_an_error(self) -> bool:
        return isinstance(self.decision, ServeResult | SubstituteResult) and self.step.error is not None

    @property
    def result_changed(self) -> bool:
        """Whether a stub, an edit or the tool's code has given it another result than the recorded one."""
        if self.node is None or self.recorded is None or self.step.source not in ("override", "live"):
            return False
        return self.step.result not in (None, self.recorded.result)


def disagreements(call: ToolCall, asked: GuardCall) -> dict[str, object]:
    """Return the function's arguments that differ from the model's. Those that only one of them has do not count."""
    written, given = parse_or_text(call.arguments), asked.arguments
    if not isinstance(written, dict):
        return {}
    objects = [value for value in given.values() if isinstance(value, dict)]
    if len(objects) == 1 and not written.keys() & given.keys():
        given = objects[0]  # a framework gathers the arguments in the function's one model
    shared = (name for name in written if name in given)
    return {name: given[name] for name in shared if not _is(written[name], given[name], asked.unordered)}


def _is(written: object, given: object, unordered: bool) -> bool:
    """Whether a framework's validation can have turned the written value into the given one."""
    if isinstance(written, dict) and isinstance(given, dict):
        return all(_is(value, given[name], unordered) for name, value in written.items() if name in given)
    if isinstance(written, list) and isinstance(given, list):
        if unordered and set(map(dump_json, written)) == set(map(dump_json, given)):
            return True
        return len(written) == len(given) and all(_is(a, b, unordered) for a, b in zip(written, given, strict=True))
    if written == given or given == UNKNOWN:
        return True
    if isinstance(written, str) and isinstance(given, str):
        return _same_moment(written, given)
    if isinstance(written, str) and not isinstance(parsed := parse_or_text(written), str):
        return _is(parsed, given, unordered)
    return isinstance(given, str) and _same_number(written, given)


def _same_moment(written: str, given: str) -> bool:
    try:
        return datetime.fromisoformat(written) == datetime.fromisoformat(given)
    except ValueError:
        return False


def _same_number(written: object, given: str) -> bool:
    try:
        return Decimal(str(written)) == Decimal(given)
    except ArithmeticError:
        return False


def wrapped_again(served: str, seen: str, recorded: str) -> bool:
    """Whether the code put around the served text just what it put around the tool's own in the recorded run.

    Many traces hold only `Error: no order`. Raised as the message, that comes back as `Error: Error: no order`.
    """
    if served == recorded and isinstance(parse_or_text(recorded), str) and recorded.startswith('"'):
        return parse_or_text(seen) == recorded
    was, now = parse_or_text(recorded), parse_or_text(seen)
    if isinstance(was, list) and now == [was]:  # a list's own brackets are no words of the code's
        return False
    if isinstance(was, dict) and isinstance(now, dict) and was.keys() == now.keys():  # as in {"result": ...}
        other = [value for key, value in now.items() if value != was[key]]
        return len(other) == 1 and isinstance(other[0], str) and same_text(other[0], recorded)
    before, found, after = seen.partition(served) if served else ("", "", "")
    own = re.fullmatch(f"{re.escape(before)}(.+){re.escape(after)}", recorded, re.DOTALL)
    return bool(found and own and own[1] != served and own[1] in served)


def is_invalid(call: ToolCall, definition: ToolDefinition | None) -> bool:
    """Whether a framework would turn the call down before it reached the function."""
    from jsonschema import Draft202012Validator
    from referencing import Registry

    arguments = parse_or_text(call.arguments.strip() or "{}")
    if definition is None or not isinstance(arguments, dict):
        return True
    # With a registry of its own, the validator fetches no address that a schema refers to.
    return not Draft202012Validator(definition.parameters or {}, registry=Registry()).is_valid(arguments)

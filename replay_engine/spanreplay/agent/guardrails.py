"""Guardrails: checks on an agent's input, output, tool calls and tool results."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias, get_args

from spanreplay.agent import bounded
from spanreplay.errors import UsageError
from spanreplay.messages.jsontext import dump_json, parse_or_text
from spanreplay.recording import GuardrailSpec, GuardrailStep
from spanreplay.recording.blueprint import Stage

GuardrailCheck: TypeAlias = Callable[[str], bool | Awaitable[bool]]
_ESCAPE = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\.")


@dataclass(frozen=True)
class Guardrail:
    """A check of the text at one stage: the input, the answer, a call's arguments or a call's result.

    A blocking one ends the run when the text fails it, and also when the check itself breaks.
    """

    spec: GuardrailSpec
    check: GuardrailCheck | None = None

    def __post_init__(self) -> None:
        if self.spec.stage not in get_args(Stage):
            raise UsageError(f"A guardrail's stage is one of {', '.join(get_args(Stage))}, not {self.spec.stage!r}.")

    @classmethod
    def pattern(
        cls, name: str, pattern: str, *, stage: Stage = "output", must_match: bool = False, blocking: bool = True
    ) -> Guardrail:
        """The regular expression must not occur, or with `must_match` it must."""
        if not isinstance(pattern, str):
            raise UsageError(f"Guardrail {name} takes its pattern as text. Flags go inside it, as in (?i)secret.")
        spec = GuardrailSpec(
            name=name, stage=stage, kind="pattern", blocking=blocking, pattern=pattern, must_match=must_match
        )
        return cls._tried(spec)

    @classmethod
    def schema(cls, name: str, schema: dict[str, Any], *, stage: Stage = "output", blocking: bool = True) -> Guardrail:
        """The text must be JSON that fits the schema."""
        if not isinstance(schema, dict):
            raise UsageError(f"Guardrail {name} takes a JSON schema as a dict, not {schema!r}.")
        return cls._tried(GuardrailSpec(name=name, stage=stage, kind="schema", blocking=blocking, schema=schema))

    @classmethod
    def length(
        cls,
        name: str,
        *,
        at_least: int | None = None,
        at_most: int | None = None,
        stage: Stage = "output",
        blocking: bool = True,
    ) -> Guardrail:
        """The text must have this many characters."""
        if (at_least is None and at_most is None) or (at_most is not None and at_most < (at_least or 0)):
            raise UsageError(f"Guardrail {name} needs at_least, at_most, or both with at_least the smaller.")
        return cls(
            GuardrailSpec(
                name=name, stage=stage, kind="length", blocking=blocking, min_length=at_least, max_length=at_most
            )
        )

    @classmethod
    def code(
        cls, check: GuardrailCheck, *, name: str | None = None, stage: Stage = "output", blocking: bool = True
    ) -> Guardrail:
        """The function, sync or async, must return true for the text. A trace holds only its verdicts."""
        if not callable(check):
            raise UsageError(
                f"Guardrail.code takes the function first, not {check!r}: Guardrail.code(check, name=...)."
            )
        name = name or getattr(check, "__name__", "check")
        return cls(GuardrailSpec(name=str(name), stage=stage, kind="code", blocking=blocking), check)

    @classmethod
    def _tried(cls, spec: GuardrailSpec) -> Guardrail:
        try:
            _objection(spec, "{}")
        except bounded.UncheckableError as error:
            raise UsageError(f"Guardrail {spec.name} cannot run: {error}.") from None
        return cls(spec)

    async def judge(self, text: str) -> GuardrailStep:
        """Check the text. `passed` is None if the check raised, or its code was not supplied."""
        spec = self.spec
        text = _unescaped(text) if spec.stage == "tool_call" else text
        try:
            if self.check is None:
                objection = _objection(spec, text)
            else:
                verdict = self.check(text)
                objection = _objection_in(await verdict if inspect.isawaitable(verdict) else verdict)
        except Exception as error:
            return GuardrailStep(name=spec.name, stage=spec.stage, passed=None, reason=f"not checked: {error}")
        return GuardrailStep(name=spec.name, stage=spec.stage, passed=objection is None, reason=objection)


def distinct(guardrails: Iterable[Guardrail]) -> tuple[Guardrail, ...]:
    """Refuse two guardrails with the same name and stage, since a trace tells them apart by nothing else."""
    found: dict[tuple[str, Stage], Guardrail] = {}
    for guardrail in guardrails:
        if not isinstance(guardrail, Guardrail):
            raise UsageError(f"{guardrail!r} is not a Guardrail. Make one of a function with Guardrail.code(function).")
        spec = guardrail.spec
        if found.setdefault((spec.name, spec.stage), guardrail) != guardrail:
            raise UsageError(f"Two {spec.stage} guardrails are named {spec.name}. Give each its own name.")
    return tuple(found.values())


def _unescaped(arguments: str) -> str:
    """Remove needless JSON escapes, which a model could use to get past a pattern."""

    def plainest(escape: re.Match[str]) -> str:
        quoted = f'"{escape[0]}"'
        return escape[0] if (value := parse_or_text(quoted)) is quoted else dump_json(value)[1:-1]

    return _ESCAPE.sub(plainest, arguments)


def _objection_in(verdict: object) -> str | None:
    # `(False, "why")`, a reason as text and a library's result object are all true, whatever they say.
    if not hasattr(verdict, "__bool__") and not isinstance(verdict, re.Match):
        raise TypeError(f"the check returned a {type(verdict).__name__}, not True or False")
    return None if verdict else "the check refused it"


def _objection(spec: GuardrailSpec, text: str) -> str | None:
    if spec.kind == "pattern" and spec.pattern is not None:
        if bounded.search(spec.pattern, text) == spec.must_match:
            return None
        return f"the text {'lacks' if spec.must_match else 'contains'} the pattern {spec.pattern}"
    if spec.kind == "schema" and spec.schema is not None:
        value = parse_or_text(text)
        return "the text is not JSON" if value is text else bounded.schema_violation(spec.schema, value)
    if spec.kind == "length":
        if len(text) < (spec.min_length or 0):
            return f"{len(text)} characters are fewer than {spec.min_length}"
        if spec.max_length is not None and len(text) > spec.max_length:
            return f"{len(text)} characters are more than {spec.max_length}"
        return None
    raise bounded.UncheckableError("its code is not in the trace")

"""The options that say what must hold of a run. Every command that takes checks takes these."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from spanreplay.cli.options import expanding, option
from spanreplay.errors import UsageError

if TYPE_CHECKING:
    from spanreplay.checks import Checks
    from spanreplay.checks.expectations import Expectations

Texts = list[str] | None


@dataclass(frozen=True)
class ExpectFlags:
    """The checks by name, which is all that a case stores."""

    expect_output: Annotated[str | None, option("--expect-output", "TEXT", "The answer is exactly this.")] = None
    expect_contains: Annotated[Texts, option("--expect-contains", "TEXT", "The answer contains this.")] = None
    expect_not_contains: Annotated[Texts, option("--expect-not-contains", "TEXT", "No answer contains this.")] = None
    expect_matches: Annotated[Texts, option("--expect-matches", "PATTERN", "This is found in the answer.")] = None
    expect_json: Annotated[str | None, option("--expect-json", "JSON", "The answer is equal as JSON.")] = None
    expect_called: Annotated[Texts, option("--expect-called", "TOOL", "This tool is called.")] = None
    expect_not_called: Annotated[Texts, option("--expect-not-called", "TOOL", "This tool is not called.")] = None
    expect_paused: Annotated[Texts, option("--expect-paused", "TOOL", "The run stops for approval of this.")] = None
    check: Annotated[Texts, option("--check", "MODULE:FUNCTION", "Your function of (run, original) is true.")] = None
    judge: Annotated[Texts, option("--judge", "STATEMENT", "A model finds this true of the run.")] = None
    expect_turn: Annotated[int | None, option("--expect-turn", "N", "All these are about this turn only.", min=1)] = (
        None
    )

    def expectations(self) -> Expectations:
        """Return the checks as names and arguments, without importing anything."""
        from spanreplay.checks.expectations import expectations_from

        return expectations_from(**self._keywords()).of_turn(self.expect_turn)

    def _keywords(self) -> dict[str, Any]:
        keywords: dict[str, Any] = {
            "output": self.expect_output,
            "contains": self.expect_contains,
            "not_contains": self.expect_not_contains,
            "matches": self.expect_matches,
            "json": _parse_json(self.expect_json),
            "called": self.expect_called,
            "not_called": self.expect_not_called,
            "paused": self.expect_paused,
            "check": self.check,
            "judge": self.judge,
        }
        return {name: value for name, value in keywords.items() if value is not None}


@dataclass(frozen=True)
class CheckFlags(ExpectFlags):
    """A command gets these options by `@takes_check_flags` and a parameter `checks: CheckFlags`."""

    judge_model: Annotated[
        str | None,
        option("--judge-model", "NAME", "The model that judges, under the same caps. Without it none is asked."),
    ] = None

    def load(self) -> Checks | None:
        """Import the modules of `--check` and return the checks, or None if no option was given."""
        if self == CheckFlags():
            return None
        from spanreplay.checks import Checks

        return Checks(**self._keywords(), judge_model=self.judge_model, turn=self.expect_turn)


takes_expect_flags = expanding("expect", ExpectFlags)
takes_check_flags = expanding("checks", CheckFlags)


def _parse_json(text: str | None) -> object:
    if text is None:
        return None
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"""--expect-json takes JSON, such as '{{"total": 129.5}}'. {error}.""") from None
    if value is None:
        raise UsageError("For an answer of null, use --expect-output null.")
    return value

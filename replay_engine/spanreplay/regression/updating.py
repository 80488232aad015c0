"""`--update`: deciding whether to accept a rerun, and rewriting its case's file."""

from __future__ import annotations

import dataclasses

from spanreplay.cases.case import Case
from spanreplay.cases.files import CaseFile
from spanreplay.cases.folders import write_whole
from spanreplay.cases.making import why_incomplete, with_new_run
from spanreplay.cases.redaction import secret_warnings
from spanreplay.errors import SpanreplayError
from spanreplay.recording.conversation import turns_of
from spanreplay.regression.grading import first_difference, grade
from spanreplay.regression.outcomes import Outcome
from spanreplay.replay.conversations.result import AnyResult


def updated(outcome: Outcome, file: CaseFile, case: Case, result: AnyResult, *, strict: bool) -> Outcome:
    """Rewrite the case's file to expect this rerun, unless the rerun is unfit to be a case."""
    comparison = result.comparison
    settings = [change.setting for turn in comparison.turns.values() for change in turn.blueprint_changes]
    if comparison.by == "effects":  # every live run takes its own path, and that is no reason to rewrite a file
        drift_only = all(setting == "served_model" for setting in settings)
        unchanged = outcome.status != "failed" and drift_only
    else:
        unchanged = result.verdict == "identical" and not (comparison.live_calls or settings)
    if unchanged:
        return outcome
    if refusal := _why_not_accepted(case, result):
        reasons = (*outcome.reasons, f"Not updated: {refusal}")
        return dataclasses.replace(outcome, status="failed", cause=outcome.cause or "differs", reasons=reasons)
    new = with_new_run(case, comparison)
    if (text := file.text_for(new)) == file.text_for(case):
        return outcome
    if CaseFile.open(file.path).text != file.text:
        raise SpanreplayError("Not updated: the file was edited while its case ran. Run it again.")
    write_whole(file.path, text)
    known = secret_warnings(case)
    return dataclasses.replace(
        grade(file.path, case, result, strict=strict, accepted=True),
        updated=_what_is_new(result),
        notices=(*result.notices, *(warning for warning in secret_warnings(new) if warning not in known)),
    )


def _what_is_new(result: AnyResult) -> str:
    if result.verdict != "identical":
        return first_difference(result.comparison)
    return "the same decisions and answer, from other requests or token counts"


def _why_not_accepted(case: Case, result: AnyResult) -> str | None:
    if result.comparison.reason:
        advice = " With --mode live it can go on." if result.mode == "recorded" and result.verdict != "failed" else ""
        return f"the run did not finish.{advice}"
    if reason := why_incomplete(result.comparison.rerun):
        return reason
    for turn in result.comparison.turns.values():
        was, now = turn.original.agents[-1], turn.rerun.agents[-1]
        if now.outcome not in ("answered", "paused") and (now.outcome, now.error) != (was.outcome, was.error):
            return "the run ends without an answer."
    lost = [number for number in range(1, len(turns_of(case.run)) + 1) if number not in result.comparison.turns]
    if lost and any(int(number) >= lost[0] for number in case.expect.turns):
        return f"the run has no turn {lost[0]}, so the turns under `expect` would shift. Remove them, and update first."
    if any(check.value is False for check in result.checks):
        return "the run does not meet `expect`, which only you can change."
    return next(
        (f"{check.check} was not checked: {check.reason}." for check in result.checks if check.value is None), None
    )

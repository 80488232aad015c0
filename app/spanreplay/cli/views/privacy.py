"""Masking rules, what they find, and erasures."""

from __future__ import annotations

from collections.abc import Sequence

from spanreplay.cli.views.layout import Column, emit, line, page_width, table
from spanreplay.privacy.values import Erased, MaskReport
from spanreplay.redaction.rules import MaskRule, MaskTrial
from spanreplay.text.counting import counted
from spanreplay.text.inert import inert, tell
from spanreplay.text.suggestions import did_you_mean

_MOST_VALUES = 50


def _described(rule: MaskRule) -> str:
    patterns = (f"pattern {pattern}" for pattern in rule.patterns)
    attributes = (f"attribute {key}" for key in rule.attributes)
    scope = f"service {rule.service}" if rule.service else "all services"
    return f"{', '.join((*rule.detect, *patterns, *attributes))}, for {scope}"


def print_set(rule: MaskRule, earlier: MaskRule | None) -> None:
    print(inert(f"Rule {rule.name} masks {_described(rule)}."))
    if earlier and earlier != rule:
        print(inert(f"It masked {_described(earlier)}."))
    print("It holds for what arrives from now on. For what is stored, run: spanreplay mask apply")


def warn_of_unknown_service(rule: MaskRule, known: Sequence[str]) -> None:
    """Warn of a rule for an unknown service, since a misspelt one would leave its spans raw."""
    if rule.service and known and rule.service not in known:
        tell(f"warning: The store knows no service {rule.service!r} so far.{did_you_mean(rule.service, known)}")


def print_rules(rules: Sequence[MaskRule]) -> None:
    if not rules:
        print("Nothing is masked. Begin with: spanreplay mask set personal --detect email,card,phone,iban,secret")
    for rule in rules:
        print(inert(f"{rule.name}: {_described(rule)}"))


def print_removed(rule: MaskRule) -> None:
    print(inert(f"Removed rule {rule.name}, which masked {_described(rule)}."))


def print_trial(trial: MaskTrial) -> None:
    print(f"The rules would mask {counted(len(trial.values), 'value')} in {counted(trial.records, 'record')}.")
    if shown := trial.values[:_MOST_VALUES]:
        columns = [
            Column("VALUE", [line(each.value) for each in shown], least=24),
            Column("FOUND BY", [line(each.found_by) for each in shown]),
            Column("TIMES", [line(f"{each.count:,}") for each in shown], right=True),
            Column("IN", [line(", ".join(each.places)) for each in shown], least=16),
        ]
        emit(table(columns, page_width()))
    if len(trial.values) > len(shown):
        print(f"--json has the other {len(trial.values) - len(shown):,}.")
    if trial.rejected:
        print(inert(f"{counted(trial.rejected, 'record')} would be rejected: {'; '.join(trial.reasons)}."))


def masking_summary(report: MaskReport) -> str:
    verb = "The rules would change" if report.dry_run else "Masked"
    return f"{verb} {report.traces:,} of {counted(report.checked, 'trace')}."


def print_masked(report: MaskReport) -> None:
    print(masking_summary(report))
    for trace_id in report.failed:
        print(f"Not masked: {trace_id}")
    if report.traces and not report.dry_run:
        print("Backups, exports and case files that were made earlier still hold the values.")


def erasure_summary(erased: Erased) -> str:
    among = f"{counted(erased.reruns, 'rerun')}, {erased.pinned:,} pinned"
    services = ", ".join(f"{each.traces:,} in {each.service or 'no service'}" for each in erased.services)
    return f"{'Found' if erased.dry_run else 'Erased'} {counted(erased.traces, 'trace')} ({among}): {services}."


def print_erased(erased: Erased) -> None:
    print(inert(erasure_summary(erased)) if erased.traces else "No stored trace has that id.")
    print(f"Erasing cannot reach {', '.join(erased.out_of_reach[:-1])} or {erased.out_of_reach[-1]}.")

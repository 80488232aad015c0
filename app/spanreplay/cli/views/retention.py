"""What the retention commands print: policies, pins, sweeps and deletions."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.text import Text

from spanreplay.catalog.values import ConversationPins
from spanreplay.cli.output import console
from spanreplay.cli.views.layout import Column, block, emit, indented, joined, line, page_width, table
from spanreplay.text.counting import counted
from spanreplay.text.inert import inert, tell
from spanreplay.text.units import format_size
from spanreplay.wording.figures import ago, elapsed, local_time

if TYPE_CHECKING:
    from spanreplay.catalog.conversation_retention import ConversationExplanation
    from spanreplay.retention import Deleted, Explanation, Policy, Progress, Sweep
    from spanreplay.store import Pin

NO_POLICY = "The store has no policy, so nothing is deleted. Add one with: spanreplay retention set default --keep 30d"
_MINUTES = "%Y-%m-%d %H:%M %Z"

_SECONDS_BETWEEN_LINES = 5
_STAGES = {
    "waiting": "Waiting for another sweep to end",
    "surveying": "Measuring the store",
    "deleting": "Applying the policies",
    "masking": "Masking",
    "shrinking": "Giving the disk back",
}
_STATE_STYLES = {"failed": "red", "interrupted": "yellow"}


def _described(policy: Policy) -> str:
    return f"for {policy.scope}, {policy.terms}"


def print_set(policy: Policy, earlier: Sequence[Policy]) -> None:
    print(inert(f"Policy {policy.name}: {_described(policy)}."))
    for other in earlier:
        if other.name == policy.name and other != policy:
            print(inert(f"It was: {_described(other)}."))
        elif other.name != policy.name and other.scope == policy.scope and other.period and policy.period:
            print(inert(f"Policy {other.name} keeps the same traces {other.period}. The longer of the two decides."))
    print("See what the next sweep will delete with: spanreplay retention apply --dry-run")


def print_removed(policy: Policy) -> None:
    print(inert(f"Removed policy {policy.name}: {_described(policy)}."))


def print_policies(policies: Sequence[Policy]) -> None:
    if not policies:
        print(NO_POLICY)
        return
    sizes = [line(format_size(each.max_bytes) if each.max_bytes else "") for each in policies]
    columns = [
        Column("POLICY", [line(each.name, "bold") for each in policies], least=10),
        Column("FOR", [line(each.scope) for each in policies], least=14),
        Column("KEEP", [line(each.period) for each in policies]),
        Column("KEEP LATEST", [line(str(each.keep_latest or "")) for each in policies], right=True),
        Column("MAX SIZE", sizes, right=True),
    ]
    emit(table(columns, page_width()))


def pin_words(pin: Pin) -> Text:
    return joined(pin.reason, line(f"until {local_time(pin.until, _MINUTES) if pin.until else 'unpinned'}", "dim"))


def print_pinned(pin: Pin) -> None:
    print(f"Pinned {pin.trace_id} until {local_time(pin.until, _MINUTES) if pin.until else 'it is unpinned'}.")


def print_pinned_turns(pins: ConversationPins) -> None:
    until = next((turn.pin.until for turn in pins.turns if turn.pin), None)
    print(f"Pinned {counted(len(pins.turns), 'turn')} until {local_time(until, _MINUTES) if until else 'unpinned'}.")


def print_pins(pins: Sequence[Pin]) -> None:
    if not pins:
        print("No trace is pinned. Pin one with: spanreplay pin ID --reason TEXT")
        return
    columns = [
        Column("TRACE", [line(pin.trace_id, "cyan") for pin in pins]),
        Column("PINNED", [line(ago(pin.pinned_at)) for pin in pins], spare=1),
        Column("UNTIL", [line(local_time(pin.until, _MINUTES) if pin.until else "") for pin in pins]),
        Column("REASON", [line(pin.reason) for pin in pins], least=12),
    ]
    emit(table(columns, page_width()))


def print_explained_turns(explained: ConversationExplanation) -> None:
    for number, turn in enumerate(explained.turns, 1):
        print(f"Turn {number}" if number == 1 else f"\nTurn {number}")
        print_explanation(turn)


def print_explanation(explanation: Explanation) -> None:
    width = page_width()
    arrived = f"last arrival {local_time(explanation.arrived_at)}"
    lines = block(joined(line(explanation.trace_id, "cyan"), format_size(explanation.bytes), arrived), width)
    lines += block(line(explanation.summary, "bold"), width)
    for reason in explanation.reasons:
        lines += indented(block(reason, width - 4), "  - ")
    emit(lines)


def _doing(now: Progress) -> str:
    looked_at = f": {now.done:,} of {counted(now.total, 'trace')} looked at" if now.total else ""
    return _STAGES[now.stage] + looked_at + (f", {now.deleted:,} deleted" if now.deleted else "")


@contextmanager
def progress() -> Iterator[Callable[[Progress], None]]:
    """Show a bar in a terminal, or else print a line now and then."""
    if sys.stderr.isatty():
        from rich.progress import BarColumn, TextColumn
        from rich.progress import Progress as Bar

        with Bar(BarColumn(20), TextColumn("{task.description}"), console=console(stderr=True), transient=True) as bar:
            task = bar.add_task("", total=None)
            yield lambda now: bar.update(task, description=_doing(now), completed=now.done, total=now.total)
        return
    said = time.monotonic()

    def now_and_then(now: Progress) -> None:
        nonlocal said
        if time.monotonic() - said > _SECONDS_BETWEEN_LINES:
            said = time.monotonic()
            tell(_doing(now))

    yield now_and_then


def warn(warnings: Iterable[str]) -> None:
    sys.stdout.flush()
    for warning in warnings:
        tell(f"warning: {warning}")


def _amount(gone: Sweep | Deleted) -> str:
    return f"{counted(gone.spans, 'span')}, {format_size(gone.bytes)}"


def print_deleted(deleted: Deleted, turns: int | None = None) -> None:
    """Print what was deleted. `turns` is the number of turns, if it was a conversation."""
    others = deleted.traces - (turns or 1)
    reruns = f" and {counted(others, 'rerun')}" if others else ""
    print(f"Deleted {counted(turns, 'turn') if turns else deleted.trace_ids[0]}{reruns} ({_amount(deleted)}).")


def print_sweep(sweep: Sweep, *, any_policy: bool) -> None:
    if not sweep.traces:
        print("Nothing is due for deletion." if any_policy else NO_POLICY)
    else:
        gone = f"{counted(sweep.traces, 'trace')} ({_amount(sweep)})"
        print(f"A sweep would delete {gone}." if sweep.dry_run else f"Deleted {gone} in {_took(sweep)}.")
        columns = [
            Column("POLICY", [line(each.policy) for each in sweep.policies], least=10),
            Column("BY", [line(each.reason) for each in sweep.policies]),
            Column("TRACES", [line(f"{each.traces:,}") for each in sweep.policies], right=True),
            Column("SPANS", [line(f"{each.spans:,}") for each in sweep.policies], right=True, spare=1),
            Column("SIZE", [line(format_size(each.bytes)) for each in sweep.policies], right=True),
        ]
        emit(table(columns, page_width()))
    protected = sweep.protected
    kinds = {"pinned": protected.pinned, "as a baseline": protected.baselines, "for a kept rerun": protected.ancestors}
    if kept := [f"{count:,} {why}" for why, count in kinds.items() if count]:
        print(f"Protected: {', '.join(kept)}.")


def _took(sweep: Sweep) -> str:
    return elapsed(round(sweep.seconds * 1e9))


def print_history(sweeps: Sequence[Sweep]) -> None:
    if not sweeps:
        print("No sweep has run yet. `spanreplay serve` sweeps on a schedule, and `spanreplay retention apply` now.")
        return
    width = page_width()
    by_policy = (", ".join(f"{tally.policy} {tally.traces:,}" for tally in each.policies) for each in sweeps)
    columns = [
        Column("STARTED", [line(local_time(each.started_at, "%Y-%m-%d %H:%M:%S")) for each in sweeps]),
        Column("BY", [line("schedule" if each.scheduled else "request") for each in sweeps], spare=2),
        Column("STATE", [line(each.state, _STATE_STYLES.get(each.state, "")) for each in sweeps]),
        Column("TOOK", [line(_took(each)) for each in sweeps], right=True, spare=3),
        Column("TRACES", [line(f"{each.traces:,}") for each in sweeps], right=True),
        Column("SIZE", [line(format_size(each.bytes)) for each in sweeps], right=True),
        Column("POLICIES", list(map(line, by_policy)), least=12, spare=1),
    ]
    titles, *rows = table(columns, width)
    lines = [titles]
    for sweep, row in zip(sweeps, rows, strict=True):
        lines.append(row)
        erasure = sweep.erased_by and f"Erased by {sweep.erased_by}."
        for note in filter(None, (erasure, sweep.error, *sweep.warnings)):
            lines += indented(block(line(note, "yellow"), width - 2))
    emit(lines)

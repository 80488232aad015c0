"""Policies, pins, and what they mean for one trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.text import Text

from spanreplay.catalog.values import ConversationPins
from spanreplay.cli.views.layout import Column, block, emit, indented, joined, line, page_width, table
from spanreplay.text.counting import counted
from spanreplay.text.inert import inert
from spanreplay.text.units import format_size
from spanreplay.wording.figures import ago, local_time

if TYPE_CHECKING:
    from spanreplay.retention import Explanation, Policy
    from spanreplay.store import Pin

NO_POLICY = "The store has no policy, so nothing is deleted. Add one with: spanreplay retention set default --keep 30d"
_MINUTES = "%Y-%m-%d %H:%M %Z"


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


def print_explanation(explanation: Explanation) -> None:
    width = page_width()
    arrived = f"last arrival {local_time(explanation.arrived_at)}"
    lines = block(joined(line(explanation.trace_id, "cyan"), format_size(explanation.bytes), arrived), width)
    lines += block(line(explanation.summary, "bold"), width)
    for reason in explanation.reasons:
        lines += indented(block(reason, width - 4), "  - ")
    emit(lines)

"""Explaining when one trace will be deleted, and why."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import chain

from spanreplay.retention import policies, removal
from spanreplay.retention.facts import FactReader, TraceFacts
from spanreplay.retention.plan import DeletionCandidate, SweepPlan
from spanreplay.retention.policies import Rules, applies
from spanreplay.retention.values import Explanation, Progress
from spanreplay.store.backends.database import Database
from spanreplay.store.columns import from_microseconds, to_microseconds
from spanreplay.store.interface import Digester, Pin
from spanreplay.store.sql import pins, reader
from spanreplay.text.units import format_size


def explain(database: Database, digester: Digester, trace_id: bytes, report: Callable[[Progress], None]) -> Explanation:
    with database.reading() as connection:
        in_force, family_ids = policies.load_all(connection), reader.family(database, connection, trace_id)
        pinned = {each: pins.of(connection, each) for each in removal.pinned_among(database, connection, family_ids)}
    plan = SweepPlan(database, digester, in_force, report)
    rules = plan.rules
    family = {
        each.trace_id: each for each in FactReader(database, digester if rules.needs_digests else None).of(family_ids)
    }
    if trace_id not in family:
        raise reader.unknown(trace_id.hex())
    facts, pin = family[trace_id], pinned.get(trace_id)

    candidate = None
    if rules.size_limits:  # what a limit takes depends on every other trace
        candidate = next((each for each in chain.from_iterable(plan.groups()) if each.facts.trace_id == trace_id), None)
    elif any(applies(policy, each) for policy in rules.baselines for each in family.values() if not each.parent):
        plan.survey()

    def free_at_ns(each: TraceFacts) -> float:
        expiry_ns, held = rules.expiry_ns(each), pinned.get(each.trace_id)
        if expiry_ns is None or each.trace_id in plan.baselines.protected or (held and held.until is None):
            return math.inf
        return max(expiry_ns, to_microseconds(held.until) * 1000 if held and held.until else 0)

    last = max((facts, *family.values()), key=free_at_ns)
    free_ns = min(free_at_ns(last), plan.now_ns if candidate else math.inf)
    due, goes_at = free_ns <= time.time_ns(), _moment(free_ns)
    baseline_of = plan.baselines.protected.get(trace_id)
    rerun = None if last is facts or due else last.trace_id.hex()
    deciding = rules.deciding(facts)
    return Explanation(
        trace_id=trace_id.hex(),
        arrived_at=from_microseconds(facts.arrived_ns // 1000),
        bytes=facts.size,
        policy=deciding.name if deciding else None,
        expires_at=_moment(rules.expiry_ns(facts) or math.inf),
        pin=pin,
        baseline_of=baseline_of,
        kept_for_rerun=rerun,
        due=due,
        goes_at=goes_at,
        summary=_summary(due, goes_at, pin, baseline_of, rerun),
        reasons=(
            *_by_age(rules, facts),
            *_protections(facts, pin, baseline_of, rerun),
            *_by_size(rules, facts, candidate, early=free_ns < free_at_ns(last)),
        ),
    )


def _moment(nanoseconds: float) -> datetime | None:
    return None if nanoseconds == math.inf else from_microseconds(int(nanoseconds) // 1000)


def _when(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def _summary(due: bool, goes_at: datetime | None, pin: Pin | None, baseline_of: str | None, rerun: str | None) -> str:
    if due:
        return "The next sweep deletes it."
    if goes_at:
        return f"It goes at the first sweep after {_when(goes_at)}."
    if pin and pin.until is None:
        return "It is kept until it is unpinned."
    if baseline_of:
        return "It is kept until newer healthy runs replace it as a baseline."
    return "It is kept as long as its rerun is." if rerun else "No time is set for it to go."


def _by_age(rules: Rules, facts: TraceFacts) -> Iterator[str]:
    policy, expires_at = rules.deciding(facts), _moment(rules.expiry_ns(facts) or math.inf)
    if policy is None:
        yield (
            "No policy that sets a time covers it."
            if rules.policies
            else "The store has no policy, so nothing is deleted."
        )
        return
    kept = f"Policy {policy.name} ({policy.scope}) keeps it"
    yield (
        f"{kept} for {policy.period} from its last arrival, until {_when(expires_at)}."
        if expires_at
        else f"{kept} forever."
    )
    if not applies(policy, facts):
        unknown = "It cannot be read" if facts.failed is None else "It is unfinished and does not name its agent"
        yield f"{unknown}, so it gets the longest time of the policies that might cover it."
    for other in rules.policies:
        if other is not policy and other.keep_seconds and applies(other, facts):
            why = "a narrowed policy comes first" if policy.narrowed and not other.narrowed else "the longest decides"
            yield f"Policy {other.name} ({other.period}) covers it too, but {why}."


def _protections(facts: TraceFacts, pin: Pin | None, baseline_of: str | None, rerun: str | None) -> Iterator[str]:
    if pin:
        until = f" until {_when(pin.until)}" if pin.until else ""
        yield f"It is pinned{until}: {pin.reason}" if pin.reason else f"It is pinned{until}."
    if baseline_of and not facts.finished:
        yield f"It is still arriving, and may become a baseline of policy {baseline_of}."
    elif baseline_of:
        yield f"It is among the newest healthy runs of {facts.agent}, which policy {baseline_of} keeps as a baseline."
    if rerun:
        yield f"Rerun {rerun} descends from it and is kept for longer."


def _by_size(rules: Rules, facts: TraceFacts, candidate: DeletionCandidate | None, *, early: bool) -> Iterator[str]:
    if candidate and candidate.reason == "age" and early:
        yield "Only its reruns have kept it, and a size limit now takes those."
    for policy in (policy for policy in rules.size_limits if applies(policy, facts)):
        limit = f"Policy {policy.name} allows {policy.scope} {format_size(policy.max_bytes or 0)}"
        if candidate and candidate.reason == "size" and candidate.policy is policy:
            yield f"{limit}. They take more, and this is among the oldest that are not protected."
        elif not candidate:
            yield f"{limit}. Past that the oldest go early, unless they are protected."

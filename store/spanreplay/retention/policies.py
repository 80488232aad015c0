"""Policies: parsing them, storing them, and deciding which one applies to a trace."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from msgspec.structs import asdict, replace
from sqlalchemy import Connection, Row, delete, insert, select

from spanreplay.errors import UsageError
from spanreplay.retention.facts import TraceFacts
from spanreplay.retention.values import FOREVER, Policy
from spanreplay.store.backends.database import Database
from spanreplay.store.columns import MAX_BIGINT, as_label
from spanreplay.store.tables import policies
from spanreplay.text.units import parse_duration, parse_size

_NAME = re.compile(r"\w[\w .:/-]{0,99}(?<! )")
_ALL = select(policies)

# No trace has this id. A sweep holds its lock while deleting, so nothing goes under a policy once that has changed.
POLICIES_LOCK = bytes(16)


class FieldNames(NamedTuple):
    """What a policy's fields are called where a person gives them. The defaults are the command line's."""

    keep: str = "--keep"
    keep_latest: str = "--keep-latest"
    max_size: str = "--max-size"
    reruns: str = "--reruns"
    errors: str = "--status error"


OPTIONS = FieldNames()


def parse_policy(
    name: str,
    *,
    keep: str | None = None,
    keep_latest: int | None = None,
    max_size: str | None = None,
    service: str | None = None,
    agent: str | None = None,
    status: Literal["ok", "error"] | None = None,
    reruns: bool = False,
    names: FieldNames = OPTIONS,
) -> Policy:
    """Make a policy from the options of `retention set`."""
    policy = Policy(
        name=name,
        keep_seconds=None if keep is None else _seconds(keep),
        keep_latest=keep_latest,
        max_bytes=None if max_size is None else parse_size(max_size),
        service=service,
        agent=agent,
        status=status,
        reruns=reruns,
    )
    return checked(policy, names)


def _seconds(keep: str) -> float:
    return FOREVER if keep.strip().lower() == "forever" else parse_duration(keep).total_seconds()


def checked(policy: Policy, names: FieldNames = OPTIONS) -> Policy:
    """Validate a policy, and normalise it for storage."""
    if problem := _problem_with_terms(policy, names) or _problem_with_words(policy):
        raise UsageError(problem)
    return replace(
        policy,
        keep_seconds=None if policy.keep_seconds is None else round(min(policy.keep_seconds, FOREVER), 6),
        service=policy.service and as_label(policy.service),
        agent=policy.agent and as_label(policy.agent),
    )


def _problem_with_terms(policy: Policy, names: FieldNames) -> str | None:
    if (policy.keep_seconds, policy.keep_latest, policy.max_bytes) == (None, None, None):
        return f"A policy needs {names.keep}, {names.keep_latest} or {names.max_size}, such as {names.keep} 30d."
    if policy.keep_seconds is not None and not policy.keep_seconds >= 1e-3:
        return f"{names.keep} 0 could mean nothing or no limit. Give a duration such as 1s, or forever."
    if policy.max_bytes is not None and not 0 < policy.max_bytes <= MAX_BIGINT:
        return f"{names.max_size} must be a size above zero, such as 20GB. Leave it out for no limit."
    if policy.keep_latest is not None and not 0 < policy.keep_latest <= MAX_BIGINT:
        return f"{names.keep_latest} must be a number of runs from 1 up. Leave it out for no baseline."
    if policy.keep_latest and (policy.reruns or policy.status == "error"):
        return (
            f"{names.keep_latest} is for healthy original runs, so it cannot go with {names.reruns} or {names.errors}."
        )
    return None


def _problem_with_words(policy: Policy) -> str | None:
    if not _NAME.fullmatch(policy.name):
        return (
            f"{policy.name[:120]!r} cannot name a policy. Use up to 100 letters, digits, spaces and . : / _ -, "
            "beginning with a letter or digit."
        )
    for option, value in (("--service", policy.service), ("--agent", policy.agent)):
        if value is not None and not value.strip():  # an unset shell variable must not widen a policy
            return f"{option} is empty. Give a name, or leave the option out."
    if policy.status not in (None, "ok", "error"):
        return f"--status is ok or error, not {policy.status!r}."
    return None


def load_all(connection: Connection) -> list[Policy]:
    return sorted(map(_policy, connection.execute(_ALL)), key=lambda policy: policy.name)


def save(database: Database, policy: Policy) -> None:
    row = asdict(policy)
    seconds = row.pop("keep_seconds")
    row["keep_us"] = None if seconds is None else round(seconds * 1e6)

    def put(connection: Connection) -> None:
        connection.execute(delete(policies).where(policies.c.name == policy.name))
        connection.execute(insert(policies).values(row))

    database.write_even_if_full(put, [POLICIES_LOCK])


def remove(database: Database, name: str) -> Policy:
    def take(connection: Connection) -> Policy:
        known = {policy.name: policy for policy in load_all(connection)}
        if name not in known:
            others = f"The store has: {', '.join(known)}." if known else "The store has none."
            raise UsageError(f"No policy is named {name[:120]!r}. {others}")
        connection.execute(delete(policies).where(policies.c.name == name))
        return known[name]

    return database.write_even_if_full(take, [POLICIES_LOCK])


def _policy(row: Row[Any]) -> Policy:
    fields = row._asdict()
    microseconds = fields.pop("keep_us")
    return Policy(**fields, keep_seconds=None if microseconds is None else microseconds / 1e6)


def reads_content(policy: Policy) -> bool:
    return policy.agent is not None or policy.status is not None


def might_apply(policy: Policy, facts: TraceFacts) -> bool:
    """Whether the policy covers the trace, as far as can be told without reading it."""
    return policy.service in (None, facts.service) and not (policy.reruns and facts.parent is None)


def applies(policy: Policy, facts: TraceFacts) -> bool:
    return (
        might_apply(policy, facts)
        and policy.agent in (None, facts.agent)
        and (policy.status is None or facts.failed is (policy.status == "error"))
    )


def _could_cover(policy: Policy, facts: TraceFacts) -> bool:
    return (
        might_apply(policy, facts)
        and (policy.agent in (None, facts.agent) or facts.agent_unknown)
        and (policy.status is None or facts.failed in (None, policy.status == "error"))
    )


def keep_ns(policy: Policy) -> int | None:
    """Return how long the policy keeps a trace, or None if it sets no end."""
    seconds = policy.keep_seconds
    return None if seconds is None or seconds >= FOREVER else round(seconds * 1e9)


class Rules:
    def __init__(self, policies: Sequence[Policy]) -> None:
        self.policies = policies
        self.baselines = [policy for policy in policies if policy.keep_latest]
        self.reads_content = any(map(reads_content, policies))
        self.needs_digests = bool(self.baselines) or self.reads_content
        # A narrowed limit goes first, since what it evicts also counts towards a wider one.
        self.size_limits = sorted((each for each in policies if each.max_bytes), key=lambda each: not each.narrowed)
        timed = sorted((each for each in policies if each.keep_seconds), key=lambda each: -(each.keep_seconds or 0))
        self._narrowed = [policy for policy in timed if policy.narrowed]
        self._default = next((policy for policy in timed if not policy.narrowed), None)

    def deciding(self, facts: TraceFacts) -> Policy | None:
        surely = next((policy for policy in self._narrowed if applies(policy, facts)), self._default)
        if surely is None or not (facts.agent_unknown or facts.failed is None):
            return surely
        # What is not known of a trace could be anything, so it gets the longest time that it might be owed.
        perhaps = (policy for policy in self._narrowed if _could_cover(policy, facts))
        return max((surely, *perhaps), key=lambda policy: policy.keep_seconds or 0)

    def expiry_ns(self, facts: TraceFacts) -> int | None:
        policy = self.deciding(facts)
        length = keep_ns(policy) if policy else None
        return None if length is None else facts.arrived_ns + length

    def expired_under(self, facts: TraceFacts, now_ns: int) -> Policy | None:
        policy = self.deciding(facts)
        length = keep_ns(policy) if policy else None
        return policy if length is not None and facts.arrived_ns + length <= now_ns else None

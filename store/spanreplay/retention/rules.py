"""Which policy decides how long a trace is kept."""

from __future__ import annotations

from collections.abc import Sequence

from spanreplay.retention.facts import TraceFacts
from spanreplay.retention.values import FOREVER, Policy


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

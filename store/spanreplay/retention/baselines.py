"""Each agent's newest healthy, finished, original runs, which `--keep-latest` protects."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from heapq import heappush, heappushpop

from msgspec.structs import replace
from sqlalchemy import Connection, select

from spanreplay.retention.facts import TraceFacts
from spanreplay.retention.policies import applies, might_apply
from spanreplay.retention.removal import unchanged
from spanreplay.retention.values import Policy
from spanreplay.store.backends.database import Database, in_slices
from spanreplay.store.sql.backlog import HAS_ROOT, QUIET
from spanreplay.store.tables import spans, traces

_ROOT_AWAITED_NS = 3600 * 10**9  # after that, the root is taken to be in a service that sends its spans elsewhere

_Ranked = tuple[int, int, bytes, TraceFacts]
_Ranking = tuple[Policy, str | None, bool]
_SpanLabel = tuple[str | None, str]  # a service, and the name of a span


class Baselines:
    """Collects the baselines. Pass every trace to `consider` or `worth_reading`, and then call `settle`."""

    def __init__(self, database: Database, policies: Sequence[Policy], now_ns: int) -> None:
        self.protected: dict[bytes, str] = {}  # by which policy
        # The next newest, each with the baselines that it would stand in for if they turned out to have failed.
        self._runners_up: dict[bytes, list[Sequence[TraceFacts]]] = {}
        self._database, self._policies = database, policies
        self._newest: dict[_Ranking, list[_Ranked]] = defaultdict(list)
        self._rootless = _without_root(database, now_ns - _ROOT_AWAITED_NS) if policies else {}
        self._quiet_ns = now_ns - round(QUIET.total_seconds() * 1e9)
        self._agents: dict[_SpanLabel, str | None] = {}  # None where the label does not tell

    def consider(self, page: Iterable[TraceFacts]) -> None:
        for facts in page:
            if not self._may_compete(facts) or facts.failed or not facts.finished or facts.agent is None:
                continue
            for policy in (policy for policy in self._policies if applies(policy, facts)):
                newest = self._newest[self._ranking(policy, facts)]
                (heappush if len(newest) < _places(policy) else heappushpop)(newest, _ranked(facts))

    def worth_reading(self, stale: Sequence[TraceFacts]) -> Iterator[TraceFacts]:
        """Yield those of these unread traces that may be baselines. Read and `consider` each before taking the next.

        Reading is slower than ingest, so a sweep that read every trace could never hold a size limit. A span named
        `invoke_agent NAME` tells a trace's agent without that, and an agent needs only its newest few runs read.
        """
        competing = [facts for facts in stale if self._may_compete(facts)]
        labels = _span_labels(self._database, competing)
        for facts in competing:
            label = labels.get(facts.trace_id)
            if label and (agent := self._agents.get(label)) and self._is_outranked(replace(facts, agent=agent)):
                continue
            yield facts
            if label and facts.finished and facts.agent:
                agrees = label[1].endswith(facts.agent) and self._agents.get(label, facts.agent) == facts.agent
                self._agents[label] = facts.agent if agrees else None

    def _may_compete(self, facts: TraceFacts) -> bool:
        """Whether it is an original run that has all arrived. One that has not is protected, and takes no place."""
        covering = [policy for policy in self._policies if might_apply(policy, facts)]
        if facts.parent or facts.listed_us is None or not covering:
            return False
        if self._rootless.get(facts.trace_id, 0) <= self._quiet_ns:
            return True
        for policy in covering:
            if facts.agent_unknown or policy.agent in (None, facts.agent):
                self.protected.setdefault(facts.trace_id, policy.name)
        return False

    def _ranking(self, policy: Policy, facts: TraceFacts) -> _Ranking:
        """Rank apart the runs whose root span may yet come with an error, so that they displace none that has one."""
        return policy, facts.agent, facts.trace_id in self._rootless

    def _is_outranked(self, facts: TraceFacts) -> bool:
        """Whether enough newer baselines are known for every policy that would cover the run if it were healthy."""
        healthy = replace(facts, failed=False)
        for policy in (policy for policy in self._policies if applies(policy, healthy)):
            newest = self._newest.get(self._ranking(policy, facts), [])
            if len(newest) < _places(policy) or _ranked(facts)[:3] > newest[0][:3]:
                return False
        return True

    def settle(self) -> None:
        for (policy, *_), newest in self._newest.items():
            # A trace that receives more during the walk can be met twice.
            runs = list({facts.trace_id: facts for *_, facts in sorted(newest, reverse=True)}.values())
            chosen = runs[: policy.keep_latest]
            for facts in chosen:
                self.protected.setdefault(facts.trace_id, policy.name)
            for facts in runs[len(chosen) :]:
                self._runners_up.setdefault(facts.trace_id, []).append(chosen)

    def promoted(self, connection: Connection, trace_ids: set[bytes]) -> set[bytes]:
        """Return the runners-up among these whose baseline has changed or been deleted since it was chosen."""
        waiting = {trace_id: self._runners_up[trace_id] for trace_id in trace_ids & self._runners_up.keys()}
        choices = {id(chosen): chosen for each in waiting.values() for chosen in each}
        changed = {
            key for key, chosen in choices.items() if len(unchanged(self._database, connection, chosen)) < len(chosen)
        }
        return {trace_id for trace_id, each in waiting.items() if not changed.isdisjoint(map(id, each))}


def _places(policy: Policy) -> int:
    """Count the baselines of one agent, and as many runners-up."""
    return 2 * (policy.keep_latest or 0)


def _ranked(facts: TraceFacts) -> _Ranked:
    # No run starts after it arrives, so a clock that is ahead cannot hold a place for years.
    started_us = facts.listed_us or 0
    return min(started_us, facts.arrived_ns // 1000), started_us, facts.trace_id, facts


def _span_labels(database: Database, page: Sequence[TraceFacts]) -> dict[bytes, _SpanLabel]:
    """Label the traces whose outermost agent span is named as the GenAI conventions name it."""
    services = {facts.trace_id: facts.service for facts in page}
    agent_spans = select(spans.c.trace_id, spans.c.name).where(spans.c.kind == "agent")
    outermost_last = agent_spans.order_by(spans.c.start_ns.desc(), spans.c.end_ns)
    names: dict[bytes, str] = {}
    with database.reading() as connection:
        for some in in_slices(list(services)):
            rows = connection.execute(outermost_last.where(spans.c.trace_id.in_(some)))
            names.update((row.trace_id, row.name) for row in rows)
    return {key: (services[key], name) for key, name in names.items() if name.startswith("invoke_agent ")}


def _without_root(database: Database, since_ns: int) -> dict[bytes, int]:
    """Find the last arrival of each recent trace whose root span, which ends last, has not come."""
    recent = select(traces.c.trace_id, traces.c.arrived_ns).where(traces.c.arrived_ns > since_ns)
    with database.reading() as connection:
        return {row.trace_id: row.arrived_ns for row in connection.execute(recent.where(~HAS_ROOT))}

"""Each agent's newest healthy original runs, which `--keep-latest` protects."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from heapq import heappush, heappushpop

from sqlalchemy import Connection, exists, select

from spanreplay.retention.facts import TraceFacts
from spanreplay.retention.removal import unchanged
from spanreplay.retention.rules import applies
from spanreplay.retention.values import Policy
from spanreplay.store.backends.database import Database
from spanreplay.store.sql.store import QUIET
from spanreplay.store.tables import spans, traces

_Ranked = tuple[int, int, bytes, TraceFacts]


class Baselines:
    """Collects the baselines. Pass every trace to `consider`, and then call `settle`."""

    def __init__(self, database: Database, policies: Sequence[Policy], now_ns: int) -> None:
        self.protected: dict[bytes, str] = {}  # by which policy
        # The next newest, each with the baselines that it would stand in for if they turned out to have failed.
        self._runners_up: dict[bytes, list[Sequence[TraceFacts]]] = {}
        self._database, self._policies = database, policies
        self._newest: dict[tuple[Policy, str], list[_Ranked]] = defaultdict(list)
        self._unfinished = _unfinished(database, now_ns) if policies else set()

    def consider(self, page: Iterable[TraceFacts]) -> None:
        for facts in page:
            if facts.failed is not False or facts.agent is None or facts.parent or facts.listed_us is None:
                continue
            # No run starts after it arrives, so a clock that is ahead cannot hold a place for years.
            ranked = min(facts.listed_us, facts.arrived_ns // 1000), facts.listed_us, facts.trace_id, facts
            for policy in (policy for policy in self._policies if applies(policy, facts)):
                if facts.trace_id in self._unfinished:  # it may yet fail, so it takes no other run's place
                    self.protected.setdefault(facts.trace_id, policy.name)
                    continue
                newest = self._newest[policy, facts.agent]
                (heappush if len(newest) < 2 * (policy.keep_latest or 0) else heappushpop)(newest, ranked)

    def settle(self) -> None:
        for (policy, _), newest in self._newest.items():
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
        casts = {id(chosen): chosen for each in waiting.values() for chosen in each}
        shaken = {
            key for key, chosen in casts.items() if len(unchanged(self._database, connection, chosen)) < len(chosen)
        }
        return {trace_id for trace_id, each in waiting.items() if not shaken.isdisjoint(map(id, each))}


def _unfinished(database: Database, now_ns: int) -> set[bytes]:
    """The traces that are still arriving and whose root span, which ends last, has not come."""
    has_root = exists().where(spans.c.trace_id == traces.c.trace_id, spans.c.parent_span_id.is_(None))
    arriving = traces.c.arrived_ns > now_ns - round(QUIET.total_seconds() * 1e9)
    with database.reading() as connection:
        return set(connection.scalars(select(traces.c.trace_id).where(arriving, ~has_root)))

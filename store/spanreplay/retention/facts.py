"""What retention knows of a trace, and walking the store for it in the order of arrival."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct
from sqlalchemy import ColumnElement, Row, and_, func, or_, select, true, tuple_

from spanreplay.retention.values import Policy
from spanreplay.store.backends.database import Database, in_slices
from spanreplay.store.interface import Digester, StoreUnavailableError
from spanreplay.store.sql import digests as digesting
from spanreplay.store.sql.tombstones import LOG_ROW_BYTES, SPAN_ROW_BYTES
from spanreplay.store.tables import digests, traces

PAGE = 2000
_TRACE_ROW_BYTES = 600  # with its digest and their indexes
_SAVE_LOCK_TIMEOUT_SECONDS = 0.2

BYTES = (
    traces.c.stored_bytes + traces.c.span_count * SPAN_ROW_BYTES + traces.c.log_count * LOG_ROW_BYTES + _TRACE_ROW_BYTES
)
WITH_DIGESTS = traces.outerjoin(digests, digests.c.trace_id == traces.c.trace_id)


class TraceFacts(Struct, order=True, gc=False):
    trace_id: bytes
    arrived_ns: int
    listed_us: int | None
    parent: bytes | None
    service: str | None
    spans: int
    size: int  # about what it takes on disk
    digest_version: int
    agent: str | None = None
    failed: bool | None = None  # None if the trace cannot be read, or was not


_OWN = select(
    *(traces.c.trace_id, traces.c.arrived_ns, traces.c.listed_us, traces.c.parent_trace_id, traces.c.service),
    *(traces.c.span_count, BYTES, traces.c.digest_version),
)


def in_scope(policy: Policy) -> ColumnElement[bool]:
    """Express `rules.applies` in SQL. It holds only for traces whose digest is current."""
    return and_(
        true() if policy.service is None else traces.c.service == policy.service,
        true() if policy.agent is None else digests.c.agent == policy.agent,
        true() if policy.status is None else digests.c.failed == (policy.status == "error"),
        traces.c.parent_trace_id.is_not(None) if policy.reruns else true(),
    )


class FactReader:
    """Gives facts with a current digest, or with none at all when it has no digester."""

    def __init__(
        self, database: Database, digester: Digester | None, heartbeat: Callable[[], None] = lambda: None
    ) -> None:
        """`heartbeat` is called between pieces of slow work."""
        self.database = database
        self._digester, self._heartbeat = digester, heartbeat
        self._query = (
            _OWN.add_columns(digests.c.agent, digests.c.failed).select_from(WITH_DIGESTS) if digester else _OWN
        )

    def of(self, trace_ids: Collection[bytes]) -> list[TraceFacts]:
        """Read the facts of these traces, leaving out any that are not stored."""
        with self.database.reading() as connection:
            queries = (self._query.where(traces.c.trace_id.in_(some)) for some in in_slices(list(trace_ids)))
            rows = [row for query in queries for row in connection.execute(query)]
        return self._current(rows)

    def count(self, until_ns: int) -> int:
        with self.database.reading() as connection:
            return connection.execute(select(func.count()).where(traces.c.arrived_ns <= until_ns)).scalar_one()

    def last_arrival_ns(self) -> int:
        with self.database.reading() as connection:
            return connection.scalar(select(func.max(traces.c.arrived_ns))) or 0

    def pages(self, until_ns: int, likely: ColumnElement[bool] | None = None) -> Iterator[list[TraceFacts]]:
        """Oldest first, and no connection is held between pages. `likely` lets the database skip some."""
        order = traces.c.arrived_ns, traces.c.trace_id
        rest = query = self._query.where(traces.c.arrived_ns <= until_ns).order_by(*order).limit(PAGE)
        if likely is not None:
            stale = [traces.c.digest_version != self._digester.version] if self._digester else []
            rest = query = query.where(or_(likely, *stale))
        while True:
            with self.database.reading() as connection:
                rows = connection.execute(rest).all()
            if rows:
                yield self._current(rows)
            if len(rows) < PAGE:
                return
            last = rows[-1].arrived_ns, rows[-1].trace_id
            rest = query.where(traces.c.arrived_ns >= last[0], tuple_(*order) > last)

    def _current(self, rows: Sequence[Row[*tuple[Any, ...]]]) -> list[TraceFacts]:
        found = [TraceFacts(*row) for row in rows]
        if digester := self._digester:
            stale = [facts for facts in found if facts.digest_version != digester.version]
            for start in range(0, len(stale), digesting.MAX_BATCH):
                computed = [self._digest(facts, digester) for facts in stale[start : start + digesting.MAX_BATCH]]
                with suppress(StoreUnavailableError):  # on a full disk they are used without being kept
                    digesting.save(self.database, computed, digester.version, lock_timeout=_SAVE_LOCK_TIMEOUT_SECONDS)
        return found

    def _digest(self, facts: TraceFacts, digester: Digester) -> digesting.Computed:
        self._heartbeat()
        computed = digesting.compute(self.database, facts.trace_id, facts.arrived_ns, digester)
        digest = computed.digest
        facts.agent, facts.failed = (digest.agent, digest.failed) if digest else (None, None)
        return computed

"""What retention knows of a trace, and walking the store for it in the order of arrival."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct
from sqlalchemy import ColumnElement, and_, case, func, or_, select, true, tuple_

from spanreplay.retention.values import Policy
from spanreplay.store.backends.database import Database, in_slices
from spanreplay.store.interface import Digester, StoreUnavailableError
from spanreplay.store.sql import backlog
from spanreplay.store.sql import digests as digesting
from spanreplay.store.sql.tombstones import LOG_ROW_BYTES, SPAN_ROW_BYTES
from spanreplay.store.tables import digests, traces

PAGE = 2000
_TRACE_ROW_BYTES = 600  # with its digest and their indexes
_SEARCH_BYTES_A_SPAN = 350
_SAVE_LOCK_TIMEOUT_SECONDS = 0.2

# The search index holds a trace's distinct words, so it is never much beside spans that have little content.
_SEARCH_BYTES = case(
    (
        traces.c.stored_bytes > traces.c.span_count * 2 * _SEARCH_BYTES_A_SPAN,
        traces.c.span_count * _SEARCH_BYTES_A_SPAN,
    ),
    else_=traces.c.stored_bytes // 2,
)
_ROW_BYTES = traces.c.span_count * SPAN_ROW_BYTES + traces.c.log_count * LOG_ROW_BYTES + _TRACE_ROW_BYTES
BYTES = traces.c.stored_bytes + _ROW_BYTES + _SEARCH_BYTES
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
    finished: bool = False
    experiment: str | None = None  # that made this rerun

    @property
    def agent_unknown(self) -> bool:
        """Whether the run may be of any agent: it cannot be read, or the span that would name it has not come."""
        return self.agent is None and not self.finished

    def learn(
        self,
        agent: str | None,
        failed: bool | None,
        ending: str | None,
        agent_guessed: bool | None,
        experiment: str | None,
    ) -> None:
        """Copy in a digest's fields, which are all None for a trace that has none."""
        self.failed = failed
        self.experiment = experiment
        self.finished = ending not in (None, "unfinished", "paused")
        self.agent = None if agent_guessed and not self.finished else agent


_DIGEST_FIELDS = ("agent", "failed", "ending", "agent_guessed", "experiment")
_OWN = select(
    *(traces.c.trace_id, traces.c.arrived_ns, traces.c.listed_us, traces.c.parent_trace_id, traces.c.service),
    *(traces.c.span_count, BYTES, traces.c.digest_version),
)
_OWN_COLUMNS = len(_OWN.selected_columns)


def in_scope(policy: Policy) -> ColumnElement[bool]:
    """Express `policies.applies` in SQL. It holds only for traces whose digest is current."""
    return and_(
        true() if policy.service is None else traces.c.service == policy.service,
        true() if policy.agent is None else digests.c.agent == policy.agent,
        true() if policy.status is None else digests.c.failed == (policy.status == "error"),
        traces.c.parent_trace_id.is_not(None) if policy.reruns else true(),
    )


class FactReader:
    """Reads traces' facts. Without a digester, they have no agent or status."""

    def __init__(
        self, database: Database, digester: Digester | None, heartbeat: Callable[[], None] = lambda: None
    ) -> None:
        """`heartbeat` is called between pieces of slow work."""
        self.database = database
        self.traces_digested = 0
        self._digester, self._heartbeat = digester, heartbeat
        with_digests = _OWN.add_columns(*(digests.c[name] for name in _DIGEST_FIELDS)).select_from(WITH_DIGESTS)
        self._query = with_digests if digester else _OWN

    def of(self, trace_ids: Collection[bytes]) -> list[TraceFacts]:
        """Read the facts of these traces, leaving out any that are not stored."""
        with self.database.reading() as connection:
            queries = (self._query.where(traces.c.trace_id.in_(some)) for some in in_slices(list(trace_ids)))
            found = [self._facts(row) for query in queries for row in connection.execute(query)]
        return self.completed(found)

    def count(self, until_ns: int) -> int:
        with self.database.reading() as connection:
            return connection.execute(select(func.count()).where(traces.c.arrived_ns <= until_ns)).scalar_one()

    def last_arrival_ns(self) -> int:
        with self.database.reading() as connection:
            return connection.scalar(select(func.max(traces.c.arrived_ns))) or 0

    def bytes_since(self, arrived_ns: int) -> int:
        with self.database.reading() as connection:
            return int(connection.scalar(select(func.sum(BYTES)).where(traces.c.arrived_ns > arrived_ns)) or 0)

    def pages(
        self,
        until_ns: int,
        likely: ColumnElement[bool] | None = None,
        *,
        only: ColumnElement[bool] | None = None,
        newest_first: bool = False,
    ) -> Iterator[list[TraceFacts]]:
        """Walk the traces by arrival, holding no connection between pages. `likely` lets the database skip some.

        Unlike `likely`, the condition `only` needs no digest, and holds for every trace that is returned.
        A trace whose digest is stale has no agent or status until it has been through `completed` or `digest_each`.
        """
        key = traces.c.arrived_ns, traces.c.trace_id
        order = [column.desc() if newest_first else column.asc() for column in key]
        query = self._query.order_by(*order).limit(PAGE)
        if only is not None:
            query = query.where(only)
        if likely is not None:
            stale = [traces.c.digest_version != self._digester.version] if self._digester else []
            query = query.where(or_(likely, *stale))
        rest = traces.c.arrived_ns <= until_ns
        while True:
            with self.database.reading() as connection:
                rows = connection.execute(query.where(rest)).all()
            if rows:
                yield [self._facts(row) for row in rows]
            if len(rows) < PAGE:
                return
            last = rows[-1].arrived_ns, rows[-1].trace_id
            if newest_first:
                rest = (traces.c.arrived_ns <= last[0]) & (tuple_(*key) < last)
            else:
                rest = traces.c.arrived_ns.between(last[0], until_ns) & (tuple_(*key) > last)

    def is_stale(self, facts: TraceFacts) -> bool:
        return self._digester is not None and facts.digest_version != self._digester.version

    def completed(self, found: list[TraceFacts]) -> list[TraceFacts]:
        """Fill in, and return, the facts of traces of which some may be stale."""
        for _ in self.digest_each(filter(self.is_stale, found)):
            pass
        return found

    def digest_each(self, stale: Iterable[TraceFacts]) -> Iterator[TraceFacts]:
        """Read each trace in full, and yield its facts before asking for the next. The digests are saved."""
        if (digester := self._digester) is None:
            return
        computed: list[digesting.Computed] = []
        for facts in stale:
            self._heartbeat()
            if not backlog.is_suspect(facts.digest_version):  # or it could kill this process too
                computed.append(digesting.compute(self.database, facts.trace_id, facts.arrived_ns, digester))
                facts.learn(*(getattr(computed[-1].digest, name, None) for name in _DIGEST_FIELDS))
                self.traces_digested += 1
            facts.digest_version = digester.version
            if len(computed) == digesting.MAX_BATCH:
                self._save(computed, digester.version)
                computed = []
            yield facts
        self._save(computed, digester.version)

    def _facts(self, row: Sequence[Any]) -> TraceFacts:
        facts = TraceFacts(*row[:_OWN_COLUMNS])
        if self._digester and not self.is_stale(facts):
            facts.learn(*row[_OWN_COLUMNS:])
        return facts

    def _save(self, computed: Sequence[digesting.Computed], version: int) -> None:
        with suppress(StoreUnavailableError):  # on a full disk they are used without being kept
            digesting.save(self.database, computed, version, lock_timeout=_SAVE_LOCK_TIMEOUT_SECONDS)

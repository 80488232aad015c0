"""A store with traces of chosen ages and kinds, and retention over it."""

import time
from datetime import UTC, datetime, timedelta

from sqlalchemy import bindparam, select, update

from spanreplay.retention import Retention, parse_policy
from spanreplay.store import tables
from tests.support.exports import hex_id, span, span_request
from tests.support.stores import SPELT_OUT, noise, rows

DAY_NS = 86_400 * 10**9


class Archive:
    """Traces are named by numbers, and ages are in days."""

    def __init__(self, store):
        self.store = store
        self.retention = Retention(store, SPELT_OUT)

    def add(
        self, *traces, age=0, agent="clerk", failed=False, service="shop", rerun_of=None, size=0, start=None, **digest
    ):
        """Each has a root span, and arrives after the one before it. `size` adds content that does not compress."""
        spans = []
        for trace in traces:
            attributes = {"failed": failed} | digest | ({"agent": agent} if agent else {})
            spans.append(span(trace, rerun_of=rerun_of, attributes=attributes))
            if start is not None:
                spans[-1].start_time_unix_nano = time.time_ns() - start * DAY_NS
            if size:
                spans.append(span(trace, 2, parent=1, start=1, attributes={"blob": noise(trace, size)}))
        self.store.write(span_request(*spans, service=service))
        self.set_age(age, *traces)

    def set_age(self, age, *traces):
        first = time.time_ns() - round(age * DAY_NS) - 1000 * len(traces)
        arrivals = [{"id": trace.to_bytes(16), "at": first + 1000 * place} for place, trace in enumerate(traces)]
        change = update(tables.traces).where(tables.traces.c.trace_id == bindparam("id"))
        with self.store.database.writing([each["id"] for each in arrivals]) as connection:
            connection.execute(change.values(arrived_ns=bindparam("at")), arrivals)

    def policy(self, name="default", **options):
        self.retention.set_policy(parse_policy(name, **options))

    def pin(self, trace, reason="", days=None):
        self.store.pin(hex_id(trace), reason, None if days is None else datetime.now(UTC) + timedelta(days))

    def explain(self, trace):
        return self.retention.explain(hex_id(trace))

    def sweep(self):
        """Checks on the way that the dry run deletes nothing and tells what the sweep then does."""
        before = self.stored
        dry = self.retention.preview()
        assert self.stored == before
        real = self.retention.sweep()
        for field in ("traces", "spans", "bytes", "policies", "protected", "warnings"):
            assert getattr(dry, field) == getattr(real, field)
        assert len(before - self.stored) == real.traces
        return real

    @property
    def stored(self):
        with self.store.database.reading() as connection:
            return set(map(int.from_bytes, connection.scalars(select(tables.traces.c.trace_id))))

    @property
    def filled_tables(self):
        """The names of those that hold anything of any trace."""
        return {table.name for table in (*tables.PER_TRACE_TABLES, tables.tombstones) if rows(self.store, table)}

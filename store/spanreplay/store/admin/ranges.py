"""Going through a whole store in pieces of bounded size, by ranges of trace ids."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Connection, Row, Select, Table, and_, cast, func, select, true

from spanreplay.errors import UsageError
from spanreplay.store.backends.database import Database
from spanreplay.store.sql.schema import stored_revision
from spanreplay.store.tables import chunks, traces

ProgressCallback = Callable[[int, int], None]  # traces done, and in all

TRACES_PER_RANGE = 500
ITEMS_PER_RANGE = 20_000  # spans and log records
BYTES_PER_RANGE = 16 * 2**20


def ignore_progress(done: int, total: int) -> None:
    pass


class Range(NamedTuple):
    """The trace ids above `after`, up to `last`. A store's ranges cover every possible id, stored or not."""

    after: bytes | None
    last: bytes | None
    trace_ids: list[bytes]
    untraced: int = 0  # how many of them only hold log records that came without a trace

    @property
    def trace_count(self) -> int:
        return len(self.trace_ids) - self.untraced

    def of(self, table: Table) -> ColumnElement[bool]:
        above = true() if self.after is None else table.c.trace_id > self.after
        return and_(above, true() if self.last is None else table.c.trace_id <= self.last)


def next_range(connection: Connection, after: bytes | None) -> Range:
    """Return the range that follows an id. The store's final range has no `last`."""
    counts = _number(traces.c.span_count + traces.c.log_count)
    sizes = select(traces.c.trace_id, counts, _number(traces.c.stored_bytes), traces.c.untraced.is_(True))
    query = sizes.where(Range(after, None, []).of(traces)).order_by(traces.c.trace_id).limit(TRACES_PER_RANGE)
    trace_ids, items, size, untraced = [], 0, 0, 0
    for trace_id, item_count, stored_bytes, is_untraced in connection.execute(query).all():
        trace_ids.append(trace_id)
        items, size, untraced = items + item_count, size + stored_bytes, untraced + is_untraced
        if len(trace_ids) == TRACES_PER_RANGE or items >= ITEMS_PER_RANGE or size >= BYTES_PER_RANGE:
            return Range(after, trace_id, trace_ids, untraced)
    return Range(after, None, trace_ids, untraced)


def _number(value: ColumnElement[int]) -> ColumnElement[int]:
    """Cast to an integer, since a damaged SQLite file can hold a value of any type in any column."""
    return func.coalesce(cast(value, BigInteger), 0)


def rows_of(connection: Connection, table: Table, where: ColumnElement[bool]) -> Iterator[Row[*tuple[Any, ...]]]:
    """Stream rows in the order of their keys, few at a time, since one trace can be of any size."""
    query: Select[*tuple[Any, ...]] = select(table).where(where).order_by(*table.primary_key)
    with connection.execute(query.execution_options(yield_per=8 if table.name == chunks.name else 2000)) as result:
        yield from result


def count_traces(connection: Connection) -> int:
    return connection.execute(select(func.count()).where(~traces.c.untraced)).scalar_one()


def existing_revision(database: Database) -> str:
    with database.reading() as connection:
        revision = stored_revision(connection, database.location)
    if revision is None:
        raise UsageError(f"{database.location} holds no spanreplay store. Check the location.")
    return revision

"""Indexing traces: computing each one's digest, terms and tool calls without a lock, and saving a batch of them."""

from __future__ import annotations

import logging
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import DecodeError, Struct, msgpack
from msgspec.structs import asdict, replace
from sqlalchemy import Connection, select, update
from zstandard import ZstdError

from spanreplay.otlp.values import encodable
from spanreplay.store import tables, terms
from spanreplay.store.backends.database import Database
from spanreplay.store.backends.search import Document
from spanreplay.store.columns import as_bigint, as_label
from spanreplay.store.interface import DamagedTraceError, Digest, Digester, Failure, IndexEntry, UnknownTraceError
from spanreplay.store.sql import queries, reader
from spanreplay.store.sql.chunks import INGEST_LEVEL, compress, decompress
from spanreplay.store.sql.tools import call_rows
from spanreplay.store.tables import digests, traces
from spanreplay.store.tools import IndexedCall

log = logging.getLogger(__name__)

MAX_BATCH = 200

_TRACE_FACTS = select(
    traces.c.trace_id, traces.c.arrived_ns, traces.c.listed_us, traces.c.service, traces.c.parent_trace_id
)
_PLAIN_FIELDS = [name for name in Digest.__struct_fields__ if name in digests.columns]


class Packed(Struct, frozen=True, array_like=True):
    """What the `previews` column holds. Fields may only be added at the end, with a default."""

    input_preview: str
    output_preview: str
    agents: tuple[str, ...] = ()
    failure: Failure | None = None
    models: tuple[str, ...] = ()
    tools: dict[str, bool | None] = {}  # called or offered, each with its read-only hint


_PACKED = msgpack.Decoder(Packed)


class Computed(NamedTuple):
    """All that is saved for one trace, ready to insert."""

    trace_id: bytes
    arrived_ns: int  # as it was before the trace was read
    digest: Digest | None = None
    packed: bytes = b""
    terms: str = ""  # with spaces between them
    calls: Sequence[IndexedCall] = ()


def from_row(row: Mapping[Any, Any]) -> Digest | None:
    """The digest in a row that has the digests table's columns, unless they are empty or damaged."""
    if (packed := unpack(row["previews"])) is None:
        return None
    return Digest(
        input_preview=packed.input_preview,
        output_preview=packed.output_preview,
        agents=packed.agents,
        failure=packed.failure,
        **{name: row[name] for name in _PLAIN_FIELDS},
    )


def unpack(column: bytes | None) -> Packed | None:
    try:
        return None if column is None else _PACKED.decode(decompress(column))
    except (ZstdError, DecodeError, UnicodeDecodeError):
        return None


def compute(
    database: Database, trace_id: bytes, arrived_ns: int, digester: Digester, rows: Sequence[Sequence[Any]] = ()
) -> Computed:
    """Read a trace for the index, from its `rows` if they were fetched already.

    One that is gone or unreadable gets no digest, so that work on others goes on.
    """
    try:
        if rows:
            trace = reader.assemble(trace_id, rows)
        else:
            with database.reading() as connection:
                trace = reader.load(connection, trace_id)
    except UnknownTraceError:
        return Computed(trace_id, arrived_ns)
    except DamagedTraceError as error:
        log.warning("%s", error)
        return Computed(trace_id, arrived_ns)
    try:
        return _computed(trace_id, arrived_ns, digester.digest(trace))
    except Exception as error:
        # Only the type, since the message may quote the trace.
        log.warning("Trace %s could not be summarised: %s.", trace.trace_id, type(error).__name__)
        return Computed(trace_id, arrived_ns)


def save(database: Database, computed: Sequence[Computed], version: int, *, lock_timeout: float | None = None) -> None:
    """Index the traces that have received nothing since they were read.

    A trace without a digest is marked too, so that it is tried again only when it or the digester changes.
    """
    if not computed:
        return
    by_id = {each.trace_id: each for each in computed}
    with database.writing(by_id, lock_timeout=lock_timeout) as connection:
        stored = connection.execute(_TRACE_FACTS.where(traces.c.trace_id.in_(by_id)))
        current = [(by_id[row.trace_id], row) for row in stored if row.arrived_ns == by_id[row.trace_id].arrived_ns]
        trace_ids = [each.trace_id for each, _ in current]
        connection.execute(update(traces).where(traces.c.trace_id.in_(trace_ids)).values(digest_version=version))
        for table in (digests, tables.calls):
            database.delete(connection, table, trace_ids)
        database.insert(connection, digests, [_row(each, each.digest) for each, _ in current if each.digest])
        documents = []
        calls: list[Sequence[object]] = []
        for each, row in current:
            if row.listed_us is None:  # it has only log records so far
                continue
            labels = queries.trace_labels(row.service, row.parent_trace_id, each.digest)
            documents.append(Document(each.trace_id, row.listed_us, " ".join((*labels, each.terms)).rstrip()))
            if row.parent_trace_id is None:
                calls += call_rows(each.trace_id, row.service, row.listed_us, each.calls)
        database.insert(connection, tables.calls, calls)
        database.search.add(connection, documents)


def remove(database: Database, connection: Connection, trace_ids: Collection[bytes]) -> None:
    """Remove all that the index holds of these traces, under their locks."""
    for table in (digests, tables.calls):
        database.delete(connection, table, trace_ids)
    database.search.remove(connection, trace_ids)


def _computed(trace_id: bytes, arrived_ns: int, entry: IndexEntry) -> Computed:
    digest = _storable(entry.digest)
    tools = dict.fromkeys(call.tool for call in entry.calls) | entry.offered_tools
    packed = Packed(
        digest.input_preview,
        digest.output_preview,
        digest.agents,
        digest.failure,
        tuple(map(as_label, entry.models)),
        {as_label(name): hint for name, hint in tools.items()},
    )
    found = _terms(entry, digest)
    return Computed(trace_id, arrived_ns, digest, compress(msgpack.encode(packed), INGEST_LEVEL), found, entry.calls)


def _terms(entry: IndexEntry, digest: Digest) -> str:
    literal = queries.literal_texts(digest)
    texts = {*(each.text for each in entry.texts), *digest.agents} if entry.texts else literal
    # Most texts are ASCII, which is split far faster, and one that is not must not slow the others down.
    words = terms.words(" ".join(text for text in texts if text.isascii()))
    words |= terms.words(" ".join(text for text in texts if not text.isascii()))
    return " ".join([*queries.run_labels(entry, digest), *terms.ngrams(literal), *words])


def _row(computed: Computed, digest: Digest) -> list[object]:
    values = asdict(digest) | {"trace_id": computed.trace_id, "previews": computed.packed}
    return [values[column.name] for column in digests.columns]


def _storable(digest: Digest) -> Digest:
    failure = digest.failure
    return replace(
        digest,
        agent=digest.agent and as_label(digest.agent),
        agents=tuple(map(as_label, digest.agents)),
        model=digest.model and as_label(digest.model),
        conversation_id=digest.conversation_id and as_label(digest.conversation_id),
        user_id=digest.user_id and as_label(digest.user_id),
        experiment=digest.experiment and as_label(digest.experiment),
        failure=failure and replace(failure, name=as_label(failure.name), error=encodable(failure.error)),
        step_count=as_bigint(digest.step_count),
        input_tokens=as_bigint(digest.input_tokens),
        output_tokens=as_bigint(digest.output_tokens),
        cost=float(digest.cost) if digest.cost is not None and math.isfinite(digest.cost) else None,
        input_preview=encodable(digest.input_preview),
        output_preview=encodable(digest.output_preview),
    )

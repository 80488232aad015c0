"""Making digests and keeping them current."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import DecodeError, msgpack
from msgspec.structs import asdict, replace
from sqlalchemy import delete, select, update
from zstandard import ZstdError

from spanreplay.otlp.values import encodable
from spanreplay.store.backends.database import Database
from spanreplay.store.columns import as_bigint, as_label
from spanreplay.store.interface import DamagedTraceError, Digest, Digester, UnknownTraceError
from spanreplay.store.sql import reader
from spanreplay.store.sql.chunks import COMPACTION_LEVEL, compress, decompress
from spanreplay.store.tables import digests, traces

log = logging.getLogger(__name__)

MAX_BATCH = 200

_ARRIVALS = select(traces.c.trace_id, traces.c.arrived_ns)
_PLAIN_FIELDS = [name for name in Digest.__struct_fields__ if name in digests.columns]
_PREVIEWS = msgpack.Decoder(tuple[str, str])


class Computed(NamedTuple):
    trace_id: bytes
    arrived_ns: int  # as it was before the trace was read
    digest: Digest | None


def from_row(row: Mapping[Any, Any]) -> Digest | None:
    """The digest in a row that has the digests table's columns, unless they are empty or damaged."""
    if (previews := previews_in(row["previews"])) is None:
        return None
    given, answered = previews
    return Digest(input_preview=given, output_preview=answered, **{name: row[name] for name in _PLAIN_FIELDS})


def previews_in(column: bytes | None) -> tuple[str, str] | None:
    try:
        return None if column is None else _PREVIEWS.decode(decompress(column))
    except (ZstdError, DecodeError, UnicodeDecodeError):
        return None


def compute(database: Database, trace_id: bytes, digester: Digester) -> Digest | None:
    """None for a trace that is gone, damaged or beyond the digester: one trace must not stop work on the others."""
    try:
        with database.reading() as connection:
            trace = reader.load(connection, trace_id)
    except UnknownTraceError:
        return None
    except DamagedTraceError as error:
        log.warning("%s", error)
        return None
    try:
        return _storable(digester.digest(trace))
    except Exception as error:
        # Only the type, since the message may quote the trace.
        log.warning("Trace %s could not be summarised: %s.", trace.trace_id, type(error).__name__)
        return None


def save(database: Database, computed: Sequence[Computed], version: int, *, lock_timeout: float | None = None) -> None:
    """Keep the digests of the traces that have received nothing since they were read.

    A trace without a digest is marked too, so that it is tried again only when it or the digester changes.
    """
    if not computed:
        return
    trace_ids = [each.trace_id for each in computed]
    with database.writing(trace_ids, lock_timeout=lock_timeout) as connection:
        arrivals = set(map(tuple, connection.execute(_ARRIVALS.where(traces.c.trace_id.in_(trace_ids)))))
        current = {each.trace_id: each.digest for each in computed if (each.trace_id, each.arrived_ns) in arrivals}
        connection.execute(delete(digests).where(digests.c.trace_id.in_(current)))
        connection.execute(update(traces).where(traces.c.trace_id.in_(current)).values(digest_version=version))
        database.insert(connection, digests, [_row(key, digest) for key, digest in current.items() if digest])


def refresh(database: Database, digester: Digester, arrived_before_ns: int, limit: int) -> int:
    quiet = _ARRIVALS.where(traces.c.arrived_ns <= arrived_before_ns).order_by(traces.c.digest_version)
    due: dict[bytes, int] = {}
    with database.reading() as connection:
        # Two ranges rather than `!=`, which no index serves.
        for stale in (traces.c.digest_version < digester.version, traces.c.digest_version > digester.version):
            rows = connection.execute(quiet.where(stale).limit(min(limit, MAX_BATCH) - len(due)))
            due.update((row.trace_id, row.arrived_ns) for row in rows)
    computed = [Computed(key, arrived_ns, compute(database, key, digester)) for key, arrived_ns in due.items()]
    save(database, computed, digester.version)
    return len(computed)


def _row(trace_id: bytes, digest: Digest) -> list[object]:
    previews = compress(msgpack.encode((digest.input_preview, digest.output_preview)), COMPACTION_LEVEL)
    values = asdict(digest) | {"trace_id": trace_id, "previews": previews}
    return [values[column.name] for column in digests.columns]


def _storable(digest: Digest) -> Digest:
    return replace(
        digest,
        agent=digest.agent and as_label(digest.agent),
        model=digest.model and as_label(digest.model),
        step_count=as_bigint(digest.step_count),
        input_tokens=as_bigint(digest.input_tokens),
        output_tokens=as_bigint(digest.output_tokens),
        cost=float(digest.cost) if digest.cost is not None and math.isfinite(digest.cost) else None,
        input_preview=encodable(digest.input_preview),
        output_preview=encodable(digest.output_preview),
    )

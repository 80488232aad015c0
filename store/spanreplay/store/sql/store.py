"""The store in a SQL database."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanreplay.otlp import Trace
from spanreplay.otlp.signals import OtlpRequest, Signal
from spanreplay.redaction.records import Masker
from spanreplay.store.backends.database import Database
from spanreplay.store.interface import Digester, Found, KnownNames, Pin, Store, TraceFilter, TraceSummary, Written
from spanreplay.store.sql import (
    compaction,
    digests,
    listing,
    masks,
    names,
    passages,
    pins,
    reader,
    tokens,
    tools,
    totals,
)
from spanreplay.store.sql.backlog import QUIET, Backlog, ago_ns, has_work_for, index_batch, measure_backlog
from spanreplay.store.sql.batch import take_apart
from spanreplay.store.sql.charges import LiveCharges
from spanreplay.store.sql.experiments import SqlExperiments
from spanreplay.store.sql.schema import ensure_current
from spanreplay.store.sql.writer import Writer
from spanreplay.store.tokens import Token
from spanreplay.store.tools import CallQuery, SeenTool, StoredCall, ToolSetting

_MOMENT_SECONDS = 0.01


class SqlStore(Store):
    """A store in a SQL database, with the upkeep that only its owner can do. Only retention uses `database`."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._writer = Writer(database)
        try:
            ensure_current(database)
        except BaseException:
            database.close()
            raise

    @property
    def location(self) -> str:
        return self.database.location

    @property
    def experiments(self) -> SqlExperiments:
        return SqlExperiments(self.database)

    @property
    def live_charges(self) -> LiveCharges:
        return LiveCharges(self.database)

    @property
    def lock_timeout(self) -> float:
        """How many seconds a call waits for a lock."""
        return self.database.lock_timeout

    def write(self, request: ExportTraceServiceRequest | ExportLogsServiceRequest) -> Written:
        return self._writer.write(take_apart(request))

    def masker(self) -> Masker | None:
        """The store's masking rules, if it has any."""
        return masks.load_masker(self.database)

    def totals(self, signal: Signal, trace_ids: Sequence[bytes]) -> dict[bytes, tuple[int, int]]:
        """Return the count of each stored trace's spans or log records, and their bytes before compression."""
        return totals.totals(self.database, signal, trace_ids)

    def which_are_new(self, request: OtlpRequest) -> list[bool]:
        """For each record of the request, in order, whether writing it would add it."""
        return totals.which_are_new(self.database, request)

    def wait_for_locks(self, wait: bool) -> None:
        """Choose whether work that meets a lock waits the usual time for it, or only a moment."""
        self.database.lock_timeout = type(self.database).lock_timeout if wait else _MOMENT_SECONDS

    def resolve(self, reference: str) -> str:
        with self.database.reading() as connection:
            return reader.resolve(connection, reference).hex()

    def load(self, reference: str) -> Trace:
        with self.database.reading() as connection:
            return reader.load(connection, reader.resolve(connection, reference))

    def summary(self, reference: str) -> TraceSummary:
        with self.database.reading() as connection:
            return listing.summary(connection, reader.resolve(connection, reference))

    def children(self, reference: str) -> list[str]:
        with self.database.reading() as connection:
            return [child.hex() for child in reader.children(connection, reader.resolve(connection, reference))]

    def descendants(self, reference: str) -> list[str]:
        """List a trace's reruns, and theirs, each after its parent."""
        with self.database.reading() as connection:
            family = reader.family(self.database, connection, reader.resolve(connection, reference))
        return [trace_id.hex() for trace_id in family[1:]]

    def find(self, wanted: TraceFilter, digester: Digester) -> list[TraceSummary]:
        return self.find_within(math.inf, wanted, digester).page

    def find_within(self, seconds: float, wanted: TraceFilter, digester: Digester) -> Found:
        """Like `find`, but stop indexing after about this long, and report how far down the list it got."""
        spellings = masks.spellings(self.database, wanted)
        return listing.merged([self._find_spelling(seconds, each, digester) for each in spellings], wanted.limit)

    def _find_spelling(self, seconds: float, wanted: TraceFilter, digester: Digester) -> Found:
        found = listing.find(self.database, wanted, digester, seconds)
        if wanted.passages and wanted.search:
            page = [passages.with_passage(self.database, each, wanted.search, digester) for each in found.page]
            return found._replace(page=page)
        return found

    def count_by_time(
        self, wanted: TraceFilter, digester: Digester, origin: datetime, period: timedelta
    ) -> Counter[int]:
        """How many matching traces started in each period, numbered from the one that begins at `origin`."""
        spellings = masks.spellings(self.database, wanted)
        return sum(
            (listing.count_by_time(self.database, each, digester, origin, period) for each in spellings), Counter()
        )

    def masked_spellings(self, text: str) -> list[str]:
        masker = masks.load_masker(self.database, also_without_rules=True)
        return masker.spellings(text)[1:] if masker else []

    def known_names(self) -> KnownNames:
        with self.database.reading() as connection:
            return names.known_names(connection)

    def tools_seen(self, digester: Digester) -> list[SeenTool]:
        listing.catch_up(self.database, digester)
        with self.database.reading() as connection:
            return names.tools_seen(connection)

    def same_calls(self, wanted: CallQuery, digester: Digester) -> list[StoredCall]:
        listing.catch_up(self.database, digester, wanted.service)
        with self.database.reading() as connection:
            return tools.same_calls(connection, wanted)

    def tool_settings(self) -> list[ToolSetting]:
        with self.database.reading() as connection:
            return tools.settings(connection)

    def set_tool_setting(self, setting: ToolSetting) -> ToolSetting:
        return tools.put_setting(self.database, setting)

    def remove_tool_setting(self, pattern: str, agent: str | None = None) -> ToolSetting:
        return tools.remove_setting(self.database, pattern, agent)

    def pin(self, reference: str, reason: str = "", until: datetime | None = None) -> Pin:
        return pins.place(self.database, bytes.fromhex(self.resolve(reference)), reason, until)

    def unpin(self, reference: str) -> Pin | None:
        return pins.remove(self.database, bytes.fromhex(self.resolve(reference)))

    def pin_of(self, reference: str) -> Pin | None:
        with self.database.reading() as connection:
            return pins.of(connection, reader.resolve(connection, reference))

    def digest_quiet(self, digester: Digester, *, quiet: timedelta = QUIET, limit: int = digests.MAX_BATCH) -> int:
        """Index one batch of the traces that have ended or got nothing for `quiet`. Call until it returns 0."""
        return index_batch(self.database, digester, quiet, limit)

    def backlog(self, digester: Digester) -> Backlog:
        """Count the traces that await indexing."""
        return measure_backlog(self.database, digester.version)

    def has_work_for(self, workers: int, digester: Digester) -> bool:
        """Whether enough traces are due for indexing to keep this many workers busy."""
        return has_work_for(self.database, digester.version, workers)

    @property
    def has_one_writer(self) -> bool:
        return self.database.has_one_writer

    @property
    def has_claims(self) -> bool:
        """Whether several index workers can keep out of each other's traces."""
        return self.database.has_claims

    def compact_quiet(self, *, quiet: timedelta = QUIET, limit: int = compaction.MAX_BATCH) -> int:
        """Compact one batch of the traces that need it and got nothing for `quiet`. Call until it returns 0."""
        return compaction.compact(self.database, ago_ns(quiet), limit)

    def disk_bytes(self) -> int:
        with self.database.reading() as connection:
            return self.database.disk_bytes(connection)

    def reclaim(self) -> None:
        """Give the space of deleted rows back to the file system."""
        self.database.reclaim()

    def create_token(self, name: str, scopes: Iterable[str], lifetime: timedelta | None = None) -> tuple[Token, str]:
        """Return the new token and its secret, which cannot be had again."""
        return tokens.create_token(self.database, name, scopes, lifetime)

    def tokens_by_hash(self) -> dict[bytes, Token]:
        """Every token, oldest first. Revoked ones are kept, so that a store that ever had a token stays closed."""
        return tokens.tokens_by_hash(self.database)

    def revoke_token(self, reference: str) -> Token:
        """Revoke a token by its id, name or secret. Revoking it again changes nothing."""
        return tokens.revoke_token(self.database, reference)

    def close(self) -> None:
        self.database.close()

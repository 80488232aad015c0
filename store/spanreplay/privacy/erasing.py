"""Deleting all that a store holds of one user or one conversation."""

from __future__ import annotations

import secrets
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from spanreplay.errors import UsageError
from spanreplay.otlp.lineage import BORROWED_KEY
from spanreplay.privacy.values import Erased, EraseRequest, ServiceCount
from spanreplay.retention import Sweep, history, removal
from spanreplay.retention.deleting import remove_family
from spanreplay.retention.facts import TraceFacts
from spanreplay.retention.removal import Remover
from spanreplay.store.interface import Digester, TraceFilter, TraceSummary, UnknownTraceError
from spanreplay.store.sql import experiments, reader
from spanreplay.store.sql.store import SqlStore
from spanreplay.store.tables import traces

OUT_OF_REACH = ("backups", "exports", "case files", "exporters' spools")
_ALL = 2**31 - 1


def require_one_subject(request: EraseRequest) -> None:
    named = [each for each in (request.user, request.conversation) if each is not None]
    if len(named) != 1 or not named[0].strip():
        raise UsageError("Say whose traces to erase, with either --user ID or --conversation ID.")


def _typed_text_stays(experiment_names: Iterable[str]) -> Iterator[str]:
    for name in sorted(experiment_names):
        yield (
            f"Experiment {name} also tried other runs, and keeps the change and the checks that were typed for it. "
            f"If those name the user, run: spanreplay experiment delete {name}"
        )


class Eraser:
    def __init__(self, store: SqlStore, digester: Digester) -> None:
        self._store, self._database, self._digester = store, store.database, digester

    def erase(self, request: EraseRequest, by: str) -> Erased:
        """Borrowers go before what they borrowed from, so that running it again after a kill still finds them."""
        require_one_subject(request)
        started_at, began = datetime.now(UTC), time.monotonic()
        own = self._own_traces(request)
        borrowers = list(self._borrowers(own))
        roots = [*(bytes.fromhex(rerun.trace_id) for rerun in borrowers), *own]
        with self._database.reading() as connection:
            everyone = {member for root in roots for member in reader.family(self._database, connection, root)}
            tried_in = experiments.names_among(self._database, connection, everyone)
        erased = self._count(everyone, request.dry_run)
        if request.dry_run:
            return erased
        for rerun in borrowers:
            if rerun.digest and rerun.digest.experiment:
                experiments.remove_entries_naming(self._database, rerun.digest.experiment, rerun.trace_id)
        remover = Remover(self._database)
        gone: list[TraceFacts] = []
        for trace_id in roots:
            with suppress(UnknownTraceError):  # it went with an earlier family
                gone += remove_family(self._database, remover, trace_id, force=True, cascade=True)
        staying = experiments.remove_if_empty(self._database, tried_in)  # its checks may name what was erased
        remover.clear_tombstones()
        entry = Sweep(
            sweep_id=secrets.token_hex(8),
            started_at=started_at,
            seconds=time.monotonic() - began,
            state="finished",
            traces=len(gone),
            spans=sum(facts.spans for facts in gone),
            bytes=sum(facts.size for facts in gone),
            erased_by=by,
        )
        remover.transact(lambda connection: history.record(connection, entry))
        return replace(erased, traces=len(gone), warnings=(*_typed_text_stays(staying), *remover.reclaim_disk()))

    def _find(self, wanted: TraceFilter) -> list[TraceSummary]:
        return self._store.find(replace(wanted, with_experiments=True, limit=_ALL), self._digester)

    def _own_traces(self, request: EraseRequest) -> list[bytes]:
        found = self._find(TraceFilter(user=request.user, conversation=request.conversation, service=request.service))
        unnamed = self._turns_without_a_user(found) if request.user is not None else ()
        return [bytes.fromhex(trace.trace_id) for trace in (*unnamed, *found)]

    def _turns_without_a_user(self, found: Iterable[TraceSummary]) -> Iterator[TraceSummary]:
        """Some applications name the user in a conversation's first turn only."""
        known = {(each.service, each.digest.conversation_id, each.digest.user_id) for each in found if each.digest}
        for service, conversation_id, user_id in known:
            if conversation_id is None:
                continue
            everywhere = self._find(TraceFilter(conversation=conversation_id, service=service))
            turns = [(turn, turn.digest and turn.digest.user_id) for turn in everywhere if turn.service == service]
            if {user for _, user in turns} <= {user_id, None}:
                yield from (turn for turn, user in turns if user is None)

    def _borrowers(self, trace_ids: Iterable[bytes]) -> Iterator[TraceSummary]:
        for trace_id in trace_ids:
            for rerun in self._find(TraceFilter(attributes=((BORROWED_KEY, trace_id.hex()),), reruns=True)):
                yield from (*self._later_turns(rerun), rerun)

    def _later_turns(self, rerun: TraceSummary) -> list[TraceSummary]:
        """The later turns of a conversation's rerun have what it borrowed in their history."""
        if not (rerun.digest and rerun.digest.conversation_id):
            return []
        return self._find(TraceFilter(conversation=rerun.digest.conversation_id, since=rerun.started_at, reruns=True))

    def _count(self, everyone: Collection[bytes], dry_run: bool) -> Erased:
        database = self._database
        with database.reading() as connection:
            services = Counter(service for _, service in database.look_up(connection, traces.c.service, everyone))
            parents = database.look_up(connection, traces.c.parent_trace_id, everyone)
            pinned = removal.pinned_among(database, connection, everyone)
        return Erased(
            dry_run=dry_run,
            traces=services.total(),
            reruns=sum(parent is not None for _, parent in parents),
            pinned=len(pinned),
            services=tuple(ServiceCount(*each) for each in services.most_common()),
            out_of_reach=OUT_OF_REACH,
        )

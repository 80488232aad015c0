"""Conversations as the index knows them: which runs share an id, in which order, and whose they are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Unpack

from msgspec.structs import replace

from spanreplay.catalog.listing import FilterKeywords, every_match, filter_of, opened
from spanreplay.catalog.values import ConversationSummary
from spanreplay.store import Digest, Store, TraceSummary
from spanreplay.store.interface import TraceFilter


def find_conversations(
    *, store: Store | str | Path | None = None, reruns: bool = False, **filters: Unpack[FilterKeywords]
) -> list[ConversationSummary]:
    """The conversations that `spanreplay conversations` gives: those with a turn that matches, newest first."""
    wanted = replace(filter_of(**filters), reruns=reruns)
    with opened(store) as source:
        return matching_conversations(source, wanted)


def matching_conversations(store: Store, wanted: TraceFilter) -> list[ConversationSummary]:
    """Each is whole, also where the filter picks only one of its turns. They are in the order of those turns."""
    return [conversation for conversation, _ in page_of_conversations(store, wanted)]


def page_of_conversations(store: Store, wanted: TraceFilter) -> list[tuple[ConversationSummary, TraceSummary]]:
    """Each comes with its newest matching turn, which gives it its place. The next page starts `before` the last."""
    return list(islice(_matching(store, wanted), wanted.limit))


def conversations_with_id(
    store: Store, conversation_id: str, *, service: str | None = None, user: str | None = None
) -> list[ConversationSummary]:
    """Every conversation that an id may mean, newest first. Ids such as 1 repeat across services and users.

    A turn that names no user counts as that of the id's only user in its service. Reruns are turns only of a
    conversation that has no original.
    """
    wanted = TraceFilter(conversation=conversation_id, service=service, with_experiments=True)
    by_service: dict[str | None, list[TraceSummary]] = defaultdict(list)
    for trace in every_match(store, wanted):
        by_service[trace.service].append(trace)
    found = [conversation for traces in by_service.values() for conversation in _by_user(traces)]
    if user is not None:  # the store decides, since it may hold the id masked
        of_user = {trace.trace_id for trace in every_match(store, replace(wanted, user=user))}
        found = [each for each in found if of_user.intersection(each.trace_ids)]
    return sorted(found, key=lambda each: each.last_turn_at, reverse=True)


def _matching(store: Store, wanted: TraceFilter) -> Iterator[tuple[ConversationSummary, TraceSummary]]:
    unlisted: dict[str, ConversationSummary] = {}  # by the id of each turn
    looked_up: set[tuple[str | None, str]] = set()
    turns = replace(wanted, in_conversation=True, reruns=bool(wanted.reruns))
    for trace in every_match(store, turns, first_page=4 * wanted.limit):
        conversation_id = _digest(trace).conversation_id or ""
        if (trace.service, conversation_id) not in looked_up:
            looked_up.add((trace.service, conversation_id))
            for each in conversations_with_id(store, conversation_id, service=trace.service):
                if each.service == trace.service:
                    unlisted |= dict.fromkeys(each.trace_ids, each)
        if conversation := unlisted.get(trace.trace_id):
            for trace_id in conversation.trace_ids:
                del unlisted[trace_id]
            if not _is_on_earlier_page(store, turns, conversation, trace):
                yield conversation, trace


def _is_on_earlier_page(store: Store, wanted: TraceFilter, found: ConversationSummary, turn: TraceSummary) -> bool:
    """Whether a later turn than this one matches too, and comes before the page's start."""
    if wanted.before is None or turn.trace_id == found.trace_ids[-1]:
        return False
    later = found.trace_ids[found.trace_ids.index(turn.trace_id) + 1 :]
    of_its_id = replace(wanted, before=None, conversation=found.conversation_id)
    return any(trace.trace_id in later for trace in every_match(store, of_its_id))


def _by_user(newest_first: Sequence[TraceSummary]) -> Iterator[ConversationSummary]:
    turns = [trace for trace in newest_first if trace.parent_trace_id is None] or newest_first
    users = {_digest(turn).user_id for turn in turns} - {None}
    only_user = users.pop() if len(users) == 1 else None
    by_user: dict[str | None, list[TraceSummary]] = defaultdict(list)
    for turn in reversed(turns):
        by_user[_digest(turn).user_id or only_user].append(turn)
    return (_summary(user_id, own) for user_id, own in by_user.items())


def _summary(user_id: str | None, turns: Sequence[TraceSummary]) -> ConversationSummary:
    digests = [_digest(turn) for turn in turns]
    costs = [digest.cost for digest in digests if digest.cost is not None]
    return ConversationSummary(
        conversation_id=digests[0].conversation_id or "",
        service=turns[0].service,
        user_id=user_id,
        agents=tuple(dict.fromkeys(name for digest in digests for name in digest.agents)),
        turn_count=len(turns),
        failed_turns=sum(digest.failed for digest in digests),
        started_at=turns[0].started_at,
        last_turn_at=turns[-1].started_at,
        cost=sum(costs) if costs else None,
        input_preview=digests[0].input_preview,
        output_preview=digests[-1].output_preview,
        trace_ids=tuple(turn.trace_id for turn in turns),
    )


def _digest(trace: TraceSummary) -> Digest:
    return trace.digest or Digest()

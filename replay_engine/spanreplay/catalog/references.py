"""References: a trace id, a prefix of one, a traceparent, or conversation:ID."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from spanreplay.catalog.conversations import conversations_with_id
from spanreplay.catalog.digests import DIGESTER
from spanreplay.catalog.values import ConversationSummary
from spanreplay.errors import UsageError
from spanreplay.recording import Recording
from spanreplay.recording.conversation import REFERENCE_PREFIX, Conversation
from spanreplay.recording.read import read_trace
from spanreplay.store import DamagedTraceError, Store, UnknownTraceError
from spanreplay.text.inert import one_line

_MOST_NAMED = 5


class AmbiguousConversationError(UsageError):
    """An id such as 1 is that of several conversations."""

    def __init__(self, conversation_id: str, found: list[ConversationSummary]) -> None:
        self.found = found
        named = [f"service {each.service or '(none)'}, user {each.user_id or '(none)'}" for each in found[:_MOST_NAMED]]
        more = "; and more" if len(found) > _MOST_NAMED else ""
        options = ["--service"] if len({each.service for each in found}) > 1 else []
        options += ["--user"] if len({each.user_id for each in found}) > 1 else []
        super().__init__(
            one_line(f"{len(found)} conversations have the id {conversation_id:.80}: {'; '.join(named)}{more}.")
            + f" Say which with {' or '.join(options)}."
        )


def conversation_id_in(reference: object) -> str | None:
    """Return the id in `conversation:ID`, or None for any other reference."""
    if not isinstance(reference, str) or not reference.lstrip().lower().startswith(REFERENCE_PREFIX):
        return None
    if not (conversation_id := reference.strip()[len(REFERENCE_PREFIX) :]):
        raise UsageError("Give an id after conversation:, as `spanreplay conversations` lists them.")
    return conversation_id


def find_conversation(
    store: Store, conversation_id: str, *, service: str | None = None, user: str | None = None
) -> ConversationSummary:
    """Return the one conversation that an id means. An empty `service` or `user` asks for one that names none."""
    found = conversations_with_id(store, conversation_id, service=service or None, user=user or None)
    found = [each for each in found if not ((service == "" and each.service) or (user == "" and each.user_id))]
    if len(found) > 1:
        raise AmbiguousConversationError(conversation_id, found)
    if not found:
        narrowed = " for that service and user" if service is not None or user is not None else ""
        raise UnknownTraceError(
            one_line(f"There is no conversation {conversation_id:.80}{narrowed} in {store.location}.")
            + " `spanreplay conversations` lists them."
        )
    return found[0]


def conversation_named(
    store: Store, reference: str, *, service: str | None = None, user: str | None = None
) -> ConversationSummary | None:
    """Return the conversation that a reference names, or None if it names a trace."""
    if (conversation_id := conversation_id_in(reference)) is None:
        return None
    return find_conversation(store, conversation_id, service=service, user=user)


def trace_ids_of(store: Store, reference: str, *, service: str | None = None, user: str | None = None) -> list[str]:
    """Return the whole id of a trace, or those of a conversation's turns in order."""
    found = conversation_named(store, reference, service=service, user=user)
    return list(found.trace_ids) if found else [store.resolve(reference)]


def read_conversation(store: Store, summary: ConversationSummary) -> Conversation:
    return read_turns(store, summary.conversation_id, summary.trace_ids)


def read_turns(store: Store, conversation_id: str, trace_ids: Sequence[str]) -> Conversation:
    turns = tuple(read_trace(store.load(trace_id)) for trace_id in trace_ids)
    # A request that only shares the session's id, such as a page view, is no turn. One that lacks content is.
    runs = tuple(turn for turn in turns if turn.steps)
    return Conversation(conversation_id=conversation_id, turns=runs or turns)


def read_reference(
    store: Store, reference: str, *, service: str | None = None, user: str | None = None
) -> Recording | Conversation:
    """Read a run or a conversation. `service` and `user` say which conversation an id means."""
    found = conversation_named(store, reference, service=service, user=user)
    return read_conversation(store, found) if found else read_trace(store.load(reference))


def original_of(store: Store, rerun: Conversation) -> Conversation | None:
    """Return the conversation that this one is a rerun of, as far as it is still stored."""
    for parent_id in (turn.lineage.parent_trace_id for turn in rerun.turns if turn.lineage):
        try:
            parent = read_trace(store.load(parent_id))
        except UnknownTraceError:
            continue
        for found in conversations_with_id(store, parent.conversation_id or "", service=parent.service):
            if parent_id in found.trace_ids:
                return read_conversation(store, found)
    return None


class StoredRerun(NamedTuple):
    trace_id: str
    conversation_id: str | None
    experiment: str | None


def reruns_of(store: Store, trace_id: str) -> Iterator[StoredRerun]:
    """Yield a trace's reruns, oldest first. Every rerun of a whole conversation has one of its first turn."""
    for child in store.children(trace_id):
        try:
            digest = store.summary(child).digest or DIGESTER.digest(store.load(child)).digest
        except UnknownTraceError:  # a sweep has just taken it
            continue
        except DamagedTraceError:
            yield StoredRerun(child, None, None)
        else:
            yield StoredRerun(child, digest.conversation_id, digest.experiment)

"""The operations on a trace, for conversation:ID in the place of its id. The readers are imported on first use."""

from __future__ import annotations

from typing import Annotated, Any

from msgspec import Meta, Struct
from starlette.responses import Response

from spanreplay.catalog import conversation_retention
from spanreplay.catalog.conversation_retention import ConversationExplanation
from spanreplay.catalog.values import ConversationPins, ConversationSummary
from spanreplay.receiver.files.export import encode_traces
from spanreplay.receiver.routes import JSON
from spanreplay.retention import Deleted, Retention
from spanreplay.service.api.operation import Operation
from spanreplay.service.indexing import digester
from spanreplay.store import Store
from spanreplay.store.remote.contract import PinRequest

_PATH = "/traces/conversation:{conversation_id:path}"


class WhichConversation(Struct, frozen=True, forbid_unknown_fields=True):
    service: Annotated[str | None, Meta(description="Where conversations share an id: this service's.")] = None
    user: Annotated[str | None, Meta(description="Where conversations share an id: this user's.")] = None


class DeleteConversationQuery(WhichConversation, frozen=True, forbid_unknown_fields=True):
    force: Annotated[bool, Meta(description="Also if a turn is pinned or has reruns.")] = False
    cascade: Annotated[bool, Meta(description="Delete the turns' reruns too.")] = False


class ConversationLinks(Struct, frozen=True):
    """The conversation that this one is a rerun of, if that is stored, and its own reruns, oldest first."""

    conversation_id: str
    parent_conversation_id: str | None
    children: list[str]


def get_conversation(store: Store, conversation_id: str, query: WhichConversation) -> ConversationSummary:
    """Summarise a conversation without reading it."""
    from spanreplay.catalog.references import find_conversation

    return find_conversation(store, conversation_id, service=query.service, user=query.user)


def get_turns(store: Store, conversation_id: str, query: WhichConversation) -> dict[str, Any]:
    """Read a conversation with its turns and gaps, as `spanreplay show --json` does."""
    from spanreplay.catalog.references import read_conversation
    from spanreplay.catalog.reports import stored_conversation_json

    return stored_conversation_json(store, read_conversation(store, get_conversation(store, conversation_id, query)))


def get_conversation_spans(store: Store, conversation_id: str, query: WhichConversation) -> Response:
    """Fetch the spans and log records of every turn, as one OTLP/JSON object."""
    traces = [store.load(each) for each in get_conversation(store, conversation_id, query).trace_ids]
    return Response(encode_traces(traces, "json"), media_type=JSON)


def get_conversation_links(store: Store, conversation_id: str, query: WhichConversation) -> ConversationLinks:
    """Name a conversation's original and its reruns."""
    from spanreplay.catalog.references import original_of, read_conversation, reruns_of

    conversation = read_conversation(store, get_conversation(store, conversation_id, query))
    original = original_of(store, conversation)
    reruns = [each.conversation_id for each in reruns_of(store, conversation.trace_ids[0]) if each.conversation_id]
    return ConversationLinks(conversation.conversation_id, original.conversation_id if original else None, reruns)


def get_conversation_pins(store: Store, conversation_id: str, query: WhichConversation) -> ConversationPins:
    """Show each turn's pin, if one is in force."""
    return conversation_retention.pins_of(store, get_conversation(store, conversation_id, query))


def pin_conversation(
    store: Store, conversation_id: str, query: WhichConversation, body: PinRequest
) -> ConversationPins:
    """Keep each turn that is stored by now from every sweep."""
    return conversation_retention.pin_turns(
        store, get_conversation(store, conversation_id, query), body.reason, body.until
    )


def unpin_conversation(store: Store, conversation_id: str, query: WhichConversation) -> ConversationPins:
    """Remove each turn's pin. The reply holds the pins that they had."""
    return conversation_retention.unpin_turns(store, get_conversation(store, conversation_id, query))


def explain_conversation(store: Store, conversation_id: str, query: WhichConversation) -> ConversationExplanation:
    """Say how long each turn is kept, and why."""
    found = get_conversation(store, conversation_id, query)
    return conversation_retention.explain_turns(found, Retention(store, digester()).explain)


def delete_conversation(store: Store, conversation_id: str, query: DeleteConversationQuery) -> Deleted:
    """Delete a conversation's turns for good."""
    found, delete = get_conversation(store, conversation_id, query), Retention(store, digester()).delete
    return conversation_retention.delete_turns(store, found, delete, force=query.force, cascade=query.cascade)


# An id may hold slashes, so the longer paths come first, and all of them before those of a trace.
OPERATIONS = (
    Operation("GET", f"{_PATH}/run", "read", get_turns),
    Operation("GET", f"{_PATH}/spans", "read", get_conversation_spans),
    Operation("GET", f"{_PATH}/links", "read", get_conversation_links),
    Operation("GET", f"{_PATH}/retention", "read", explain_conversation),
    Operation("GET", f"{_PATH}/pin", "read", get_conversation_pins),
    Operation("PUT", f"{_PATH}/pin", "write", pin_conversation),
    Operation("DELETE", f"{_PATH}/pin", "write", unpin_conversation),
    Operation("GET", _PATH, "read", get_conversation),
    Operation("DELETE", _PATH, "admin", delete_conversation),
)

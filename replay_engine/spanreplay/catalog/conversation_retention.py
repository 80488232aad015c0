"""A store's retention, applied to all the turns of a conversation."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, cast

from msgspec import Struct

from spanreplay.catalog.values import ConversationPins, ConversationSummary, TurnPin
from spanreplay.errors import UsageError
from spanreplay.retention import Deleted, Explanation, Retention
from spanreplay.store import Store


class ConversationExplanation(Struct, frozen=True):
    """How long each turn is kept, and why. Policies judge the turns one by one."""

    conversation_id: str
    turns: list[Explanation]


if TYPE_CHECKING:
    from spanreplay.retention.remote import RemoteRetention


def explain_turns(found: ConversationSummary, explain: Callable[[str], Explanation]) -> ConversationExplanation:
    return ConversationExplanation(found.conversation_id, [explain(each) for each in found.trace_ids])


def pins_of(store: Store, found: ConversationSummary) -> ConversationPins:
    return ConversationPins(found.conversation_id, [TurnPin(each, store.pin_of(each)) for each in found.trace_ids])


def pin_turns(store: Store, found: ConversationSummary, reason: str, until: datetime | None) -> ConversationPins:
    turns = [TurnPin(each, store.pin(each, reason, until)) for each in found.trace_ids]
    return ConversationPins(found.conversation_id, turns)


def unpin_turns(store: Store, found: ConversationSummary) -> ConversationPins:
    """Return the pins that the turns had."""
    return ConversationPins(found.conversation_id, [TurnPin(each, store.unpin(each)) for each in found.trace_ids])


def delete_turns(
    store: Store, found: ConversationSummary, delete: Callable[..., Deleted], *, force: bool, cascade: bool
) -> Deleted:
    """`delete` is that of the store's retention. What it would refuse of any turn is refused before the first goes."""
    if not force:
        for number, trace_id in enumerate(found.trace_ids, 1):
            _require_deletable(store, number, trace_id, cascade)
    each = [delete(trace_id, force=force, cascade=cascade) for trace_id in found.trace_ids]
    return Deleted(
        trace_ids=tuple(dict.fromkeys([*found.trace_ids, *(gone for one in each for gone in one.trace_ids)])),
        traces=sum(one.traces for one in each),
        spans=sum(one.spans for one in each),
        bytes=sum(one.bytes for one in each),
        warnings=tuple(dict.fromkeys(warning for one in each for warning in one.warnings)),
    )


def _require_deletable(store: Store, number: int, trace_id: str, cascade: bool) -> None:
    family = [trace_id]
    for member in family:  # grows on the way, to reach reruns of reruns
        if store.pin_of(member):
            what = "is pinned" if member == trace_id else f"has a pinned rerun, {member}"
            raise UsageError(f"Turn {number} {what}, so nothing was deleted. Unpin it, or give --force.")
        family += [child for child in store.children(member) if child not in family]
        if family[1:] and not cascade:
            raise UsageError(
                f"Turn {number} has reruns, so nothing was deleted. Give --cascade to delete them too, "
                "or --force to leave them without their original."
            )


def retention_of(store: Store) -> Retention | RemoteRetention:
    """Return the retention of a local store, or of a service's."""
    from spanreplay.store.sql.store import SqlStore

    if isinstance(store, SqlStore):
        from spanreplay.catalog.digests import DIGESTER  # a service that imports this must start without the readers

        return Retention(store, DIGESTER)
    from spanreplay.retention.remote import RemoteRetention
    from spanreplay.store.remote.client import RemoteStore

    return RemoteRetention(cast(RemoteStore, store).connection)

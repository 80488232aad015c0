"""Picking an experiment's items, and reading one back."""

from __future__ import annotations

import pickle
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from spanreplay.catalog.conversations import conversations_with_id
from spanreplay.catalog.references import conversation_id_in, find_conversation, read_turns
from spanreplay.catalog.values import ConversationSummary
from spanreplay.errors import UsageError
from spanreplay.experiments.records import ItemFacts, ItemRecord
from spanreplay.recording import Recording
from spanreplay.recording.conversation import REFERENCE_PREFIX, Conversation
from spanreplay.recording.read import read_trace
from spanreplay.store import Store, TraceSummary

Pick: TypeAlias = str | TraceSummary | ConversationSummary

_MOST_PACKED_BYTES = 32 * 2**20


def checksum(text: str) -> int:
    """Return a checksum that shows when a text has changed, and is too short to reveal the text."""
    return zlib.crc32(text.encode(errors="replace")) & 0xFFFF


@dataclass(frozen=True)
class Selection:
    """The rule that picks the items. It is applied once: a continued experiment keeps the items that it has."""

    words: str  # the same for the same command, whenever it is given
    pick: Callable[[Store], Iterable[Pick]]

    @classmethod
    def of(cls, runs: Iterable[Pick], *, whole_conversations: bool = False) -> Selection:
        """With `whole_conversations`, a run stands for the conversation that it is a turn of."""
        picks = [runs] if isinstance(runs, str) else list(runs)
        words = " ".join(sorted(map(_name_of, picks)))
        if whole_conversations:
            return cls(f"conversations {words}", lambda store: [_whole(store, pick) for pick in picks])
        return cls(words, lambda _: picks)

    def items(self, store: Store) -> list[ItemRecord]:
        items: dict[str, ItemRecord] = {}
        for pick in self.pick(store):
            item = _item(store, pick, len(items))
            if items.setdefault(item.trace_id, item).facts.trace_ids != item.facts.trace_ids:
                raise UsageError(f"Run {item.trace_id} is given both alone and with its conversation. Leave one out.")
        if not items:
            raise UsageError("An experiment needs at least one run.")
        return list(items.values())


def _name_of(pick: object) -> str:
    if isinstance(pick, str):
        return pick
    if isinstance(pick, TraceSummary | ConversationSummary):
        return pick.trace_id if isinstance(pick, TraceSummary) else pick.trace_ids[0]
    raise UsageError(f"Give a reference, or what find_traces or find_conversations returns, not {pick!r:.80}.")


def _whole(store: Store, pick: Pick) -> Pick:
    return conversation_around(store, pick) if isinstance(pick, str) and conversation_id_in(pick) is None else pick


def conversation_around(store: Store, reference: str) -> str | ConversationSummary:
    """Return the conversation that a run is a turn of, if any. Its id alone may mean several."""
    run = read_trace(store.load(reference))
    found = conversations_with_id(store, run.conversation_id, service=run.service) if run.conversation_id else []
    return next((each for each in found if run.trace_id in each.trace_ids), reference)


def _item(store: Store, pick: Pick, place: int) -> ItemRecord:
    if isinstance(pick, str) and (conversation_id := conversation_id_in(pick)) is not None:
        pick = find_conversation(store, conversation_id)
    if isinstance(pick, ConversationSummary):
        facts = ItemFacts(place=place, trace_ids=pick.trace_ids, conversation=True)
        return ItemRecord(facts, {"reference": REFERENCE_PREFIX + pick.conversation_id})
    trace_id = store.resolve(pick) if isinstance(pick, str) else pick.trace_id
    return ItemRecord(ItemFacts(place=place, trace_ids=(trace_id,)))


class ItemReader:
    """Reads each item twice, to plan it and to run it. In between it keeps them packed, as far as they fit."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._packed: dict[str, bytes] = {}
        self._room = _MOST_PACKED_BYTES

    def read(self, item: ItemRecord) -> Recording | Conversation:
        if packed := self._packed.pop(item.trace_id, None):
            for trace_id in item.facts.trace_ids:
                self.store.resolve(trace_id)  # no rerun may bring back what was erased meanwhile
            subject: Recording | Conversation = pickle.loads(zlib.decompress(packed))
            return subject
        subject = _read(self.store, item)
        if self._room > 0:
            self._packed[item.trace_id] = packed = zlib.compress(pickle.dumps(subject), 1)
            self._room -= len(packed)
        return subject


def _read(store: Store, item: ItemRecord) -> Recording | Conversation:
    """Read an item. A conversation has the turns that it had when it was picked."""
    if not item.facts.conversation:
        return read_trace(store.load(item.trace_id))
    return read_turns(store, conversation_id_in(item.reference) or "", item.facts.trace_ids)

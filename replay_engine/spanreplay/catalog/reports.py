"""Stored runs and conversations as the JSON of `show` and of the API."""

from __future__ import annotations

from typing import Any

from spanreplay.catalog.digests import stored_json
from spanreplay.catalog.references import original_of, reruns_of
from spanreplay.recording import Recording
from spanreplay.recording.conversation import Conversation
from spanreplay.recording.cost import cost_of
from spanreplay.recording.report import gap_json, recording_json, usage_json
from spanreplay.store import Store


def stored_run_json(store: Store, run: Recording) -> dict[str, Any]:
    stored = stored_json(store.summary(run.trace_id)) | {"pin": store.pin_of(run.trace_id)}
    return recording_json(run, store.children(run.trace_id)) | stored


def stored_conversation_json(store: Store, conversation: Conversation) -> dict[str, Any]:
    """`gaps` are those between the turns. Each turn has its own."""
    original, turns = original_of(store, conversation), conversation.turns
    return {
        "conversation_id": conversation.conversation_id,
        "service": conversation.service,
        "user_id": conversation.user_id,
        "parent_conversation_id": original.conversation_id if original else None,
        "children": [each.conversation_id for each in reruns_of(store, turns[0].trace_id) if each.conversation_id],
        "input": conversation.input,
        "output": conversation.output,
        "outcome": turns[-1].outcome,
        "usage": usage_json(conversation.usage),
        "cost": cost_of(conversation.steps),
        "turns": [{"turn": number} | stored_run_json(store, turn) for number, turn in enumerate(turns, 1)],
        "gaps": [{"turn": number} | gap_json(gap) for number, gap in conversation.gaps],
    }

"""The texts of a run that a search looks in, each once however many requests repeat it.

Prompts, tool definitions and the earlier turns of a conversation are left out: every run has them, or another run has.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from spanreplay.messages import Message
from spanreplay.recording import AgentStep, ModelStep, Recording, Step, ToolStep
from spanreplay.store.interface import Passage

_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4})+|\\[nrtbf"/\\]')
_MOST_NESTING = 3  # of JSON inside a string of JSON


def texts_of(recording: Recording) -> Iterator[Passage]:
    seen: set[str] = set()
    for step in recording.steps:
        for where, text in _texts(step):
            if text and text not in seen:
                seen.add(text)
                yield Passage(_unescaped(text), where, step.index, step.name)
    for where, text in (("user", recording.user_id), ("conversation", recording.conversation_id)):
        if text:
            yield Passage(text, where)
    if recording.span_error:
        yield Passage(recording.span_error, "error")


def _texts(step: Step) -> Iterator[tuple[str, str | None]]:
    yield "error", step.error
    if isinstance(step, AgentStep):
        yield "input", step.input
        yield from _given(list(takewhile(lambda message: message.role != "assistant", reversed(step.messages))))
        yield "reply", step.output
    elif isinstance(step, ModelStep):
        for edit in step.transition.edits if step.transition else ():
            yield from _given(edit.inserted)
        if step.response:
            yield "reply", step.response.message.text
    elif isinstance(step, ToolStep):
        yield "arguments", step.arguments
        yield "result", step.result
        yield "result", step.raw_result
    else:
        yield "error", step.reason


def _given(messages: Sequence[Message]) -> Iterator[tuple[str, str]]:
    for message in messages:
        if message.role == "user":
            yield "input", message.text
        for result in message.tool_results:
            yield "result", result.content


def _unescaped(text: str) -> str:
    """JSON may spell 東 as \\u6771, and glues an n to the word after a line break."""
    if "\\" in text and text.lstrip()[0] in '{["':
        for _ in range(_MOST_NESTING):
            nested = '\\"' in text
            text = _ESCAPES.sub(lambda escape: json.loads(f'"{escape[0]}"'), text)
            if not nested:
                break
    return text

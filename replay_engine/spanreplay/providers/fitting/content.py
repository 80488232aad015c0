"""Adapt or leave out the parts of a conversation that the target API or provider cannot take."""

from __future__ import annotations

import re
from itertools import chain, count

from msgspec.structs import replace

from spanreplay.errors import UsageError
from spanreplay.messages import Media, Message, Opaque, Part, Reasoning, Request, Text, ToolCall, ToolResult
from spanreplay.messages.shapes import SHAPES
from spanreplay.messages.shapes.normal import argument_object, is_compaction, summary_of
from spanreplay.providers.fitting.parameters import GEMINI_3_OR_LATER
from spanreplay.providers.fitting.target import Adjustments, Target, turn_start

STAND_IN_SIGNATURE = "skip_thought_signature_validator"  # documented by Google for calls that Gemini did not make


def _takes_signatures(target: Target) -> bool:
    return target.api == "gemini" or (target.api == "openai_chat" and target.is_like("gemini-"))


def _why_no_reasoning(part: Reasoning, target: Target) -> str | None:
    if (part.api or target.recorded_api) != target.api:
        return "it is another provider's"
    match target.api:
        case "openai_chat" if target.is_openai or part.api is None:
            return f"{target.title} does not take it back"
        case "openai_responses" if not part.id:
            return "its id was not recorded"
        case "openai_responses" if target.is_openai and not part.encrypted:
            return "its encrypted content was not recorded, and a replay uses nothing that the provider stored"
        case "openai_responses" if not (part.next_id or part.api):
            return "the id of the item that followed it was not recorded"
        case "anthropic_messages" | "bedrock_converse" if not (part.signature or part.encrypted or part.api):
            return "its signature was not recorded"
    return None


def _why_no_media(part: Media, role: str, target: Target) -> str | None:
    if part.file_id and part.data is None and not part.uri and target.has_moved:
        is_one_account = {target.api, target.recorded_api} == {"openai_chat", "openai_responses"}
        if not is_one_account:
            return "it is stored at the provider that recorded it"
    if (role == "tool" and target.api == "openai_chat" and target.is_openai) or (
        role == "assistant" and target.api != "gemini"
    ):
        return f"{target.title} takes none in a message of role {role}"
    return None if SHAPES[target.api].write_media(part) else f"{target.title} does not take it in that form"


def _is_kept(part: Part, role: str, target: Target, notes: Adjustments) -> bool:
    match part:
        case Reasoning() if why := _why_no_reasoning(part, target):
            notes.add(f"Earlier reasoning was left out: {why}.")
        case Media() if why := _why_no_media(part, role, target):
            notes.add(f"An attachment ({part.modality}) was left out: {why}.")
        case Opaque() if part.shape != target.api:
            kind = part.payload.get("type") or next(iter(part.payload), "empty")
            notes.add(f"A part of type {kind!r:.60} was left out: {target.title} does not know it.")
        case _:
            return True
    return False


def _fit_part(part: Part, target: Target, notes: Adjustments) -> Part:
    if isinstance(part, ToolResult) and (part.media or part.opaque):
        media = tuple(item for item in part.media if _is_kept(item, "tool", target, notes))
        return replace(part, media=media, opaque=tuple(o for o in part.opaque if _is_kept(o, "tool", target, notes)))
    if isinstance(part, Text | ToolCall) and part.signature and not _takes_signatures(target):
        notes.add("Thought signatures were left out: only Gemini reads them.")
        part = replace(part, signature=None)
    wants_object = not target.api.startswith("openai")
    if isinstance(part, ToolCall) and wants_object and argument_object(part) == {"invalid_json": part.arguments}:
        notes.add(f"Arguments to {part.name} were wrapped as invalid_json: {target.title} takes only an object.")
    return part


def _fit_message(message: Message, target: Target, notes: Adjustments) -> Message | None:
    parts = tuple(_fit_part(p, target, notes) for p in message.parts if _is_kept(p, message.role, target, notes))
    parts = tuple(part for part in parts if part != Text(""))  # it was there only for its signature
    if not parts and message.parts:
        return None
    if not parts and target.api in ("anthropic_messages", "bedrock_converse"):
        notes.add(f"An empty message was left out: {target.title} refuses it.")
        return None
    role, name = message.role, message.name
    if role in ("system", "developer") and (
        target.api == "gemini" or (target.has_moved and "openai" not in target.api)
    ):
        notes.add(f"A {role} message within the conversation was sent to {target.title} as the user's.")
        role = "user"
    if name and target.has_moved and target.api != "openai_chat":
        notes.add(f"The names of speakers were left out: {target.title} has no such field.")
        name = None
    return replace(message, role=role, name=name, parts=parts)


def _sign_first_call(message: Message, notes: Adjustments) -> Message:
    """Give a step's first call a thought signature, which Gemini 3 checks throughout the current turn."""
    index = next((index for index, part in enumerate(message.parts) if isinstance(part, ToolCall)), None)
    if index is None or message.tool_calls[0].signature:
        return message
    notes.add("Tool calls without a thought signature were given Google's stand-in for one.")
    signed = replace(message.tool_calls[0], signature=STAND_IN_SIGNATURE)
    return replace(message, parts=(*message.parts[:index], signed, *message.parts[index + 1 :]))


def _from_last_summary(messages: tuple[Message, ...], target: Target, notes: Adjustments) -> tuple[Message, ...]:
    """Replace the last `compaction` part, and all before it, with its summary if the API cannot take the part."""
    for index, message in reversed(list(enumerate(messages))):
        for position, part in reversed(list(enumerate(message.parts))):
            if not is_compaction(part):
                continue
            if part.shape == target.api:
                return messages
            if not (summary := summary_of(part)):
                raise UsageError(
                    f"Earlier turns were compacted into a form that {target.title} cannot be sent. "
                    "Stay with the recorded provider, or fork before the compaction."
                )
            notes.add("The summary of the compacted turns was sent as a user's message.")
            rest = message.parts[position + 1 :]
            return (Message.user(summary), *([replace(message, parts=rest)] if rest else []), *messages[index + 1 :])
    return messages


def _name_documents(messages: list[Message], notes: Adjustments) -> list[Message]:
    """Give documents distinct names in the few characters that Converse takes."""
    used: set[str] = set()

    def named(media: Media) -> Media:
        if media.modality != "document":
            return media
        stem = " ".join(re.sub(r"[^A-Za-z0-9()\[\]-]", " ", media.filename or "").split())[:190] or "document"
        names = chain([stem], (f"{stem} ({number})" for number in count(2)))
        name = next(name for name in names if name not in used)
        used.add(name)
        if name == (media.filename or "document"):
            return media
        notes.add(f"The document {media.filename or 'document'!r:.60} was named {name!r:.60}, as Converse requires.")
        return replace(media, filename=name)

    def fitted(part: Part) -> Part:
        if isinstance(part, ToolResult):
            return replace(part, media=tuple(map(named, part.media)))
        return named(part) if isinstance(part, Media) else part

    return [replace(message, parts=tuple(map(fitted, message.parts))) for message in messages]


def fit_content(request: Request, target: Target, notes: Adjustments) -> Request:
    history = _from_last_summary(request.messages, target, notes)
    messages = [fitted for message in history if (fitted := _fit_message(message, target, notes))]
    if target.api == "bedrock_converse":
        messages = _name_documents(messages, notes)
    needs_signatures = target.api == "gemini" or (_takes_signatures(target) and "/" not in target.model)
    if needs_signatures and target.is_like(GEMINI_3_OR_LATER):  # routers, whose names have a slash, see to it
        start = turn_start(messages)
        messages[start:] = [_sign_first_call(message, notes) for message in messages[start:]]
    return replace(request, messages=tuple(messages))

"""What the user's program is told of the run that it is to make again: its input, its history, and whose it was."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from spanreplay.messages import Message, Request, ToolResult
from spanreplay.messages.jsontext import Json, JsonObject, dump_json
from spanreplay.messages.shapes import openai_chat
from spanreplay.recording import Recording, ToolStep
from spanreplay.recording.conversation import is_resumption, opening_messages
from spanreplay.recording.report import parse_for_report
from spanreplay.replay.engine.runner import Rerun

_LONGEST_VARIABLE = 120_000  # bytes; Linux takes 128 KiB


def input_of(rerun: Rerun) -> str:
    """Return the user's message. A conversation's turn that resumes a pause has none."""
    if turn := rerun.turn:
        return turn.inputs[turn.number - 1] or ""
    plan = rerun.plan
    return plan.recording.input if plan.changes.input is None else plan.changes.input


def input_variables(rerun: Rerun, folder: Path) -> dict[str, str]:
    """Write the program's files into the folder, and return the variables that describe the run."""
    run, text = _run_json(rerun), input_of(rerun)
    files = {"SPANREPLAY_MESSAGES_FILE": folder / "messages.json", "SPANREPLAY_RUN_FILE": folder / "run.json"}
    for file, content in zip(files.values(), (_messages_json(rerun), run), strict=True):
        file.write_text(dump_json(content), "utf-8")
    if _as_variable(text) is None:
        rerun.findings.note("input_only_in_file")
    ids = {f"SPANREPLAY_{key.upper()}": run[key] for key in ("user_id", "conversation_id", "rerun_id", "turn")}
    texts = {"SPANREPLAY_INPUT": text} | {name: "" if value is None else str(value) for name, value in ids.items()}
    return {name: _as_variable(value) or "" for name, value in texts.items()} | {
        name: str(file) for name, file in files.items()
    }


def _as_variable(text: str) -> str | None:
    encoded = text.encode(errors="replace")
    return None if "\0" in text or len(encoded) > _LONGEST_VARIABLE else encoded.decode()


def _run_json(rerun: Rerun) -> JsonObject:
    run, turn = rerun.plan.recording, rerun.turn
    turns = zip(turn.original.turns, turn.inputs, strict=True) if turn else [(run, input_of(rerun))]
    described = [_turn_json(each, text) for each, text in turns]
    number = turn.number if turn else 1
    return described[number - 1] | {
        "service": run.service,
        "user_id": turn.original.user_id if turn else run.user_id,
        "conversation_id": turn.original.conversation_id if turn else run.conversation_id,
        "rerun_id": turn.conversation_id if turn else rerun.builder.trace_id,
        "turn": number,
        "turns": [*described],
    }


def _turn_json(run: Recording, text: str | None) -> JsonObject:
    attributes: JsonObject = {}
    for key, value in run.attributes:
        attributes.setdefault(key, value)
    return {"trace_id": run.trace_id, "input": text, "attributes": attributes, "decisions": [*_decisions(run)]}


def _decisions(run: Recording) -> Iterator[JsonObject]:
    """Yield what became of each call that a resumption was waiting with."""
    if not is_resumption(run):
        return
    messages, approved = opening_messages(run), _approved(run)
    asked = next((message.tool_calls for message in reversed(messages) if message.role == "assistant"), ())
    results = {result.call_id: result.content for message in messages for result in message.tool_results}
    for call in asked:
        ran = call.id in approved
        told = None if ran else results.get(call.id)
        yield {"name": call.name, "arguments": parse_for_report(call.arguments), "approved": ran, "result": told}


def _approved(run: Recording) -> set[str | None]:
    return {step.resumes for step in run.steps if isinstance(step, ToolStep) and step.resumes}


def _messages_json(rerun: Rerun) -> Json:
    """Write the history in OpenAI's Chat form, with text as every `content`."""
    run = rerun.plan.recording
    messages = list(rerun.plan.changes.with_input(rerun.on_own_history(opening_messages(run))))
    while _approved(run) and messages[-1].role == "tool":  # the program is to make those calls
        messages.pop()
    written = openai_chat.write_request(Request(messages=tuple(plain for each in messages for plain in _plain(each))))
    return [entry | {"content": entry["content"] or ""} for entry in written["messages"]]


def _plain(message: Message) -> Iterator[Message]:
    if message.role == "tool":
        yield from (Message.tool(ToolResult(result.content, result.call_id)) for result in message.tool_results)
    else:
        yield Message(message.role, Message.assistant(message.text, *message.tool_calls).parts)

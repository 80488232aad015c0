"""A step in a few words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from spanreplay.catalog.digests import is_loop
from spanreplay.messages import Media, ToolCall
from spanreplay.messages.jsontext import dump_json
from spanreplay.recording import AgentStep, GuardrailStep, ModelStep, Recording, Step, ToolStep
from spanreplay.recording.recording import INTERRUPTED
from spanreplay.recording.report import parse_for_report
from spanreplay.wording.phrases import Phrase, Said, phrase

_OUTCOMES = {
    "answered": Said("answered", "good"),
    "failed": Said("failed", "bad"),
    "handed_off": Said("handed off", "quiet"),
    "unfinished": Said("unfinished", "warning"),
    "paused": Said("paused", "warning"),
}
STOPPED = Said("stopped", "warning")  # a rerun, by the user or by a shutdown
_VERDICTS = {True: Said("passed", "good"), False: Said("failed", "bad"), None: Said("not checked", "warning")}


def call_words(call: ToolCall) -> str:
    """Write a call as code: `refund_order(order_id="A-1042", amount=129.5)`."""
    arguments = parse_for_report(call.arguments)
    if not isinstance(arguments, dict):
        return f"{call.name}({call.arguments})"
    return f"{call.name}({', '.join(f'{name}={dump_json(value)}' for name, value in arguments.items())})"


def media_words(media: Media) -> str:
    size = f"{len(media.data) * 3 // 4:,} bytes" if media.data else None
    known = (media.modality, media.mime_type, media.filename, media.uri, media.file_id, size)
    return f"[{', '.join(filter(None, known))}]"


def outcome(step: AgentStep) -> Said:
    return _OUTCOMES[step.outcome]


def run_outcome(recording: Recording) -> Said | None:
    """Name how a run ended. A stopped rerun and a loop get the words that a list has for them."""
    if recording.lineage and recording.lineage.interrupted:
        return STOPPED
    if is_loop(recording):
        return Said("loop", "bad")
    return _OUTCOMES[recording.outcome] if recording.outcome else None


def verdict(step: GuardrailStep) -> Said:
    return _VERDICTS[step.passed]


def failure(error: str) -> Said:
    return (
        Said("stopped before it answered", "warning") if error == INTERRUPTED else Said(f"✗ {error or 'failed'}", "bad")
    )


def decision(step: ModelStep) -> Phrase:
    """What the model said, and which tools it asked for."""
    if step.response is None:
        return phrase(Said("no response in the trace", "warning") if step.error is None else failure(step.error))
    message = step.response.message
    names, said = ", ".join(call.name for call in message.tool_calls), message.text.strip()
    return phrase(names and f"calls {names}", said and f"“{said}”") or phrase(
        Said("no text and no call in the trace", "quiet")
    )


def result(step: ToolStep) -> Said:
    if step.error is not None:
        return failure(step.error or step.result or "")
    if step.handoff:
        return Said("→ hands over", "quiet")
    if step.waiting:
        return Said("→ waits for approval", "warning")
    if step.result is None:
        return Said("→ no result", "warning")
    attached = "".join(f" [{media.modality}]" for media in step.result_media)
    return Said(f"→ {step.result or '(empty)'}{attached}", "quiet")


def result_origin(step: ToolStep) -> str:
    return "as the model saw it" if step.result_seen else "from the tool's span; no request holds it"


def gist(step: Step) -> Phrase:
    """Summarize a step on one line."""
    match step:
        case AgentStep():
            return phrase(Said(step.name, "strong"), outcome(step))
        case ModelStep():
            return decision(step)
        case ToolStep():
            return phrase(call_words(step.call), result(step))
        case GuardrailStep():
            return phrase(step.name, verdict(step))


class InFull(NamedTuple):
    """The whole texts of a step, for comparing with those of its counterpart."""

    words: str = ""
    calls: str = ""
    result: str = ""
    error: str = ""

    def __str__(self) -> str:
        return "\n".join(filter(None, self))


def in_full(step: Step | None) -> InFull:
    did = InFull()
    match step:
        case ModelStep(response=reply) if reply:
            did = InFull(reply.message.text, "\n".join(map(call_words, reply.message.tool_calls)))
        case ToolStep():
            nothing = result(step).text if step.waiting else "→ no result"
            did = InFull("", call_words(step.call), nothing if step.result is None else f"→ {step.result}")
        case AgentStep():
            did = InFull(f"{step.name} {outcome(step).text}", result=step.output or "")
        case GuardrailStep():
            did = InFull(f"{step.name} {verdict(step).text}", result=step.reason or "")
    if step is None or step.error is None:
        return did
    if step.error == INTERRUPTED:
        return InFull(failure(step.error).text)
    return did._replace(error="✗ failed" if step.error in str(did) else f"✗ {step.error}")


def folded(count: int, wanted: Iterable[int]) -> Iterator[int | range]:
    """Return the wanted positions below `count`, and a range for each stretch between them that is worth hiding."""
    start = 0
    for position in [*sorted({position for position in wanted if 0 <= position < count}), count]:
        hidden = range(start, position)
        yield from [hidden] if len(hidden) > 2 else hidden
        if position < count:
            yield position
        start = position + 1

"""The words for a step: its gist, its labelled facts, and the retrievals and evaluations attached to it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from msgspec.structs import asdict

from spanreplay.catalog.digests import is_loop
from spanreplay.messages import Media, Message, Parameters, Response, ToolCall
from spanreplay.messages.jsontext import dump_json
from spanreplay.recording import AgentStep, GuardrailStep, ModelStep, Recording, Route, Step, ToolStep
from spanreplay.recording.attachments import Evaluation, Retrieval, RetrievedDocument
from spanreplay.recording.cost import cost_of
from spanreplay.recording.recording import INTERRUPTED
from spanreplay.recording.report import parse_for_report, plain
from spanreplay.recording.steps import Transition
from spanreplay.text.counting import counted
from spanreplay.wording.figures import dollars, tokens
from spanreplay.wording.phrases import Phrase, TonedText, phrase

_OUTCOMES = {
    "answered": TonedText("answered", "good"),
    "failed": TonedText("failed", "bad"),
    "handed_off": TonedText("handed off", "quiet"),
    "unfinished": TonedText("unfinished", "warning"),
    "paused": TonedText("paused", "warning"),
}
STOPPED = TonedText("stopped", "warning")  # a rerun, by the user or by a shutdown
_VERDICTS = {
    True: TonedText("passed", "good"),
    False: TonedText("failed", "bad"),
    None: TonedText("not checked", "warning"),
}

Facts: TypeAlias = list[tuple[str, Phrase]]

_INFERRED = TonedText("inferred where shown", "quiet")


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


def outcome(step: AgentStep) -> TonedText:
    return _OUTCOMES[step.outcome]


def run_outcome(recording: Recording) -> TonedText | None:
    """Name how a run ended. A stopped rerun and a loop get the words that a list has for them."""
    if recording.lineage and recording.lineage.interrupted:
        return STOPPED
    if is_loop(recording):
        return TonedText("loop", "bad")
    return _OUTCOMES[recording.outcome] if recording.outcome else None


def verdict(step: GuardrailStep) -> TonedText:
    return _VERDICTS[step.passed]


def failure(error: str) -> TonedText:
    return (
        TonedText("stopped before it answered", "warning")
        if error == INTERRUPTED
        else TonedText(f"✗ {error or 'failed'}", "bad")
    )


def decision(step: ModelStep) -> Phrase:
    """What the model said, and which tools it asked for."""
    if step.response is None:
        return phrase(TonedText("no response in the trace", "warning") if step.error is None else failure(step.error))
    message = step.response.message
    names, said = ", ".join(call.name for call in message.tool_calls), message.text.strip()
    return phrase(names and f"calls {names}", said and f"“{said}”") or phrase(
        TonedText("no text and no call in the trace", "quiet")
    )


def result(step: ToolStep) -> TonedText:
    if step.error is not None:
        return failure(step.error or step.result or "")
    if step.handoff:
        return TonedText("→ hands over", "quiet")
    if step.waiting:
        return TonedText("→ waits for approval", "warning")
    if step.result is None:
        return TonedText("→ no result", "warning")
    attached = "".join(f" [{media.modality}]" for media in step.result_media)
    return TonedText(f"→ {step.result or '(empty)'}{attached}", "quiet")


def result_origin(step: ToolStep) -> str:
    return "as the model saw it" if step.result_seen else "from the tool's span; no request holds it"


def gist(step: Step) -> Phrase:
    """Summarize a step on one line."""
    match step:
        case AgentStep():
            return phrase(TonedText(step.name, "strong"), outcome(step))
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


def retrieval_words(found: Retrieval) -> Phrase:
    """Describe a retrieval: `retrieval Index · “heat pumps” · 3 documents`."""
    count = counted(len(found.documents), "text" if found.kind == "embedding" else "document")
    return phrase(
        f"{found.kind} {found.model or found.name}",
        found.query and f"“{found.query}”",
        TonedText(count, "quiet") if found.error is None else failure(found.error),
    )


def document_label(document: RetrievedDocument) -> str:
    """Label a document with its id, its score and its vector's length, as far as the trace has them."""
    score = None if document.score is None else f"score {document.score:g}"
    size = counted(len(document.vector), "dimension") if document.vector else None
    return ", ".join(filter(None, (document.id, score, size)))


def evaluation_words(evaluation: Evaluation) -> Phrase:
    score = None if evaluation.score is None else f"{evaluation.score:g}"
    reason = TonedText(evaluation.explanation, "quiet") if evaluation.explanation else None
    return phrase(f"evaluation {evaluation.name}", score, evaluation.label, reason)


def step_facts(step: Step) -> Facts:
    return [(label, value) for label, value in _every_fact(step) if value]


def _every_fact(step: Step) -> Facts:
    match step:
        case AgentStep():
            plan = step.blueprint
            return [
                ("outcome", phrase(outcome(step))),
                ("resumes", phrase("a run that paused in an earlier trace" if step.resumed else None)),
                ("handed by", phrase(None if step.handoff_from is None else f"step {step.handoff_from}")),
                *_model_facts(plan.route, plan.model, plan.served_model, plan.parameters),
                ("answers by", phrase(", ".join(plan.output_tools))),
                *(("guardrail", phrase(dump_json(plain(guardrail)))) for guardrail in plan.guardrails),
            ]
        case ModelStep():
            reply = step.response or Response(message=Message.assistant())
            return [
                *_model_facts(step.route, step.request.model, reply.model, step.request.parameters),
                ("usage", phrase(tokens(reply.usage), dollars(cost_of([step]))) if reply.usage else ()),
                ("HTTP status", phrase(str(step.status or ""))),
                ("ended by", phrase(reply.finish_reason)),
                ("rewritten", phrase(_rewritten(step.transition) if step.transition else None)),
                ("not traced", phrase(TonedText(", ".join(step.lacks), "warning"), _INFERRED if step.lacks else None)),
            ]
        case ToolStep():
            return [
                ("call id", phrase(step.call_id or (step.resumes and f"{step.resumes}, asked for before the pause"))),
                ("raised", phrase(step.error_type)),
                ("class", phrase(step.replay_class)),
                ("handoff", phrase("passes control to another agent" if step.handoff else None)),
            ]
        case GuardrailStep():
            stage = step.stage.replace("_", " ")
            return [("stage", phrase(stage)), ("verdict", phrase(verdict(step))), ("reason", phrase(step.reason))]


def _rewritten(transition: Transition) -> str:
    changed = dict.fromkeys((*transition.changed, *(["messages"] if transition.edits else [])))
    return f"{', '.join(changed)} (by the framework, since the last call)"


def _model_facts(route: Route, model: str | None, served: str | None, parameters: Parameters) -> Facts:
    given = (f"{name}={dump_json(value)}" for name, value in asdict(parameters).items() if value is not None)
    return [
        ("model", phrase(model, f"served by {served}" if served and served != model else None)),
        ("provider", phrase(route.provider, route.api, route.host)),
        ("parameters", phrase(", ".join(given))),
    ]

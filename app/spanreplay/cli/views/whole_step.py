"""One step with nothing left out, as `show --step` prints it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

from spanreplay.cli.views.layout import (
    TONES,
    block,
    emit,
    facts,
    heading,
    indented,
    joined,
    line,
    page_width,
    styled,
    toned,
)
from spanreplay.cli.views.recording import gap_lines
from spanreplay.cli.views.steps import kind, readable, source
from spanreplay.messages import (
    Media,
    Message,
    Opaque,
    OutputFormat,
    Part,
    Reasoning,
    ToolCall,
    ToolDefinition,
    ToolResult,
)
from spanreplay.messages.jsontext import dump_json
from spanreplay.recording import AgentStep, ModelStep, Recording, Step, ToolStep
from spanreplay.recording.report import duration_ns, plain
from spanreplay.wording import steps as words
from spanreplay.wording.figures import elapsed
from spanreplay.wording.steps import document_label, evaluation_words, retrieval_words, step_facts

_Facts = list[tuple[str, Text | str | None]]


def print_step(recording: Recording, step: Step) -> None:
    width = page_width()
    title = joined(line(f"Step {step.index}", "bold"), joined(kind(step), step.name, between=" "))
    parent = None if step.parent is None else recording.steps[step.parent]
    common: _Facts = [
        ("trace", joined(line(recording.trace_id, "cyan"), step.span_id and f"span {step.span_id}")),
        ("within", f"step {parent.index}, {parent.kind} {parent.name}" if parent else None),
        ("source", source(step)),
        ("time", elapsed(duration_ns([step]))),
        ("error", None if step.error is None else styled(step.error or "failed", "red")),
    ]
    own: _Facts = [
        (label, joined(*(styled(text, TONES[tone]) for text, tone in value))) for label, value in step_facts(step)
    ]
    gaps = [gap for gap in recording.gaps if gap.step == step.index]
    body = [*_sections(step, width), *_attachments(recording, step, width)]
    emit([*block(title, width), *facts(common + own, width), *body, *gap_lines(gaps, width)])


def _attachments(recording: Recording, step: Step, width: int) -> Iterator[Text]:
    for found in (found for found in recording.retrievals if found.step == step.index):
        yield from heading(found.kind.capitalize())
        yield from indented(block(toned(*retrieval_words(found)), width - 2))
        for document in found.documents:
            content = joined(line(document_label(document), "cyan"), styled(document.content or ""))
            yield from indented(block(content, width - 4), "    ")
    evaluations = [evaluation for evaluation in recording.evaluations if evaluation.step == step.index]
    if evaluations:
        yield from heading("Evaluations")
    for evaluation in evaluations:
        yield from indented(block(toned(*evaluation_words(evaluation)), width - 2))


def _sections(step: Step, width: int) -> Iterator[Text]:
    if isinstance(step, AgentStep):
        plan = step.blueprint
        yield from _offered(plan.tools, plan.output_format, width, schemas=True)
        yield from _conversation("Input", plan.system, step.messages, width)
        yield from _section("Output", step.output, width)
    elif isinstance(step, ModelStep):
        request = step.request
        yield from _offered(request.tools, request.output_format, width, schemas=False)
        yield from _conversation("Request", request.system, request.messages, width)
        yield from _conversation("Response", None, [step.response.message] if step.response else [], width)
    elif isinstance(step, ToolStep):
        yield from _section("Arguments", step.arguments or None, width)
        yield from _section("Result", step.result, width, words.result_origin(step))
        yield from _section("Attached", "\n".join(map(words.media_words, step.result_media)) or None, width)
        yield from _section("Returned", step.raw_result, width, "by the tool itself")


def _section(title: str, text: str | None, width: int, note: str = "") -> Iterator[Text]:
    if text is not None:
        yield from heading(title, note)
        yield from indented(block(readable(text) or line("(empty)", "dim"), width - 2))


def _offered(
    tools: Sequence[ToolDefinition], output_format: OutputFormat | None, width: int, *, schemas: bool
) -> Iterator[Text]:
    if tools:
        yield from heading("Tools", "" if schemas else "--json has their schemas")
    for tool in tools:
        yield from indented(block(joined(line(tool.name, "cyan"), styled(tool.description or "")), width - 2))
        if schemas and (schema := tool.hosted or tool.parameters):
            yield from indented(block(styled(dump_json(schema), "dim"), width - 4), "    ")
    yield from _section("Output format", dump_json(plain(output_format)) if output_format else None, width)


def _conversation(title: str, system: str | None, messages: Iterable[Message], width: int) -> Iterator[Text]:
    turns: _Facts = [("system", system)]
    turns += ((message.role, Text("\n").join(map(_part, message.parts)) or "(empty)") for message in messages)
    if lines := list(facts(turns, width - 2)):
        yield from heading(title)
        yield from indented(lines)


def _part(part: Part) -> Text:
    match part:
        case ToolCall():
            return styled(words.call_words(part), "cyan")
        case ToolResult():
            text = "\n".join([part.content, *map(words.media_words, part.media)])
            return joined(line(part.name, "cyan"), styled(text, "red" if part.is_error else ""), between=" → ")
        case Media():
            return styled(words.media_words(part), "dim")
        case Reasoning():
            return styled(f"(thinking) {part.text or 'encrypted'}", "dim italic")
        case Opaque():
            return styled(f"({part.shape}) {dump_json(part.payload)}", "dim")
    return styled(part.text)

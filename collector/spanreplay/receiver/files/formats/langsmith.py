"""LangSmith: runs from its API, its SDK, its command line and its bulk export, listed or nested in `child_runs`.

The result is what LangSmith's own OpenTelemetry export holds, and also the settings of each model call.
"""

from __future__ import annotations

from collections.abc import Iterator

from spanreplay.otlp.signals import TRACES, Batch
from spanreplay.receiver.files.formats import plain
from spanreplay.receiver.files.formats.plain import RawObject

_OPERATIONS = {"llm": "chat", "tool": "execute_tool", "embedding": "embeddings", "retriever": "retrieval"}
_UUID_LENGTH = 36
_NO_CONTENT = "some runs were exported without inputs and outputs, so they will not replay; export them with --full"


def matches(value: RawObject) -> bool:
    return "run_type" in value and bool(value.keys() & {"id", "run_id"})


def decode(value: RawObject) -> Iterator[Batch]:
    runs = [value]
    for run in runs:  # grows on the way
        inherited = {"trace_id": _trace_id(run), "parent_run_id": _run_id(run)}
        for child in plain.objects_in(run.get("child_runs")):
            runs.append(child | {key: child.get(key) or fact for key, fact in inherited.items()})
    project = value.get("session_name") or value.get("project_name")
    batch = plain.batch_of(TRACES, map(_span, runs), project and {"service.name": project}, {"name": "langsmith"})
    if any("inputs" not in run for run in runs):
        batch.warn(_NO_CONTENT)
    yield batch


def _run_id(run: RawObject) -> object:
    return run.get("id") or run.get("run_id")


def _ancestors(run: RawObject) -> list[object]:
    """The ids above the run, the root's first. Each part of `dotted_order` is a time and an id."""
    if order := run.get("dotted_order"):
        return [part[-_UUID_LENGTH:] for part in str(order).split(".")[:-1]]
    listed = plain.decoded(run.get("parent_run_ids"))
    return listed if isinstance(listed, list) else []


def _trace_id(run: RawObject) -> object:
    return run.get("trace_id") or next(iter(_ancestors(run)), None) or run.get("parent_run_id") or _run_id(run)


def _span(run: RawObject) -> RawObject:
    status = str(run.get("status") or "").lower()
    failed = run.get("error") or status == "error"
    scores = plain.object_in(run.get("feedback_stats"))
    return {
        "traceId": plain.hex_id(_trace_id(run), 16),
        "spanId": plain.hex_id(_run_id(run), 8),
        "parentSpanId": plain.hex_id(run.get("parent_run_id") or next(reversed(_ancestors(run)), None), 8),
        "name": run.get("name"),
        "startTimeUnixNano": plain.nanoseconds(run.get("start_time")),
        "endTimeUnixNano": plain.nanoseconds(run.get("end_time")),
        "status": {"code": "ERROR", "message": _error(run)} if failed else {"code": "OK" if run.get("end_time") else 0},
        "attributes": plain.span_attributes(_attributes(run)),
        "events": [
            plain.evaluation_event(name, plain.object_in(stats).get("avg"), None, None, run.get("end_time"))
            for name, stats in scores.items()
        ],
    }


def _error(run: RawObject) -> str:
    """LangSmith joins the traceback to the message."""
    error = plain.json_text(run.get("error") or run.get("error_preview")) or ""
    return error.partition("Traceback (most recent call last)")[0].strip() or error


def _attributes(run: RawObject) -> RawObject:
    kind, extra = str(run["run_type"]).lower(), plain.object_in(run.get("extra"))
    metadata = plain.object_in(extra.get("metadata") or run.get("metadata") or run.get("custom_metadata"))
    attributes = {
        "langsmith.span.kind": kind,
        "langsmith.span.id": _run_id(run),
        "langsmith.span.tags": run.get("tags") or None,
        "langsmith.run.status": run.get("status"),
        "langsmith.metadata.thread_id": run.get("thread_id"),
        "gen_ai.operation.name": _OPERATIONS.get(kind, kind),
        "gen_ai.prompt": plain.json_text(run.get("inputs")),
        "gen_ai.completion": plain.json_text(run.get("outputs")),
    }
    if kind == "tool":
        call_id = extra.get("tool_call_id") or metadata.get("tool_call_id")
        attributes |= {"gen_ai.tool.name": run.get("name"), "gen_ai.tool.call.id": call_id}
    elif kind == "llm":  # a chain's counts are only the sums of its children's
        settings = plain.object_in(extra.get("invocation_params"))
        usage = plain.object_in(run.get("token_usage")) or run
        attributes |= plain.prefixed("langsmith.metadata.", settings) | {
            "gen_ai.provider.name": metadata.get("ls_provider"),
            "gen_ai.request.model": metadata.get("ls_model_name")
            or settings.get("model")
            or settings.get("model_name"),
            "gen_ai.usage.input_tokens": usage.get("prompt_tokens") or None,
            "gen_ai.usage.output_tokens": usage.get("completion_tokens") or None,
            "gen_ai.usage.total_tokens": usage.get("total_tokens") or None,
            "gen_ai.usage.cache_read.input_tokens": _detail(run, "prompt", "cache_read"),
            "gen_ai.usage.cache_creation.input_tokens": _detail(run, "prompt", "cache_creation"),
            "gen_ai.usage.reasoning.output_tokens": _detail(run, "completion", "reasoning"),
            "gen_ai.tool.definitions": settings.get("tools") or None,
            "langsmith.metadata.tools": None,
        }
    return attributes | plain.prefixed("langsmith.metadata.", metadata)


def _detail(run: RawObject, side: str, name: str) -> object:
    details = plain.object_in(run.get(f"{side}_token_details"))
    return (plain.object_in(details.get("raw")) or details).get(name)

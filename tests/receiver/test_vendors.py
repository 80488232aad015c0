"""Importing what other back ends export.

The files in `exports/` hold runs of the corpus's agent. Phoenix 20.26 and MLflow 3.18 wrote theirs. LangSmith's are the
runs that its SDK 0.18 would have sent, and CloudWatch's went through the handler of AWS's distribution 0.22.
"""

import csv
import gzip
import io
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanreplay.receiver.files.findings import Flaw
from spanreplay.receiver.files.importer import read_stream
from spanreplay.recording import ModelStep
from spanreplay.recording.read import read_trace
from spanreplay.store import open_store
from tests.receiver.test_other_formats import places
from tests.support.corpus import corpus_recording, corpus_trace

EXPORTS = Path(__file__).with_name("exports")
TRACE = "ab" * 16


def text_of(name):
    return gzip.decompress((EXPORTS / f"{name}.gz").read_bytes()).decode()


def as_csv(rows):
    writer = csv.DictWriter(table := io.StringIO(), list({name: None for row in rows for name in row}))
    writer.writeheader()
    writer.writerows({k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in row.items()} for row in rows)
    return table.getvalue()


@pytest.fixture
def imported(cli, tmp_path):
    """Gives the recordings by trace id, and the report."""

    def run(content):
        (path := tmp_path / "export").write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        report = cli("import", path, "--json").json
        assert report["problems"] == []
        with open_store() as store:
            return {trace_id: read_trace(store.load(trace_id)) for trace_id in report["trace_ids"]}, report

    return run


def exchanges(recording):
    return [(step.request, step.response) for step in recording.steps if isinstance(step, ModelStep)]


def outline(recording):
    steps = [(type(step), step.parent, getattr(step, "name", None), step.error) for step in recording.steps]
    return steps, recording.output, [(request.system, request.tools) for request, _ in exchanges(recording)]


@pytest.mark.parametrize(
    ("export", "run"),
    [
        *((f"phoenix-{form}", "langgraph-openinference/subagent") for form in ("spans.json", "otlpv1.json")),
        *((f"phoenix-{form}", "langgraph-openinference/subagent") for form in ("frame.jsonl", "frame.csv")),
        *((f"phoenix-{form}", "pydantic-ai/refund") for form in ("spans.json", "otlpv1.json", "frame.jsonl")),
        *(("phoenix-other-conventions.json", f"{stack}/refund") for stack in ("openai-loop-openllmetry", "mastra")),
        *(("mlflow-search.json", f"{stack}/refund") for stack in ("pydantic-ai", "langgraph-openinference")),
        ("cloudwatch-langgraph-openinference-subagent.jsonl", "langgraph-openinference/subagent"),
        ("cloudwatch-strands-latest-refund.jsonl", "strands-latest/refund"),
    ],
)
def test_a_run_reads_as_it_did_before_the_vendor_had_it(imported, export, run):
    ours, theirs = corpus_recording(run), imported(text_of(export))[0][corpus_trace(run).trace_id]
    assert (outline(theirs), exchanges(theirs)) == (outline(ours), exchanges(ours))
    assert theirs.conversation_id == ours.conversation_id


def phoenix_span(**fields):
    times = {"start_time": "2026-01-01T00:00:00Z", "end_time": "2026-01-01T00:00:01Z"}
    return {"name": "find", "attributes": {"tool.name": "find"}, "events": []} | times | fields


IDS = {"trace_id": TRACE, "span_id": "01" * 8}
FAILED_TOOL = phoenix_span(context=IDS, span_kind="TOOL", status_code="ERROR", status_message="closed")


@pytest.mark.parametrize(
    "content",
    [
        phoenix_span(**IDS, span_kind="SpanKind.TOOL", status={"status_code": "ERROR", "description": "closed"}),
        phoenix_span(context=IDS, kind="TOOL", status_code="ERROR", status_message="closed"),
        {"data": {"project": {"spans": {"edges": [{"node": FAILED_TOOL}]}}}},
        {"rows": [json.dumps(FAILED_TOOL)]},
        phoenix_span(context=IDS | {"span_id": "02" * 8}, span_kind="CHAIN", children=[FAILED_TOOL]),
    ],
    ids=range(5),
)
def test_kind_and_status_survive_other_spellings_and_envelopes(imported, content):
    tool = imported(content)[0][TRACE].steps[-1]
    assert (tool.kind, tool.error) == ("tool", "closed")


def test_a_span_in_no_known_format_is_not_taken_for_an_empty_list_of_events(cli, tmp_path):
    (path := tmp_path / "export").write_text(json.dumps([FAILED_TOOL, phoenix_span(id=7)]))
    assert len(cli("import", path, "--json").json["problems"]) == 1


def test_cloudwatch_s_table_of_search_results_with_nested_attributes(imported):
    attributes = {"gen_ai": {"operation": {"name": "execute_tool"}, "tool": {"name": "find"}}}
    span = IDS | {"name": "run", "start_time_unix_nano": 1, "end_time_unix_nano": 2, "attributes": attributes}
    assert imported(as_csv([{"timestamp": 1, "message": span}]))[0][TRACE].steps[-1].name == "find"


@pytest.mark.parametrize("form", ["spans.json", "otlpv1.json"])
def test_phoenix_s_downloads_keep_their_annotations(imported, form):
    spans = json.loads(text_of(f"phoenix-{form}"))["data"]
    notes = {
        "annotations.0.annotation.name": "tone",
        "annotations.0.annotation.label": "curt",
        "trace.annotations.0.annotation.name": "helpful",
        "trace.annotations.0.annotation.score": 0.5,
    }
    for root in (span for span in spans if not (span.get("parent_id") or span.get("parent_span_id"))):
        if form == "spans.json":
            root["attributes"] |= notes
        else:
            typed = {key: {"double_value" if note == 0.5 else "string_value": note} for key, note in notes.items()}
            root["attributes"] += [{"key": key, "value": value} for key, value in typed.items()]
    as_lines, as_otlp = "\n".join(map(json.dumps, spans)), {"resource_spans": [{"scope_spans": [{"spans": spans}]}]}

    recordings, _ = imported(as_lines if form == "spans.json" else as_otlp)

    for run in ("langgraph-openinference/subagent", "pydantic-ai/refund"):
        recording = recordings[corpus_trace(run).trace_id]
        assert exchanges(recording) == exchanges(corpus_recording(run))
        scores = [(each.name, each.score, each.label) for each in recording.evaluations]
        assert scores == [("tone", None, "curt"), ("helpful", 0.5, None)]


def test_turns_that_aws_s_distribution_drops_are_a_gap(imported):
    [recording] = imported(text_of("cloudwatch-strands-refund.jsonl"))[0].values()
    ours = corpus_recording("strands/refund")
    assert recording.output == ours.output
    assert exchanges(recording) == exchanges(ours) or "input_messages" in [gap.code for gap in recording.gaps]


EVENTS = text_of("cloudwatch-strands-latest-refund.jsonl").splitlines()


@pytest.mark.parametrize(
    "content",
    [
        {"events": [{"timestamp": 1, "message": line} for line in ["Starting up", *EVENTS]], "searchedLogStreams": []},
        {"results": [[{"field": "@ptr", "value": "x"}, {"field": "@message", "value": line}] for line in EVENTS]},
        [{"@timestamp": "2026-01-01 12:00:00.000", "@message": json.loads(line)} for line in EVENTS],
        as_csv([{"@timestamp": "2026-01-01 12:00:00.000", "@message": line} for line in EVENTS]),
        "".join(f"2026-01-01T12:00:00.000000+00:00 default {line}\n" for line in EVENTS),
    ],
    ids=["filter-log-events", "get-query-results", "the console's JSON", "the console's CSV", "tail"],
)
def test_every_way_out_of_cloudwatch(imported, content):
    [recording] = imported(content)[0].values()
    assert exchanges(recording) == exchanges(corpus_recording("strands-latest/refund"))


@pytest.mark.parametrize("export", ["mlflow-get.json", "mlflow-api.json", "mlflow-frame.csv"])
def test_mlflow_keeps_its_id_session_user_usage_and_feedback(imported, export):
    recording = imported(text_of(export))[0]["b0223647f9e638ba44bed4c70aa10b1c"]
    assert outline(recording) == outline(corpus_recording("openai-loop-mlflow/tool_error"))
    assert (recording.conversation_id, recording.user_id) == ("chat-7", "ann")
    assert sum(response.usage.input_tokens for _, response in exchanges(recording)) == 1220
    assert [(each.name, each.score, each.explanation) for each in recording.evaluations] == [("helpful", 1, "ok")]


def test_mlflow_keeps_the_service_that_sent_it_a_trace(imported):
    with open_store() as store:
        assert {store.summary(each).service for each in imported(text_of("mlflow-search.json"))[0]} == {"support-bot"}


def test_mlflow_2_is_not_taken_for_console_output(imported):
    trace = json.loads(text_of("mlflow-get.json"))
    numbers = {span["span_id"]: f"0x{n:016x}" for n, span in enumerate(trace["data"]["spans"], 1)}
    spans = [
        {key: span[key] for key in ("name", "attributes")}
        | {"context": {"trace_id": f"0x{TRACE}", "span_id": numbers[span["span_id"]]}}
        | {"parent_id": numbers.get(span["parent_span_id"]), "status_code": span["status"]["code"][12:]}
        | {"start_time": span["start_time_unix_nano"], "end_time": span["end_time_unix_nano"]}
        | {"status_message": span["status"]["message"], "events": []}
        for span in trace["data"]["spans"]
    ]
    recording = imported({"info": {"request_id": "1"}, "data": {"spans": spans}})[0][TRACE]
    assert [bool(step.error) for step in recording.steps] == [False, False, True, False, False, False]


RUNS = json.loads(text_of("langsmith-runs.json"))["runs"]


def nested(parent=None):
    runs = (run for run in RUNS if run.get("parent_run_id") == parent)
    unplaced = ("trace_id", "parent_run_id", "dotted_order")
    return [{k: v for k, v in run.items() if k not in unplaced} | {"child_runs": nested(run["id"])} for run in runs]


@pytest.mark.parametrize(
    "content",
    [
        {"runs": RUNS, "cursors": {"next": None}},
        nested(),
        as_csv([run | {"parent_run_id": None} for run in RUNS]),
        {"items": [run | {"run_type": run["run_type"].upper()} for run in RUNS]},
    ],
    ids=["query", "nested", "table", "query v2"],
)
def test_langsmith_runs(imported, content):
    recordings, _ = imported(content)
    recording, ours = recordings[RUNS[0]["id"].replace("-", "")], corpus_recording("langgraph-langsmith/tool_error")
    assert outline(recording) == outline(ours)
    assert [(a.parameters, b.usage) for a, b in exchanges(recording)] == [
        (a.parameters, b.usage) for a, b in exchanges(ours)
    ]


def test_langsmith_s_command_line_keeps_thread_and_error_and_warns_without_content(imported):
    run = {"run_id": RUNS[0]["id"], "trace_id": RUNS[0]["id"], "run_type": "llm", "start_time": "2026-01-01T00:00:00Z"}
    run |= {
        "custom_metadata": {"thread_id": "chat-7", "user_id": "ann"},
        "error": "Boom()Traceback (most recent call last)",
    }
    recordings, report = imported(run)
    [recording] = recordings.values()
    assert (recording.conversation_id, recording.user_id, recording.error) == ("chat-7", "ann", "Boom()")
    assert "--full" in report["warnings"][0]


def observation(number, kind, **fields):
    times = {"startTime": f"2026-01-01T00:00:0{number}.000Z", "endTime": f"2026-01-01T00:00:0{number}.500Z"}
    return {"id": f"step-{number}", "traceId": "my trace", "parentObservationId": None, "type": kind} | times | fields


ASKED = [{"role": "user", "content": "Is it in?"}]
CALL = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "find", "arguments": "{}"}}]}
TOLD = [*ASKED, CALL, {"role": "tool", "tool_call_id": "c", "content": "closed"}]
OBSERVATIONS = [
    observation(1, "GENERATION", model="m", input=ASKED, output=CALL, usageDetails={"input": 5, "output": 2}),
    observation(2, "TOOL", name="find", input={}, level="ERROR", statusMessage="closed"),
    observation(3, "GENERATION", model="m", input=json.dumps(TOLD), output='"No."', usage={"input": 9, "output": 1}),
]
WHO = {"sessionId": "chat-7", "userId": "ann"}
LANGFUSE = {"id": "my trace", "name": "desk", "scores": [{"name": "helpful", "value": 0.5}], **WHO}
ROWS = [each | WHO for each in OBSERVATIONS]


def snake_case(row):
    return {"".join(f"_{c.lower()}" if c.isupper() else c for c in key): value for key, value in row.items()}


@pytest.mark.parametrize(
    ("content", "scores"),
    [
        ({"trace": LANGFUSE, "observations": OBSERVATIONS}, [0.5]),
        ({"trace": LANGFUSE | {"observations": OBSERVATIONS}}, [0.5]),
        (LANGFUSE | {"observations": OBSERVATIONS}, [0.5]),
        ({"data": ROWS, "meta": {}}, []),
        ({"observations": ROWS, "scores": []}, []),
        ("\n".join(json.dumps(snake_case(row)) for row in ROWS), []),
        (as_csv(ROWS), []),
        ("\ufeffsep=,\r\n" + as_csv(ROWS).replace("id,", "id , ", 1) + "  \r\n", []),
        ("Export of 3 March,,\n\nProject: shop, all users\n" + as_csv(ROWS), []),
    ],
    ids=[
        *("download", "older download", "trace", "observations", "newer download", "blob storage"),
        *("table", "resaved", "titled"),
    ],
)
def test_langfuse(imported, content, scores):
    [recording] = imported(content)[0].values()
    assert [step.error for step in recording.steps] == [None, None, "closed", None]
    assert (recording.output, recording.conversation_id, recording.user_id) == ("No.", "chat-7", "ann")
    assert [response.usage.input_tokens for _, response in exchanges(recording)] == [5, 9]
    assert [each.score for each in recording.evaluations] == scores


@pytest.mark.parametrize(
    ("run", "inputs", "outputs"),
    [
        (
            "pydantic-ai/refund",
            ["gen_ai.input.messages", "gen_ai.tool.call.arguments"],
            ["gen_ai.output.messages", "gen_ai.tool.call.result"],
        ),
        ("langgraph-langsmith/refund", ["gen_ai.prompt"], ["gen_ai.completion"]),
        ("openai-loop-mlflow/refund", ["mlflow.spanInputs"], ["mlflow.spanOutputs"]),
        ("langgraph-openinference/refund", ["input.value"], ["output.value"]),
    ],
)
def test_langfuse_gives_back_the_spans_that_it_took_over_otlp(imported, run, inputs, outputs):
    trace, rows = corpus_trace(run), []
    for span in trace.spans:
        rest = {key: value if isinstance(value, str) else json.dumps(value) for key, value in span.attributes.items()}
        given_, returned = (next((rest.pop(key) for key in keys if key in rest), None) for keys in (inputs, outputs))
        kept = {key: value for key, value in rest.items() if "put_messages." not in key}
        rows.append(
            {"id": span.span_id, "traceId": trace.trace_id, "parentObservationId": span.parent_id, "type": "SPAN"}
            | {"name": span.name, "startTime": span.start_ns, "endTime": span.end_ns, "input": given_}
            | {"output": returned, "metadata": {"attributes": kept, "scope": {"name": span.scope}}}
        )
    assert exchanges(imported(rows)[0][trace.trace_id]) == exchanges(corpus_recording(run))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"data": [LANGFUSE | {"timestamp": "2026-01-01", "observations": ["step-1"]}]}, "without its observations"),
        ({"trace": {"trace_info": {"trace_id": "tr-1"}}}, "mlflow traces get"),
        ({"Traces": [{"Segments": []}]}, "aws/spans"),
        (OBSERVATIONS[0] | {"startTime": "noon"}, "expected a time"),
    ],
)
def test_a_reply_without_spans_says_what_to_fetch(cli, tmp_path, content, cause):
    (path := tmp_path / "reply.json").write_text(json.dumps(content))
    outcome = cli("import", path)
    assert (outcome.status, cause in outcome.err) == (2, True)


MLFLOW = json.loads(text_of("mlflow-get.json"))
SAMPLES = [
    {"trace": LANGFUSE, "observations": OBSERVATIONS},
    RUNS[0],
    MLFLOW | {"data": {"spans": MLFLOW["data"]["spans"][:1]}},
    min(json.loads(text_of("phoenix-spans.json"))["data"], key=lambda span: len(str(span))),
    *map(json.loads, EVENTS[:2]),
]


@settings(max_examples=400)
@given(
    st.sampled_from(SAMPLES),
    st.integers(0, 10_000),
    st.sampled_from([None, -1, 10**30, 0.5, "", "\ud800", [], [[]], [{}], {}, {"a": None}, True]),
)
def test_any_value_in_any_field_gives_a_batch_or_a_named_flaw(sample, index, replacement):
    record = json.loads(json.dumps(sample))
    everywhere = list(places(record))
    holder, key = everywhere[index % len(everywhere)]
    holder[key] = replacement
    findings = list(read_stream(io.BytesIO(json.dumps(record).encode())))
    assert all(found.cause for found in findings if isinstance(found, Flaw))


def test_a_table_with_renamed_columns_is_told_so(cli, tmp_path):
    header, _, rows = text_of("phoenix-frame.csv").partition("\n")
    (path := tmp_path / "export.csv").write_text(f"{header.replace('_', ' ').title()}\n{rows}", "utf-8")

    done = cli("import", path)

    assert done.status != 0
    assert ("looks like CSV" in done.out + done.err, "not JSON" in done.out + done.err) == (True, False)

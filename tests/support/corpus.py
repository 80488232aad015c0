"""Real agent runs, as exported, with what the model received beside each."""

import gzip
import json
from functools import cache
from pathlib import Path

import pytest

from spanreplay.otlp import Trace
from spanreplay.recording.read import read_trace

CORPUS = Path(__file__).parent.parent / "corpus"
EVERY_CAPTURE = json.loads((CORPUS / "expect.json").read_text("utf-8"))
EVERY_RUN = {name: facts for name, facts in EVERY_CAPTURE.items() if not facts.get("partial")}
EVERY_REPLAYABLE = [name for name, facts in EVERY_RUN.items() if facts["replayable"]]

# Enough variety for tests of anything but the readers, in a quarter of the time.
CORE_SOURCES = (
    *("fastaiagent", "pydantic-ai", "openai-agents-openinference", "langgraph-openinference"),
    *("openai-loop-otel", "anthropic-loop-openllmetry"),
)
EXPECTED = {name: facts for name, facts in EVERY_RUN.items() if name.partition("/")[0] in CORE_SOURCES}
REPLAYABLE = [name for name in EVERY_REPLAYABLE if name in EXPECTED]


def each_run(names):
    """Run a test on each of these runs, as one test a source: pytest spends more on a test than such a check takes."""
    by_source = {}
    for name in names:
        by_source.setdefault(name.partition("/")[0], []).append(name)

    def parametrize(check):
        @pytest.mark.parametrize("source", by_source)
        def test(source):
            for name in by_source[source]:
                try:
                    check(name)
                except BaseException as error:
                    error.add_note(f"in the run {name}")
                    raise

        return test

    return parametrize


def lacking(name):
    """The facts on the wire that a recording of this run cannot have. QUIRKS.md explains each."""
    return {*EVERY_RUN[name]["missing"], *EVERY_RUN[name].get("unread", ())}


def otlp_files(name):
    return sorted(path for path in (CORPUS / name).iterdir() if path.name.startswith(("traces-", "logs-")))


def corpus_trace(name):
    """The trace of a run such as `pydantic-ai/refund`."""
    parts = Trace("")
    for path in otlp_files(name):
        (parts.span_data if path.name.startswith("traces-") else parts.log_data).MergeFromString(path.read_bytes())
    trace_id = parts.span_data.resource_spans[0].scope_spans[0].spans[0].trace_id.hex()
    return Trace(trace_id, parts.span_data, parts.log_data)


@cache
def corpus_recording(name):
    """Read once for all tests, since a recording cannot be changed."""
    return read_trace(corpus_trace(name))


def read_wire(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()] if path.exists() else []


def corpus_wire(name):
    return read_wire(CORPUS / name / "wire.jsonl")


def corpus_truth(name):
    return json.loads((CORPUS / name / "truth.json").read_text("utf-8"))


def application_trace(name):
    """A trace of an application that pauses or retrieves, such as `langgraph-paused`."""
    parts = Trace("")
    parts.span_data.ParseFromString(gzip.decompress((CORPUS / "applications" / f"{name}.pb.gz").read_bytes()))
    return Trace(parts.span_data.resource_spans[0].scope_spans[0].spans[0].trace_id.hex(), parts.span_data)

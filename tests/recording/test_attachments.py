import json

import pytest

from spanreplay.recording.attachments import Evaluation
from spanreplay.recording.read import read_trace
from tests.support.corpus import application_trace
from tests.support.foreign import Spans, asks, call, flattened, outline, result, says, user

FOUND = [{"id": "d1", "content": "Heat pumps work.", "score": 0.5}]
LANGCHAIN = [{"page_content": "Heat pumps work.", "metadata": {"id": "d1"}}]


def run_with(attributes, *, tool_span=True):
    spans = Spans()
    agent = spans.agent("researcher")
    spans.chat([user("Heat?")], asks(call("search", "c1")), agent, extra={"gen_ai.response.id": "r1"})
    tool = spans.tool("search", {}, "d1", agent, call_id="c1") if tool_span else agent
    spans.add("index", attributes, tool)
    spans.chat([user("Heat?"), asks(call("search", "c1")), result("d1", "c1")], says("Yes"), agent)
    return spans, agent, tool


def test_a_real_application_that_retrieves_before_and_in_its_tools():
    recording = read_trace(application_trace("retrieval"))
    searches = [step.index for step in recording.steps if step.name == "search"]
    assert len(recording.steps) == 26
    for kind in ("retrieval", "embedding"):
        assert [found.step for found in recording.retrievals if found.kind == kind] == [0, *searches]
    retrieved, embedded = recording.retrievals[:2]
    assert [document.id for document in retrieved.documents] == ["doc-3", "doc-1", "doc-2"]
    assert embedded.documents[0].content == retrieved.query == recording.input
    assert embedded.documents[0].vector[0] == pytest.approx(0.8235, abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("retrieval", {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.documents": json.dumps(FOUND)}),
        ("retrieval", {"langfuse.observation.type": "retriever", "langfuse.observation.output": json.dumps(FOUND)}),
        ("retrieval", {"mlflow.spanType": '"RETRIEVER"', "mlflow.spanOutputs": json.dumps(LANGCHAIN)}),
        ("retrieval", {"langsmith.span.kind": "retriever", "gen_ai.completion": json.dumps({"documents": LANGCHAIN})}),
        (
            "reranking",
            {"openinference.span.kind": "RERANKER"} | flattened("reranker.output_documents", [{"document": FOUND[0]}]),
        ),
    ],
)
@pytest.mark.parametrize("tool_span", [True, False])
def test_documents_lie_under_the_tool_step_and_take_no_number(kind, attributes, tool_span):
    recording = run_with(attributes, tool_span=tool_span)[0].read()
    (found,) = recording.retrievals
    assert outline(recording) == [("agent", None), ("llm", 0), ("tool", 0), ("llm", 0)]
    assert (found.kind, found.step) == (kind, 2)
    assert [(document.id, document.content) for document in found.documents] == [("d1", "Heat pumps work.")]


def test_an_evaluation_goes_to_the_response_it_names_or_else_to_its_span():
    spans, agent, tool = run_with({})
    score = {"gen_ai.evaluation.name": "relevance", "gen_ai.evaluation.score.value": 0.25}
    spans.log(agent, "gen_ai.evaluation.result", attributes=score | {"gen_ai.response.id": "r1"})
    spans.log(tool, "gen_ai.evaluation.result", attributes=score | {"gen_ai.evaluation.score.label": "poor"})
    recording = spans.read()
    assert len(recording.model_steps) == 2
    assert recording.evaluations == (
        Evaluation(name="relevance", step=1, score=0.25),
        Evaluation(name="relevance", step=2, score=0.25, label="poor"),
    )

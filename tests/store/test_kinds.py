import pytest

from spanreplay.store.sql.batch import kind_of
from tests.support.corpus import corpus_trace
from tests.support.exports import span


@pytest.mark.parametrize(
    ("attributes", "kind"),
    [
        ({"gen_ai.request.model": "m", "gen_ai.operation.name": "invoke_agent"}, "agent"),
        ({"gen_ai.agent.name": "a", "gen_ai.operation.name": "generate_content"}, "llm"),
        ({"gen_ai.operation.name": "execute_tool"}, "tool"),
        ({"gen_ai.request.model": "m", "gen_ai.operation.name": "embeddings"}, "other"),
        ({"gen_ai.agent.name": "a", "gen_ai.request.model": "m"}, "llm"),
        ({"openinference.span.kind": "AGENT"}, "agent"),
        ({"openinference.span.kind": "CHAIN", "llm.model_name": "m"}, "other"),
        ({"traceloop.span.kind": "tool"}, "tool"),
        ({"traceloop.span.kind": "task", "llm.request.type": "chat"}, "llm"),
        ({"llm.request.type": "embedding", "gen_ai.request.model": "m"}, "other"),
        ({"ai.operationId": "ai.streamText"}, "agent"),
        ({"ai.operationId": "ai.generateText.doGenerate"}, "llm"),
        ({"ai.operationId": "ai.toolCall"}, "tool"),
        ({"langfuse.observation.type": "generation"}, "llm"),
        ({"mlflow.spanType": '"TOOL"'}, "tool"),
        ({"mlflow.spanType": '"CHAT_MODEL"'}, "llm"),
        ({"gcp.vertex.agent.llm_request": "{}"}, "llm"),
        ({"gcp.vertex.agent.llm_request": "{}", "gcp.vertex.agent.tool_call_args": "{}"}, "tool"),
        ({"gen_ai.operation.name": 7}, "other"),
        ({"http.route": "/"}, "other"),
    ],
)
def test_each_convention_gives_its_kind_in_any_order_of_keys(attributes, kind):
    assert kind_of(span(1, attributes=attributes)) == kind
    assert kind_of(span(1, attributes=dict(reversed(attributes.items())))) == kind


@pytest.mark.parametrize("stack", ["pydantic-ai", "fastaiagent"])
def test_a_real_run_has_its_agent_its_model_calls_and_its_tools(stack):
    groups = corpus_trace(f"{stack}/refund").span_data.resource_spans
    spans = [each for group in groups for scoped in group.scope_spans for each in scoped.spans]
    kinds = [kind_of(each) for each in sorted(spans, key=lambda each: each.start_time_unix_nano)]

    assert kinds == ["agent", "llm", "tool", "llm", "tool", "llm"]

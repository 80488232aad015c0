import json

import pytest

from spanreplay.otlp.values import encode_attributes
from spanreplay.recording.read import read_trace
from tests.support.corpus import application_trace
from tests.support.foreign import Spans, says, user

INVENTED = "01a2ad15-97f0-7317-be75-f8d27c78081d"


def ids(spans):
    recording = spans.read()
    return recording.conversation_id, recording.user_id


@pytest.mark.parametrize(
    "attributes",
    [
        {"gen_ai.conversation.id": "7", "enduser.id": "ann"},
        {"session.id": 7, "user.id": "ann"},
        {"session.id": '"7"', "mlflow.trace.user": '"ann"'},
        {"langfuse.session.id": "7", "langfuse.user.id": "ann"},
        {"langsmith.metadata.thread_id": "7", "langsmith.trace.session_id": "x", "langsmith.metadata.user_id": "ann"},
        {"traceloop.association.properties.chat_id": "7", "traceloop.association.properties.user_id": "ann"},
        {"ai.telemetry.metadata.sessionId": "7", "ai.telemetry.metadata.userId": "ann"},
        {"metadata": json.dumps({"thread_id": 7, "user_id": "ann"}), "thread.id": 1, "session.id": ""},
    ],
)
@pytest.mark.parametrize("place", ["root", "model", "resource"])
def test_ids_in_any_spelling_and_place(attributes, place):
    spans = Spans()
    root = spans.add("POST /chat")
    chat = spans.chat([user("Hi")], says("Hello"), root)
    holder = {"root": root, "model": chat, "resource": spans.trace.span_data.resource_spans[0].resource}[place]
    holder.attributes.extend(encode_attributes(attributes))
    assert ids(spans) == ("7", "ann")


def test_the_applications_id_wins_over_a_sub_agents_and_over_one_that_a_framework_made_up():
    spans = Spans()
    root = spans.add("POST /chat", {"session.id": "chat-1"})
    agent = spans.agent("clerk", root, extra={"gen_ai.conversation.id": INVENTED}, scope="pydantic-ai")
    spans.chat([user("Hi")], says("Hello"), agent, extra={"session.id": "inner"})
    assert ids(spans) == ("chat-1", None)


def test_attributes_are_those_of_the_root_the_agents_and_the_resource():
    attributes = read_trace(application_trace("pydantic-ai-paused")).attributes
    assert {("http.route", "/ask"), ("gen_ai.agent.name", "expenses"), ("service.name", "expenses-api")} <= {
        *attributes
    }
    assert not {"final_result", "pydantic_ai.all_messages", "gen_ai.response.id"} & dict(attributes).keys()

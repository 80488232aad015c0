"""A shop's chat: a model that decides from the history, stored conversations with it, and the program that has them.

A wrong delivery date in turn 2 makes the model refuse the return in turn 3.
"""

import json
import os
from pathlib import Path

import pytest
from msgspec.structs import replace
from openai import OpenAI

from spanreplay.guard import replayable
from spanreplay.messages import Message, ToolDefinition
from spanreplay.otlp.values import encode_attributes
from spanreplay.recording.conversation import closing_messages
from spanreplay.recording.read import read_trace
from spanreplay.store import open_store
from tests.support.corpus import application_trace
from tests.support.finding import add_run
from tests.support.recordings import MODEL, PROMPT, agent, asks, call, says
from tests.support.staged import reply, staged

CHAT = "conversation:chat-1"
QUESTIONS = ("Hello.", "When did A-1 come?", "Take it back.")
TOOLS = [{"name": name, "parameters": {"type": "object"}} for name in ("shipment", "book_return")]
RIGHT_DATE = ("--result", "2.2=in December", "--stub", "book_return=booked")


def recorded_turns(kept=lambda history: history, questions=QUESTIONS):
    """`kept` is what the application passes on of the history."""
    parts = (
        [says("Hello, how can I help?")],
        [asks(call("shipment", order="A-1", result="in October")), says("It came in October.")],
        [says("That is too late.")],
    )
    turns, history = [], ()
    for question, steps in zip(questions, parts, strict=True):
        [node] = agent(*steps)
        blueprint = replace(node.step.blueprint, tools=tuple(ToolDefinition(**tool) for tool in TOOLS))
        node.step = replace(node.step, blueprint=blueprint, messages=(*kept(history), Message.user(question)))
        turns.append(staged([node]).recording)
        history = closing_messages(turns[-1])
    return turns


def store_chat(turns=None, *, first=1, conversation="chat-1", user="ann", **fields):
    """Store turns as the traces numbered from `first`."""
    with open_store(None) as store:
        for number, turn in enumerate(turns or recorded_turns(), first):
            add_run(store, number, turn, conversation=conversation, user=user, **fields)


def store_approval(framework, ending="resumed"):
    """Store a real application's pause and what followed it, and return the conversation's reference."""
    traces = [application_trace(f"{framework}-{part}") for part in ("paused", ending)]
    with open_store(None) as store:
        for trace in traces:
            if read_trace(trace).conversation_id is None:  # OpenAI Agents names none unless it is given a group id
                trace.span_data.resource_spans[0].resource.attributes.extend(encode_attributes({"session.id": "s-1"}))
            store.write(trace.span_data)
    return f"conversation:{read_trace(traces[0]).conversation_id or 's-1'}"


def decide(seen):
    *_, last = messages = seen.body["messages"]
    if last["role"] == "tool":
        return reply("It is booked." if last["content"] == "booked" else f"It came {last['content']}.")
    if "When" in last["content"]:
        return reply(shipment={"order": "A-1"})
    if "back" in last["content"]:
        in_time = "December" in json.dumps(messages)
        return reply(book_return={"order": "A-1"}) if in_time else reply("That is too late.")
    return reply("Hello, how can I help?")


@pytest.fixture
def chat(live):
    """The stored conversation, with its model. It gives the model's server."""
    store_chat()
    live.answers = [decide]
    return live


@replayable(replay_class="read_only")
def shipment(order):
    raise AssertionError("a replay ran the tool")


@replayable
def book_return(order):
    raise AssertionError("a replay ran the tool")


def answer(history, prompt=PROMPT):
    """Answer the last message, and add to the history what was said."""
    create, tools = OpenAI().chat.completions.create, {"shipment": shipment, "book_return": book_return}
    while True:
        offered = [{"type": "function", "function": tool} for tool in TOOLS]
        said = (
            create(model=MODEL, tools=offered, messages=[{"role": "system", "content": prompt}, *history])
            .choices[0]
            .message
        )
        history.append(said.model_dump(exclude_none=True))
        if not said.tool_calls:
            return said.content
        for each in said.tool_calls:
            result = tools[each.function.name](**json.loads(each.function.arguments))
            history.append({"role": "tool", "tool_call_id": each.id, "content": result})


def given(variable):
    return json.loads(Path(os.environ[variable]).read_text("utf-8"))


def from_the_file(_, prompt=PROMPT):
    """A program that keeps no history of its own."""
    return answer(given("SPANREPLAY_MESSAGES_FILE"), prompt)

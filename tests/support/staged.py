"""Replays of built recordings, and a live model that gives prepared replies."""

import dataclasses
import json

import pytest
from msgspec.structs import replace

from spanreplay.recording.native import with_new_span_ids
from spanreplay.recording.transitions import extended, with_transitions
from spanreplay.replay import Replay
from tests.support.recordings import PROMPT, agent, recording
from tests.support.stand_in import Answer, StandIn


def staged(*agents):
    """Each model step gets the request that a plain loop sends. An agent follows the latest handoff not yet taken."""
    whole, steps, requests, handoff = recording(*agents), [], {}, None
    for step in whole.steps:
        if step.kind == "agent":
            if handoff:
                step = replace(step, handoff_from=handoff.index, messages=requests[handoff.parent].messages)
            requests[step.index], handoff = step.blueprint.request(step.messages), None
        elif step.kind == "llm":
            step = replace(step, request=requests[step.parent])
            requests[step.parent] = extended(step.request, step.response.message) if step.response else step.request
        elif step.kind == "tool" and step.call_id:
            requests[step.parent] = extended(requests[step.parent], step.message)
            handoff = step if step.handoff else handoff
        steps.append(step)
    return Replay(replace(whole, steps=with_transitions(with_new_span_ids(steps))))


def run_with_tools(tools, *parts, prompt=PROMPT, after=None, **fields):
    """A recording of one agent that is offered `tools`. With `after`, it is the turn that follows that recording."""
    (root,) = agent(*parts, **fields)
    last = after.model_steps[-1] if after else None
    history = (*last.request.messages, last.response.message) if last else ()
    blueprint = replace(root.step.blueprint, system=prompt, tools=tools)
    root.step = replace(root.step, blueprint=blueprint, messages=(*history, *root.step.messages))
    return staged([root]).recording


def withholding(fork, *withheld):
    return dataclasses.replace(fork, changes=replace(fork.changes, withheld=withheld))


def by_program(nodes):
    """A tool step that no model asked for."""
    nodes[0].step = replace(nodes[0].step, call_id=None)
    return nodes


def reply(text=None, **calls):
    """A Chat Completions answer: text, and a call for each keyword."""
    asked = [
        {"id": f"call_{name}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for name, arguments in calls.items()
    ]
    message = {"role": "assistant", "content": text, "tool_calls": asked}
    usage = {"prompt_tokens": 10, "completion_tokens": 5}
    return Answer(body={"model": "gpt-4o-mini", "choices": [{"message": message}], "usage": usage})


@pytest.fixture
def live(monkeypatch):
    """A stand-in that OpenAI calls go to."""
    server = StandIn()
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    yield server
    server.shutdown()
    server.server_close()

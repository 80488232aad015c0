"""A loop on the SDK's Responses API, against what the OpenAI Agents SDK recorded."""

import json

import pytest
from openai import OpenAI

from spanreplay.replay.drivers.gateway import rerun_callable
from tests.support.corpus import corpus_truth, corpus_wire
from tests.support.own_code import why
from tests.support.shop import POLICY, from_corpus, sources

RUN = "openai-agents-openinference/refund"
STYLES = pytest.mark.parametrize("style", ["whole", "streamed", "previous_response_id"])


def loop(support, style):
    settings = {key: value for key, value in corpus_wire(RUN)[0]["request"].items() if key not in ("input", "stream")}

    def run(text):
        responses, items, earlier = OpenAI().responses, [{"role": "user", "content": text}], {}
        while True:
            if style == "streamed":
                with responses.stream(input=items, **settings) as stream:
                    response = stream.get_final_response()
            else:
                response = responses.create(input=items, **settings, **earlier)
            if not (calls := [item for item in response.output if item.type == "function_call"]):
                return response.output_text
            items += response.output
            if style == "previous_response_id":
                items, earlier = [], {style: response.id}
            for call in calls:
                output = str(getattr(support, call.name)(**json.loads(call.arguments)))
                items.append({"type": "function_call_output", "call_id": call.call_id, "output": output})

    return run


@STYLES
def test_it_is_answered_from_the_recording(own, style):
    result = rerun_callable(from_corpus(RUN).fork(), loop(own.support, style))
    assert (result.verdict, result.returned, own.ran) == ("identical", corpus_truth(RUN)["output"], []), why(result)


@STYLES
def test_a_fork_sends_the_provider_no_id_that_only_the_gateway_knows(own, model, style):
    result = rerun_callable(from_corpus(RUN).fork_at(3).modify_prompt(POLICY), loop(own.support, style))
    assert sources(result, "llm") == ["recorded", "live"], why(result)
    assert "outside the refund window" in result.returned
    [sent] = model.requests
    assert "previous_response_id" not in sent
    assert [item.get("id") for item in sent["input"]] == [None] * 3

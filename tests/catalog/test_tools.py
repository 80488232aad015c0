import json

import pytest
from msgspec.structs import replace

from spanreplay.catalog.digests import offered_tools
from spanreplay.catalog.tools import same_calls, tools_seen
from spanreplay.errors import UsageError
from spanreplay.otlp import Trace
from spanreplay.recording.read import read_trace
from spanreplay.store.tools import ToolSetting
from tests.support.corpus import corpus_trace
from tests.support.exports import hex_id, span, span_request
from tests.support.finding import add_run, numbers
from tests.support.recordings import as_rerun, asks, call, run, says


def looks_up(arguments='{"id": 1, "full": true}', **fields):
    return run(asks(call("get_order", arguments, **fields)), says("Done."))


def test_the_very_same_call_is_found_in_a_services_other_originals_nearest_first(cli, store):
    add_run(store, 10, looks_up(), user="ann")
    add_run(store, 1, looks_up(), user="ann")
    add_run(store, 8, looks_up('{"full":true,"id":1.0}', result="other"), user="bob")
    add_run(store, 13, looks_up(error="down", result="down"))
    add_run(store, 9, looks_up(result=None))
    add_run(store, 11, looks_up('{"id": "1", "full": true}'))
    add_run(store, 12, looks_up(), service="bank")
    add_run(store, 14, as_rerun(looks_up(), parent_trace_id=hex_id(10)))
    near = store.summary(hex_id(10)).started_at
    asked = {"service": "shop", "name": "get_order", "arguments": '{"id":1,"full":true}', "exclude": hex_id(10)}

    found = same_calls(store, near=near, **asked)

    assert numbers(found) == [8, 13, 1]
    assert [(each.step, each.user_id, each.failed) for each in found] == [
        (2, "bob", False),
        (2, None, True),
        (2, "ann", False),
    ]
    assert len({each.result_key for each in found}) == 3
    assert numbers(same_calls(store, near=near, user_id="ann", limit=1, **asked)) == [1]
    assert cli("delete", hex_id(8)).status == 0
    assert numbers(same_calls(store, near=near, **asked)) == [13, 1]


def test_every_tool_is_seen_with_its_calls_and_failures(store):
    add_run(store, 1, looks_up())
    add_run(store, 2, looks_up(error="down"))
    add_run(store, 3, as_rerun(looks_up(error="a miss"), parent_trace_id=hex_id(1)))
    store.write(corpus_trace("pydantic-ai/refund").span_data)

    most, *others = tools_seen(store)

    assert (most.name, most.agents, most.calls, most.failures) == ("get_order", ("support",), 2, 1)
    counts = [(tool.name, tool.calls) for tool in others]
    assert counts == [("lookup_order", 1), ("refund_order", 1), ("get_weather", 0), ("job_status", 0)]


def test_the_read_only_hint_is_read_wherever_a_span_lists_the_tools():
    trace = corpus_trace("pydantic-ai/refund")
    tools = [
        {"name": "lookup_order", "annotations": {"readOnlyHint": True}},
        {"name": "refund_order", "metadata": {"annotations": {"read_only_hint": False}}},
    ]
    listing = Trace(trace.trace_id, span_request(span(1, attributes={"mcp.response": json.dumps({"tools": tools})})))

    assert offered_tools(read_trace(trace), listing) == {
        "lookup_order": True,
        "refund_order": False,
        "get_weather": None,
        "job_status": None,
    }


def test_a_setting_is_kept_replaced_and_removed_by_its_pattern_and_agent(store):
    general, own = (
        ToolSetting(pattern="get_*", read_only=True),
        ToolSetting(pattern="get_*", agent="a/b", ignore=("q",)),
    )
    for setting in (replace(general, ignore=("old",)), own, general):
        assert store.set_tool_setting(setting) == setting

    assert store.tool_settings() == [general, own]
    with pytest.raises(UsageError, match=r"Did you mean get_\*"):
        store.remove_tool_setting("get*")
    assert store.remove_tool_setting("get_*") == general
    assert store.tool_settings() == [own]
    for wrong in ({"pattern": " "}, {"pattern": "a\0"}, {"agent": ""}, {"ignore": ("x" * 300,)}):
        with pytest.raises(UsageError, match="1 to 256 characters"):
            store.set_tool_setting(replace(general, **wrong))

import pytest

from spanreplay.replay import Replay
from spanreplay.replay.tool_settings import declarations_for, why_likely_read_only
from spanreplay.store.tools import SeenTool, ToolSetting
from tests.support.recordings import agent, asks, call, recording, run, says
from tests.support.stored import store_corpus, store_recording


def test_settings_reach_diff_and_replay_until_they_are_removed(cli):
    ids = [
        store_recording(run(asks(call("get_order", id=number)), asks(call("route", note=note)), says("Done.")))
        for number, note in ((1, "the parcel is lost"), (2, "a parcel was lost"))
    ]
    assert cli("tools", "set", "get_*", "--read-only").out == "get_*: read-only\n"
    assert "--ignore route:note" in cli("diff", *ids, "--by", "effects").out

    cli("tools", "set", "route", "--ignore", "note")
    assert cli("diff", *ids, "--by", "effects").status == 0
    assert Replay.load(store_corpus("pydantic-ai/parallel")).rerun().comparison.effect_comparison.empty

    assert cli("tools", "remove", "get_*").status == 0
    assert cli("diff", *ids, "--by", "effects").status == 1


def test_a_setting_lets_no_code_run(cli, shop):
    replay = shop.record()
    cli("tools", "set", "*", "--read-only")

    replay.fork().with_tools(shop.refund_order).rerun(live_tools=True)

    assert not shop.ran


def test_an_option_that_is_left_out_stays(cli):
    cli("tools", "set", "think", "--read-only")

    assert cli("tools", "set", "think", "--ignore", "thought").out == "think: read-only; ignoring thought\n"
    assert cli("tools", "set", "think", "--no-read-only", "--json").json["ignore"] == ["thought"]


@pytest.mark.parametrize(
    "wrong",
    [
        ["set", "a"],
        ["set", " ", "--read-only"],
        ["set", "a", "--ignore", "b..c"],
        ["set", "*", "--ignore", "*"],
        ["remove", "a"],
    ],
)
def test_a_wrong_setting_is_refused(cli, wrong):
    assert cli("tools", *wrong).status == 2
    assert cli("tools", "list", "--json").json["settings"] == []


def test_list_counts_classes_and_suggests(cli):
    store_recording(
        run(asks(call("get_order"), call("get_order", error="503"), call("search"), call("pay")), says("Ok."))
    )
    cli("tools", "set", "search", "--read-only", "--agent", "support")

    tools = cli("tools", "list", "--json").json["tools"]

    assert {tool["name"]: (tool["calls"], tool["failures"], tool["class"], tool["suggested"]) for tool in tools} == {
        "get_order": (2, 1, "side_effecting", "read_only"),
        "search": (1, 0, "read_only", "read_only"),
        "pay": (1, 0, "side_effecting", "side_effecting"),
    }
    assert "spanreplay tools set get_order --read-only" in cli("tools", "list").out


@pytest.mark.parametrize(
    ("given", "warning"),
    [
        (["get_*", "--agent", "support"], ""),
        (["get_ordr"], "No stored tool matches 'get_ordr' so far. Did you mean get_order?"),
        (["gte_*"], "No stored tool matches 'gte_*' so far. Did you mean get_*?"),
        (["pay", "--agent", "support"], "No stored tool of agent support matches 'pay' so far."),
        (["*", "--agent", "suport"], "The store knows no agent 'suport' with tools so far. Did you mean support?"),
    ],
)
def test_a_setting_that_matches_nothing_is_kept_with_a_warning(cli, given, warning):
    store_recording(run(asks(call("get_order")), says("Ok.")))

    done = cli("tools", "set", *given, "--read-only")

    assert (done.status, done.err.removeprefix("warning: ").strip()) == (0, warning)
    assert len(cli("tools", "list", "--json").json["settings"]) == 1


def test_a_narrow_list_keeps_the_names_whole(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    store_recording(run(asks(call("update_reservation_baggages"), call("get_reservation_details")), says("Ok.")))

    assert "update_reservation_baggages" in cli("tools", "list").out


@pytest.mark.parametrize(
    ("name", "hint", "why"),
    [
        ("github_listIssues", None, "its name"),
        ("get_or_create_user", None, None),
        ("getaway", None, None),
        ("weather", True, "its readOnlyHint"),
        ("get_token", False, None),
    ],
)
def test_suggestions(name, hint, why):
    assert why_likely_read_only(SeenTool(name=name, agents=(), calls=0, failures=0, read_only_hint=hint)) == why


def test_a_setting_for_one_agent_spares_no_call_of_another():
    triage = agent(asks(call("get_order"), call("get_token")), says("Over."), name="triage")
    both = recording(triage, agent(asks(call("get_token"), call("get_bill")), says("Done."), name="billing"))

    declared = declarations_for(both, [ToolSetting(pattern="get_*", read_only=True, agent="triage")])

    assert declared.read_only == ("get_order",)

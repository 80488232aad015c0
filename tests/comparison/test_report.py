import json

import pytest
from rich.cells import cell_len

from spanreplay.cli.views.comparison import print_comparison
from spanreplay.messages import Parameters, ToolDefinition
from spanreplay.recording import cost
from spanreplay.replay.comparison import compare
from tests.support.recordings import PROMPT, agent, as_rerun, asks, call, fails, guardrail, recording, run, says

ONE_CALL = 100 * 0.15e-6 + 20 * 0.6e-6
LOOK = asks(call("lookup_order", order_id="A-1"))
ORIGINAL = run(LOOK, asks(call("refund_order", amount=129.5)), asks(call("send_mail")), says("I refunded the order."))
HALVED = as_rerun(
    run(
        LOOK, asks(call("refund_order", amount=64.75, source="miss", result=None), source="live", prompt="Refund half.")
    ),
    stopped="That call was not recorded.",
)


def report(original, rerun):
    return json.loads(json.dumps(compare(original, rerun).to_dict(), allow_nan=False))


def test_a_stopped_fork():
    found = report(ORIGINAL, HALVED)
    assert found["first_difference"] == "refund_order: amount 129.5 → 64.75"
    assert [(c["change"], c["at"], c["name"], c["fields"]) for c in found["calls"]] == [
        ("changed", 3, "refund_order", [{"path": "amount", "before": 129.5, "after": 64.75}]),
        ("unused", 5, "send_mail", []),
    ]
    assert found["blueprint_changes"] == [
        {"agent": "support", "step": 3, "setting": "prompt", "before": PROMPT, "after": "Refund half."}
    ]
    saved = {"input_tokens": -200, "output_tokens": -40, "cost": -2 * ONE_CALL, "duration_ms": -300}
    assert found["change"] == pytest.approx(saved)
    assert (found["spent"]["model_calls"], found["spent"]["cost"]) == (1, pytest.approx(ONE_CALL))


def test_calls_that_a_finished_run_did_not_make_are_dropped():
    found = report(ORIGINAL, run(LOOK, asks(call("escalate")), says("I escalated the order.")))
    assert found["first_difference"] == "the rerun calls escalate where the original calls refund_order"
    assert {(c["change"], c["name"]) for c in found["calls"]} == {
        ("added", "escalate"),
        ("dropped", "refund_order"),
        ("dropped", "send_mail"),
    }
    assert [words["text"] for words in found["answer"]["words"] if words["change"] != "same"] == [
        "refunded",
        "escalated",
    ]


def test_changed_parallel_calls_are_held_against_their_nearest():
    def weather(unit, *cities):
        return run(asks(*(call("get_weather", city=city, unit=unit) for city in cities)), says("Mild."))

    comparison = compare(weather("C", "Lima", "Oslo"), weather("F", "Oslo", "Lima"))
    assert [list(map(str, change.fields)) for change in comparison.calls] == [['unit "C" → "F"']] * 2


def test_what_changed_in_the_blueprint():
    def changes(**fields):
        found = compare(run(says("Hi.", served="gpt-4o-mini-1")), run(says("Hi.", **fields))).blueprint_changes
        return {change.setting: change.after for change in found}

    assert changes(model="gpt-4o-mini-1") == {}
    assert changes(served="gpt-4o-mini-2") == {"served_model": "gpt-4o-mini-2"}
    request = {"parameters": Parameters(temperature=0), "tools": (ToolDefinition("search"),)}
    assert changes(model="o3", request=request) == {"model": "o3", "temperature": 0, "tools.search": {"name": "search"}}
    assert changes(model="gpt-4o-mini-1", request=request, lacks=("tools", "parameters")) == {}


def test_an_unknown_price_is_no_change_of_zero():
    assert report(ORIGINAL, run(says("Hi.", model="my-model")))["change"]["cost"] is None
    uncounted = report(ORIGINAL, run(says("Hi.", tokens=None)))["change"]
    assert (uncounted["input_tokens"], uncounted["cost"]) == (None, None)


def test_a_recorded_replay_looks_no_price_up(monkeypatch, capsys):
    monkeypatch.setattr(cost, "list_price", lambda *_: pytest.fail("The price list was needed."))
    rerun = as_rerun(ORIGINAL, mode="recorded")
    assert report(ORIGINAL, rerun)["spent"]["cost"] == 0
    print_comparison(compare(ORIGINAL, rerun))
    assert "spent nothing" in capsys.readouterr().out


@pytest.fixture
def printed(capsys, monkeypatch):
    from spanreplay.cli.output import console

    def show(original, rerun, width=80):
        monkeypatch.setenv("COLUMNS", str(width))
        console.cache_clear()
        print_comparison(compare(original, rerun))
        return capsys.readouterr().out

    yield show
    console.cache_clear()


def test_the_first_difference_comes_first_and_side_by_side(printed):
    lines = printed(ORIGINAL, HALVED).splitlines()
    assert lines[0] == "✗ diverged at step 3  refund_order: amount 129.5 → 64.75"
    left, right = lines[lines.index("First difference") + 2].split("│")
    assert (left.strip(), right.strip()) == ("refund_order(amount=[-129.5-])", "refund_order(amount={+64.75+})")


def test_a_dropped_call_stands_beside_what_was_decided_instead(printed):
    out = printed(ORIGINAL, run(LOOK, says("No refund.")), 160)
    assert "the rerun answers where the original calls refund_order" in out
    assert any("refund_order(amount=129.5)" in text and "│ No refund." in text for text in out.splitlines())


def test_what_was_not_checked_is_said(printed):
    out = printed(run(says("Hi."), guardrail("tone", True)), run(says("Hi."), guardrail("tone", None)))
    assert "Not checked\n  guardrail tone" in out


def test_a_long_run_is_folded_around_its_difference(printed):
    def polling(odd):
        return run(
            *(asks(call("poll", result="odd one" if n == odd else "pending")) for n in range(400)), says("Done.")
        )

    out = printed(polling(None), polling(200))
    assert len(out.splitlines()) < 40
    assert "≠ 402" in out
    assert "398 steps with no difference" in out


@pytest.mark.parametrize("width", [60, 80, 160])
def test_any_text_stays_inert_and_within_the_terminal(printed, width):
    def noisy(text):
        inner = agent(fails(text), says(text), name=text)
        tool = call(text, {text: text}, result=text, beneath=inner, source="live")
        return run(
            guardrail(text, None, "input"), asks(tool, text=text, prompt=text), says(text), name=text, input=text
        )

    text = "\x1b[2J[red]東京\u202e\ud83e\r\n\tx" * 200
    others = (as_rerun(noisy(text + "!"), changes=(text,)), as_rerun(recording(), failure=text), run(fails(text)))
    for rerun in others:
        out = printed(noisy(text), rerun, width)
        assert "[red]" in out
        assert not set("\x1b\u202e\r") & set(out)
        assert max(map(cell_len, out.splitlines())) <= width

import pytest
from rich.cells import cell_len

from tests.support.corpus import corpus_truth, corpus_wire
from tests.support.recordings import agent, as_rerun, asks, call, fails, guardrail, run, says
from tests.support.stored import at_width, store_application, store_corpus, store_recording, store_spans


def test_json_of_a_real_run(cli):
    name = "pydantic-ai/refund"
    trace_id = store_corpus(name)
    shown = cli("show", trace_id[:6].upper(), "--json").json

    assert (shown["trace_id"], shown["parent_trace_id"], shown["children"]) == (trace_id, None, [])
    assert shown["output"] == corpus_truth(name)["output"]
    assert shown["usage"]["output_tokens"] == 24 * len(corpus_wire(name))
    assert [step["kind"] for step in shown["steps"]] == ["agent", "llm", "tool", "llm", "tool", "llm"]
    assert shown["cost"] == pytest.approx(sum(step["cost"] for step in shown["steps"] if step["kind"] == "llm"))
    asked, ran = shown["steps"][3:5]
    assert asked["tool_calls"][0]["arguments"] == ran["arguments"] == {"order_id": "A-1042", "amount": 129.5}
    assert (asked["text"], asked["error"]) == ("Refunding now.", None)


@pytest.mark.parametrize("arguments", ['{"a": ', '{"a": NaN}', '{"a": 1e999}', "[" * 600 + "]" * 600], ids=range(4))
def test_arguments_that_json_cannot_hold_stay_text(cli, arguments):
    trace_id = store_recording(run(asks(call("f", arguments)), says("Done.")))
    assert cli("show", trace_id, "--json").json["steps"][2]["arguments"] == arguments


def test_an_original_and_its_rerun_name_each_other(cli):
    original = store_recording(run(says("Yes.")))
    forked = as_rerun(run(says("No.", source="live")), parent_trace_id=original, changes=("a new prompt",))
    rerun = store_recording(forked)

    assert cli("show", original, "--json").json["children"] == [rerun]
    assert rerun in cli("show", original).out
    shown = cli("show", rerun, "--json").json
    assert (shown["parent_trace_id"], shown["steps"][1]["source"]) == (original, "live")
    assert all(fact in cli("show", rerun).out for fact in (original, "a new prompt", "SOURCE"))


def test_the_tree_nests_a_sub_agent_and_shows_errors(cli, monkeypatch):
    billing = agent(fails("HTTP 429"), says("Paid."), name="billing")
    trace_id = store_recording(run(asks(call("ask", order="A-1", result="Paid.", beneath=billing)), says("It is.")))
    lines = at_width(100, cli, monkeypatch, "show", trace_id).splitlines()
    tree = lines[next(n for n, text in enumerate(lines) if text.startswith("#")) :]
    assert [text[: tree[0].index(" IN") - 1].rstrip() for text in tree[1:]] == [
        "0  agent support · answered",
        "1  ├─ llm gpt-4o-mini",
        "   │     calls ask",
        '2  ├─ tool ask(order="A-1")',
        "   │  │  → Paid.",
        "3  │  └─ agent billing · answered",
        "4  │     ├─ llm gpt-4o-mini",
        "   │     │     ✗ HTTP 429",
        "5  │     └─ llm gpt-4o-mini",
        "   │           “Paid.”",
        "6  └─ llm gpt-4o-mini",
        "         “It is.”",
    ]
    assert tree[2].split()[-5:] == ["100", "20", "$0.000027", "100", "ms"]


def test_gaps_come_with_their_fixes(cli, monkeypatch):
    trace_id = store_corpus("pydantic-ai/no_content")
    gaps = cli("show", trace_id, "--json").json["gaps"]
    out = " ".join(at_width(200, cli, monkeypatch, "show", trace_id).split())
    assert any(gap["blocks"] == "all" for gap in gaps)
    assert all(gap["code"] in out and " ".join(gap["fix"].split()) in out for gap in gaps)


def test_one_step_whole(cli):
    trace_id = store_corpus("pydantic-ai/refund")
    system, user = (message["content"] for message in corpus_wire("pydantic-ai/refund")[0]["request"]["messages"])
    out = " ".join(cli("show", trace_id, "--step", 3).out.split())
    assert all(" ".join(text.split()) in out for text in (system, user, "delivered", "amount=129.5"))
    whole = cli("show", trace_id, "--step", 3, "--json").json
    assert (whole["index"], whole["request"]["system"], len(whole["request"]["messages"])) == (3, system, 3)


def test_a_whole_step_cuts_nothing(cli):
    trace_id = store_recording(run(asks(call("read", result="word " * 5000 + "END")), says("Done.")))
    assert "END" not in cli("show", trace_id).out
    assert "END" in cli("show", trace_id, "--step", 2).out


def test_an_unknown_step_or_trace_is_a_wrong_call(cli):
    trace_id = store_recording(run(says("Hi.")), trace_id="a" * 32)
    for step in (2, -1):
        done = cli("show", trace_id, "--step", step)
        assert done.status == 2
        assert "its steps are 0 to 1" in done.err
    assert cli("show", "ffff").status == 2


def test_a_trace_without_an_agent_shows_its_spans(cli):
    trace_id = store_spans(("GET /orders", None), ("SELECT", 1), ("orphan", 99), ("chicken", 5), ("egg", 4))
    out = cli("show", trace_id).out
    assert all(text in out for text in ("\nGET /orders", "\n└─ SELECT", "\norphan", "\nchicken", "\n└─ egg"))
    assert cli("show", trace_id, "--json").json["cost"] is None


def test_a_huge_trace_is_folded(cli):
    trace_id = store_spans(*((f"span {number}", number) for number in range(3000)))
    out = cli("show", trace_id).out
    assert "2,840 more spans" in out
    assert "span 2999" in out


def test_a_folded_run_keeps_its_failures(cli):
    turns = (asks(call("poll", n=n, error="Boom" if n == 70 else None)) for n in range(100))
    trace_id = store_recording(run(*turns, says("Done.")))
    folded = cli("show", trace_id).out
    assert "✗ Boom" in folded
    assert "n=65" not in folded
    assert "n=65" in cli("show", trace_id, "--all").out


@pytest.mark.parametrize("width", [80, 160])
def test_any_text_stays_inert_and_within_the_terminal(cli, monkeypatch, width):
    text = "\x1b]0;x\x07[red]東京\u202e\x00\r\n\t" * 30
    tool = call(text, {text: text}, result=text, error=text)
    noisy = run(guardrail(text, False, "input", reason=text), asks(tool, text=text, prompt=text), name=text, input=text)
    trace_id = store_recording(as_rerun(noisy, changes=(text,), stopped=text), service=text)
    for options in ([], *(["--step", step] for step in range(4))):
        out = at_width(width, cli, monkeypatch, "show", trace_id, *options)
        assert "[red]" in out
        assert not set("\x1b\x07\u202e\x00\r") & set(out)
        assert max(map(cell_len, out.splitlines())) <= width


def test_a_paused_run_names_its_conversation_its_user_and_the_waiting_call(cli):
    trace_id = store_application("pydantic-ai-paused")
    shown = cli("show", trace_id, "--json").json
    assert (shown["outcome"], shown["user_id"], shown["steps"][-1]["waiting"]) == ("paused", "dana", True)
    text = cli("show", trace_id).out
    assert all(fact in text for fact in ("paused", shown["conversation_id"], "dana", "waits for approval"))


def test_retrievals_are_shown_under_their_step_and_vectors_only_with_the_whole_step(cli):
    trace_id = store_application("retrieval")
    retrieved, embedded = cli("show", trace_id, "--json").json["steps"][2]["retrievals"]
    whole = cli("show", trace_id, "--step", "2", "--json").json["retrievals"][1]
    assert "vector" not in embedded["documents"][0]
    assert len(whole["documents"][0]["vector"]) == embedded["documents"][0]["dimensions"]
    assert retrieved["documents"][0]["id"] in cli("show", trace_id).out
    assert "embedding text-embedding-3-small" in cli("show", trace_id, "--step", "2").out

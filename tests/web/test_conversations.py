import shlex

from spanreplay.store import open_store
from tests.support.chats import CHAT, QUESTIONS, decide, recorded_turns, store_approval, store_chat
from tests.support.exports import hex_id
from tests.support.finding import add_run
from tests.support.markup import MARKUP
from tests.support.recordings import run as run_of
from tests.support.recordings import says
from tests.support.service import wait_until


def test_from_a_run_to_its_chat_and_through_a_fork_to_the_comparison(start_console, provider, cli):
    provider.answers = [decide]
    site = start_console(live_budget=1, model_url=provider.url)
    store_chat()
    store_chat(first=4, user="bob")
    run = site.get(f"/runs/{hex_id(2)}")

    chat = site.get(run.link("chat-1"))
    assert len(site.get(run.link("ann")).all("tbody")) == 3
    assert chat.texts(".asked .prose") == list(QUESTIONS)
    form = site.get(chat.all(".exchange")[1].all("a.square")[2].attributes["href"])
    edits = form.all("form.fork")[0].values() | {"result": "in December", "on_miss": "error"}
    [command] = site.post(form.path, **edits).texts(".command pre")
    compared = site.outcome(site.post(form.all("form.fork")[0].attributes["action"], **edits))

    assert f"replay {CHAT} --service shop --user ann --fork-at 2.2" in " ".join(shlex.split(command.replace("\\ ", "")))
    assert compared.texts("h1") == ["✗Diverged at step 2.2"]
    assert "the first changed decision is at step 3.1" in compared.texts(".after-edit")[0]
    assert (len(compared.all(".pair.first")), "answers the old reply" in compared.text) == (1, True)
    assert site.get(compared.link("Edit the fork")).all("form.fork")[0].values() == edits
    restarted = start_console(live_budget=1, model_url=provider.url)
    again = restarted.get(restarted.get(compared.path).link("Edit the fork"))
    assert again.all("form.fork")[0].attributes["action"] == form.all("form.fork")[0].attributes["action"]
    assert again.all("form.fork")[0].values() | {"csrf": ""} == edits | {"on_miss": "stop", "csrf": ""}
    assert site.get(site.get(chat.path).link("result of step 2 in turn 2")).texts("h1") == compared.texts("h1")
    assert "diverged at step 2.2" in site.get(chat.path).texts(".chat-rerun")[0]
    assert len(site.get("/conversations", kind="reruns").all("tbody")) == 1
    assert len(site.get("/", q=CHAT).all("tbody")) == 2


def test_a_chat_is_pinned_and_downloaded_whole_and_shows_its_pause(site):
    chat = site.get("/", q=store_approval("langgraph"))
    [form] = chat.all("form.popover")

    assert "Waits for approval of pay_expense(" in chat.text
    assert site.post(form.attributes["action"], **form.values()).texts("summary.on") == ["Pinned"]
    assert "turn_count: 2" in site.client.get(chat.link("Download case")).text


def test_each_conversation_is_on_one_page_wherever_its_turns_fall(site, monkeypatch):
    monkeypatch.setattr("spanreplay.web.pages.conversations.PAGE_LENGTH", 2)
    with open_store() as store:
        for number, name in enumerate("aebcdbade", 1):
            add_run(store, number, run_of(says("Early." if number < 6 else "Late.")), conversation=name)

    def pages(**query):
        found = [site.get("/conversations", **query)]
        while "Older" in found[-1].text:
            found.append(site.get(found[-1].link("Older")))
        return ["".join(page.texts("a.cover")) for page in found]

    assert pages() == ["ed", "ab", "c"]
    assert pages(q="Early") == ["dc", "be", "a"]


def test_each_turn_says_how_long_it_is_kept(site, cli):
    store_chat()
    cli("pin", hex_id(2))

    explained = cli("retention", "explain", CHAT, "--json").json

    assert [bool(turn["pin"]) for turn in explained["turns"]] == [False, True, False]
    assert site.client.get(f"/api/v1/traces/{CHAT}/retention").json() == explained


def test_markup_in_a_conversation_stays_text(site):
    store_chat(recorded_turns(questions=[f"{MARKUP} {n}" for n in range(3)]), conversation=MARKUP, user=MARKUP)
    compared = site.rerun(hex_id(1), 0, conversation="on")

    for page in (site.get("/conversations"), site.get(f"/conversations/{hex_id(3)}"), compared):
        assert ("<script>window.ran=1<" in page.text, any(page.texts("script"))) == (True, False), page.path
    assert compared.texts("h1") == ["✓Identical"]


def test_a_conversations_rerun_can_be_followed_and_stopped(slow_site, provider):
    store_chat()
    page = slow_site.fork(hex_id(2), 1, conversation="on")
    wait_until(lambda: provider.seen)

    assert "Turn 2 is under way" in slow_site.get(page.path).text
    slow_site.post(f"{page.path}/stop")
    ended = slow_site.outcome(page)
    assert (ended.texts("h1"), "not reached" in ended.texts(".turn-title")[2]) == (["■Stopped"], True)

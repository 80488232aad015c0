"""Reruns while they are under way, and after they were stopped."""

import re
import threading

import pytest

from spanreplay.web import jobs
from tests.support.service import new_token, wait_until
from tests.support.stand_in import HANG, HANG_UP, Answer
from tests.support.strict_provider import chat_reply

EDITS = {"prompt": "Never refund."}


def test_progress_shows_the_steps_so_far(slow_site, provider, refund):
    release = threading.Event()
    provider.answers = [lambda _: release.wait(60) and Answer(200, chat_reply("No."))]
    page = slow_site.fork(refund, 3, **EDITS)
    wait_until(lambda: provider.seen)

    progress = slow_site.get(page.path, part="progress")
    assert progress.texts(".source") == ["recorded", "recorded", "live"]
    assert re.search(r"4 steps in [\d.]+ m?s so far.*has not answered yet", progress.text)
    assert "support is running" in progress.text
    release.set()
    assert slow_site.outcome(page).path.startswith(f"/compare/{refund}/")


def test_a_rerun_that_was_left_is_listed_for_anyone_to_open_and_stop(slow_site, provider, refund, monkeypatch):
    monkeypatch.setattr(jobs, "MOST_AT_ONCE", 1)
    ada, bob, reader = (
        new_token(slow_site.store, *scopes, name=name)
        for name, scopes in (("ada", ["read", "write"]), ("bob", ["read", "write"]), ("eve", ["read"]))
    )
    slow_site.service.access.reload()
    slow_site.post("/sign-in", token=ada)
    progress = slow_site.fork(refund, 3, **EDITS).path
    wait_until(lambda: provider.seen)

    assert "under way" not in slow_site.post("/sign-out").text
    listed = slow_site.get(slow_site.post("/sign-in", token=reader).link("1 under way"))
    assert (listed.link("from step 3"), "by ada" in listed.text, listed.all(".jobs form")) == (progress, True, [])
    slow_site.post("/sign-in", token=bob)
    assert slow_site.get(f"/runs/{refund}/reruns").link("from step 3") == progress
    assert slow_site.get(f"/runs/{refund}/steps/3/fork").link("stop one") == "/reruns"

    stop = slow_site.get("/reruns").all(".jobs form")[0].attributes["action"]
    slow_site.post(stop, next="/reruns")
    wait_until(lambda: "None is under way" in slow_site.get("/reruns").text)
    assert "Sends to" in slow_site.get(f"/runs/{refund}/steps/3/fork").text


def test_a_pause_that_the_provider_asks_for_is_shown_in_every_rerun_that_it_holds_back(slow_site, provider, refund):
    provider.answers = [Answer(429, {"error": {"message": "Slow down"}}, {"Retry-After": "50"})]

    for _ in range(2):
        path = slow_site.fork(refund, 3, **EDITS).path
        wait_until(lambda path=path: slow_site.get(path).all(".notice.warning"))
        page = slow_site.get(path)
        assert re.fullmatch(r"Trying again in \d\d s \S+ answered 429: Slow down", page.texts(".notice.warning")[0])
        assert "will be asked again" in page.text
    assert len(provider.seen) == 1


@pytest.mark.parametrize("by", ["button", "shutdown"])
def test_a_stopped_rerun_is_stored_and_is_not_called_failed(slow_site, provider, refund, by):
    page = slow_site.fork(refund, 3, **EDITS)
    wait_until(lambda: provider.seen)

    if by == "button":
        slow_site.post(f"{page.path}/stop")
    else:
        slow_site.console.__exit__()
        assert slow_site.store.children(refund)

    ended = slow_site.outcome(page)
    [rerun] = slow_site.store.children(refund)
    assert (ended.path, ended.texts("h1")) == (f"/compare/{refund}/{rerun}", ["■Stopped"])
    assert slow_site.get(ended.link("Edit the fork")).all("form.fork")[0].values()["prompt"] == EDITS["prompt"]
    for path in (ended.path, "/", f"/runs/{rerun}/steps/3", f"/runs/{refund}/reruns"):
        page = slow_site.get(path)
        assert ("stopped" in page.text, "failed" in page.text.lower(), page.all(".bad")) == (True, False, []), path


@pytest.mark.parametrize("answer", [HANG, HANG_UP])
def test_a_call_with_no_answer_shows_what_the_budget_lost(slow_site, provider, refund, monkeypatch, answer):
    monkeypatch.setenv("SPANREPLAY_PROVIDER_TIMEOUT", "0.2")
    monkeypatch.setenv("SPANREPLAY_PROVIDER_RETRIES", "1")
    provider.answers = [answer]

    page = slow_site.rerun(refund, 3, **EDITS)

    amount = re.search(r"The rerun may have spent (\$0\.0\d+)", page.text)[1]
    assert f"{amount} of the $1.00 allowed" in slow_site.get(f"/runs/{refund}/steps/3/fork").text
    assert ("may still be billed" in page.text, "--timeout" in page.text) == (True, False)

import socket
import threading
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from spanreplay.catalog.digests import DIGESTER
from spanreplay.retention import Policy, Retention
from spanreplay.service.jobs import maintenance
from spanreplay.store.sql import digests
from spanreplay.web.pages import retention as retention_page
from tests.support.console import open_console
from tests.support.recordings import run, says
from tests.support.service import wait_until
from tests.support.stored import store_corpus, store_recording


def test_policies_pins_and_the_next_sweep(site, cli):
    kept, going = (store_recording(run(says("Hi."))) for _ in range(2))

    site.post("/retention/policies", name="brief", keep="1ms", agent=" ", status="")
    back = site.post(f"/runs/{kept}/pin", reason="Evidence", until="30d", next=f"/runs/{kept}/steps/1")

    assert (back.path, back.texts("summary.on")) == (f"/runs/{kept}/steps/1", ["Pinned"])
    assert "brief" in cli("retention", "list").out
    assert {"all traces", "Evidence"} <= set(site.get("/retention").texts("td"))
    assert "Evidence" in site.get(back.link("How long is it kept?")).texts(".notice")[0]
    wait_until(lambda: "A sweep now would delete 1 trace" in site.get("/retention/sweep").text)
    assert site.get("/retention/sweep").link(going[:8]) == f"/runs/{going}"

    site.post(f"/runs/{kept}/unpin")
    assert "A sweep now would delete 2 traces" in site.get("/retention/sweep").text
    assert "every trace is kept" in site.post("/retention/policies/remove", name="brief").text
    assert len(cli("list", "--json").json) == 2


def test_a_wrong_policy_comes_back_in_the_form(site):
    for wrong, words in (({"keep": "6m"}, "minutes or months"), ({"keep_latest": "ten"}, "a number"), ({}, "needs")):
        page = site.post("/retention/policies", name="old", **wrong)
        assert (page.status, page.all("form.stack")[0].values()["name"]) == (400, "old")
        assert words in page.texts(".notice.bad")[0]
        assert "--" not in page.texts(".notice.bad")[0]
        assert site.get(page.path).status == 200


def form_of(page):
    return page.all("form.stack")[0].values()


def test_a_policy_under_an_existing_name_is_an_edit_that_is_shown_before_it_is_saved(site):
    retention = Retention(site.store, DIGESTER)
    before = retention.set_policy(
        Policy(name="default", keep_seconds=86400.0 * 30, keep_latest=1, max_bytes=20 * 2**30)
    )
    old, _ = (store_recording(run(says("Hi."))) for _ in range(2))

    review = site.post("/retention/policies", name="default", keep="1ms")
    assert retention.policies() == [before]
    assert [form_of(review)[name] for name in ("keep", "keep_latest", "max_size")] == ["1ms", "1", "20 GiB"]
    assert ("A sweep now would delete 1 trace" in review.text, review.link(old[:8])) == (True, f"/runs/{old}")

    again = site.post("/retention/policies", **form_of(review) | {"keep_latest": ""})
    assert (retention.policies(), "would delete 2 traces" in again.text) == ([before], True)
    assert site.post("/retention/policies", **form_of(again)).path == "/retention"
    assert retention.policies() == [Policy(name="default", keep_seconds=0.001, max_bytes=20 * 2**30)]


@pytest.mark.parametrize("size", [1, 1234567, 10**7, 2**63 - 1])
def test_editing_a_policy_keeps_every_term_that_is_not_touched(site, size):
    retention = Retention(site.store, DIGESTER)
    policy = Policy(
        name="a/b c", keep_seconds=90.5, max_bytes=size, agent="x", service="y", status="error", reruns=True
    )
    retention.set_policy(policy)

    review = site.post("/retention/policies", **form_of(site.get(site.get("/retention").link("Edit"))))
    assert site.post("/retention/policies", **form_of(review)).path == "/retention"
    assert retention.policies() == [policy]


def test_a_mistyped_agent_is_questioned_before_the_policy_is_saved(site):
    store_recording(run(says("Hi."), name="support"))
    site.get("/")

    review = site.post("/retention/policies", name="long", keep="1y", agent="Support")
    assert "Did you mean 'support'?" in review.texts(".notice.warning")[0]
    assert Retention(site.store, DIGESTER).policies() == []
    saved = site.post("/retention/policies", **form_of(review) | {"agent": "support"})
    assert "traces of agent support" in saved.texts("td")


def test_the_page_says_when_the_next_sweep_is_or_that_there_is_none(site):
    assert "This service does not sweep" in site.get("/retention").text
    with open_console(site.store, jobs=partial(maintenance, sweep_every=timedelta(seconds=50))) as sweeping:
        [due] = sweeping.get("/retention").all("time")
    assert timedelta(0) < datetime.fromisoformat(due.attributes["datetime"]) - datetime.now(UTC) < timedelta(seconds=50)


def test_every_past_sweep_is_listed_with_its_warnings(site):
    retention = Retention(site.store, DIGESTER)
    site.store.pin(store_recording(run(says("Hi."))))
    retention.set_policy(Policy(name="tiny", max_bytes=1))
    for _ in range(7):
        retention.sweep()

    history = site.get(site.get("/retention").link("All past sweeps"))
    assert [text[:27] for text in history.texts(".notice.warning")] == ["Protected traces alone take"] * 7


def test_a_pin_can_be_for_good_and_a_refused_one_keeps_its_reason(site, cli):
    trace_id = store_recording(run(says("Hi.")))

    refused = site.post(f"/runs/{trace_id}/pin", reason="Evidence", until="some day", next=f"/runs/{trace_id}/gaps")
    assert (refused.status, "is not a time" in refused.texts(".notice.bad")[0]) == (400, True)
    assert site.get(refused.path).status == 200
    assert site.post(refused.path, **form_of(refused) | {"until": "For good"}).path == f"/runs/{trace_id}/gaps"
    pin = site.store.pin_of(trace_id)
    assert (pin.reason, pin.until) == ("Evidence", None)
    held = cli("pin", trace_id, "--reason", "Audit", "--until", "90d", "--json").json
    site.post(refused.path, **form_of(site.get(refused.path)))
    pin = site.store.pin_of(trace_id)
    assert (pin.reason, pin.until) == ("Audit", datetime.fromisoformat(held["until"]))
    assert cli("pin", trace_id, "--until", "never", "--json").json["until"] is None


def test_explaining_a_run_that_was_swept_says_so_on_the_page(site):
    page = site.get("/retention", explain="4bf92f35")
    assert (page.status, "A sweep may have deleted it" in page.texts(".notice.warning")[0]) == (200, True)


def test_a_slow_dry_run_stops_and_says_so(site, monkeypatch):
    trace_id = store_recording(run(says("Hi.")))
    site.post("/retention/policies", name="tiny", max_size="1B")
    monkeypatch.setattr(retention_page, "DRY_RUN_SECONDS", -1)

    page = site.get("/retention/sweep")
    assert ("stopped early" in page.text, "delete nothing" in page.text) == (True, False)
    assert f"spanreplay retention explain {trace_id}" in site.get("/retention", explain=trace_id).text


def test_dry_runs_leave_the_console_free_and_end_with_their_request(site, monkeypatch):
    for _ in range(3):
        store_recording(run(says("Hi.")))
    site.post("/retention/policies", name="brief", keep="1ms", status="ok")
    compute, read, go_on, visits = digests.compute, [], threading.Event(), []

    def slowly(*arguments):
        read.append(arguments)
        go_on.wait(60)
        return compute(*arguments)

    bounded = retention_page._bounded
    monkeypatch.setattr(digests, "compute", slowly)
    monkeypatch.setattr(retention_page, "DRY_RUN_SECONDS", 600)
    monkeypatch.setattr(retention_page, "_TURN_SECONDS", 0.01)
    monkeypatch.setattr(retention_page, "_bounded", lambda visit: visits.append(visit) or bounded(visit))
    with socket.create_connection(("127.0.0.1", int(site.url.rpartition(":")[2]))) as browser:
        browser.sendall(b"GET /retention/sweep HTTP/1.1\r\nHost: localhost\r\n\r\n")
        wait_until(lambda: read)
        assert all("Another dry run is under way" in site.get("/retention/sweep").text for _ in range(4))
        assert site.get("/retention").status == 200
    assert visits[0].abandoned.wait(60)
    go_on.set()
    wait_until(lambda: not retention_page._one_dry_run.locked())
    assert len(read) == 1


def test_disk_use_is_charted_by_agent_and_age(site):
    store_corpus("langgraph-openinference/long")
    store_recording(run(says("Hi."), name="greeter"))
    site.get("/")

    by_agent, by_age = site.get("/retention").all(".chart")

    assert by_agent.texts("th") == ["support", "greeter"]
    widths = [float(bar.attributes["width"]) for bar in by_agent.all("rect")]
    assert widths[0] == 100 > widths[1] > 0
    assert by_age.texts("td.quiet")[:2] == ["2 traces", "none"]

"""The console in Chromium."""

import re

from playwright.sync_api import expect

from spanreplay.web import jobs
from tests.support.markup import store_markup
from tests.support.service import new_token, wait_until
from tests.support.stored import store_corpus


def test_from_the_list_to_a_fork_to_the_comparison(live_site, page, model, console_database):
    trace_id = store_corpus("langgraph-openinference/refund")
    secret = new_token(live_site.store, "read", "write")
    live_site.service.access.reload()
    page.goto(live_site.url)
    page.get_by_label("Access token").fill(secret)
    page.get_by_role("button", name="Sign in").click()

    page.get_by_role("link", name="support").click()
    page.wait_for_url(f"**/runs/{trace_id}")
    for key in ("ArrowRight", "ArrowDown", "j", "ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
    expect(page.locator("#detail")).to_contain_text("Step 3")
    expect(page).to_have_url(re.compile(f"/runs/{trace_id}/steps/3$"))
    expect(page.locator(".turn.new")).to_contain_text("days_since_delivery: 45")

    page.keyboard.press("f")
    page.wait_for_url("**/steps/3/fork")
    page.get_by_label("System prompt").press("Control+End")
    page.keyboard.insert_text(" POLICY: none after 30 days.")
    expect(page.locator(".command")).to_contain_text("act on it. POLICY: none after 30 days.'")
    page.get_by_role("button", name="Rerun").click()

    expect(page.get_by_role("heading", level=1)).to_contain_text("Diverged at step 3")
    expect(page.locator("#first")).to_be_in_viewport()
    expect(page.locator("#first")).to_contain_text("outside the refund window")
    expect(page.locator("ins").first).to_have_text("POLICY: none after 30 days.")
    assert len(model.requests) == 1

    page.get_by_text("Pin", exact=True).click()
    page.get_by_role("button", name="Pin this run").click()
    expect(page.get_by_text("Pinned", exact=True)).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download case").click()
    assert download.value.suggested_filename.endswith(".yaml")


def test_the_keyboard_is_enough(site, page):
    store_corpus("langgraph-openinference/refund")
    failed = store_corpus("langgraph-openinference/outage")
    page.goto(site.url)

    page.keyboard.press("?")
    expect(page.get_by_text("Search the runs")).to_be_visible()
    for key in ("Escape", "/", "Tab", "Tab", "Tab", "ArrowDown", "ArrowDown", "ArrowUp"):
        page.keyboard.press(key)
    expect(page.get_by_label("Outcome")).to_be_focused()
    page.get_by_role("button", name="Filter").press("Enter")
    page.wait_for_url(f"{site.url}/?status=error")
    for key in ("j", "Enter"):
        page.keyboard.press(key)
    page.wait_for_url(f"**/runs/{failed}")

    page.route("**/*part=detail", lambda _: None)  # a slow network: the step never arrives
    for key in ("k", "f"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", level=1)).to_have_text("Fork at step 2")
    page.get_by_role("textbox", name="temperature").press("Enter")
    page.locator("[name=result]").fill("{}")
    page.keyboard.press("Control+Enter")
    page.wait_for_url("**/compare/**")
    expect(page.locator("#first")).to_be_focused()
    expect(page.locator(".member-title")).to_have_text(["original", "result of step 2 from step 2"])


def test_markup_stays_text_fetches_nothing_and_fits_a_narrow_window(site, page):
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.set_viewport_size({"width": 360, "height": 700})

    for path in store_markup(site.store):
        page.goto(site.url + path)
        assert "<script>window.ran=1<" in page.locator("main").text_content(), path
        assert page.evaluate("[window.ran, document.documentElement.scrollWidth]") == [None, 360], path

    assert [url for url in fetched if "planted" in url or not url.startswith(site.url)] == []


def sign_in(page, secret):
    page.get_by_label("Access token").fill(secret)
    page.get_by_role("button", name="Sign in").click()


def test_a_refusal_stays_in_sight_and_leads_to_the_rerun_in_the_way(slow_site, provider, page, refund, monkeypatch):
    monkeypatch.setattr(jobs, "MOST_AT_ONCE", 1)
    page.set_viewport_size({"width": 390, "height": 600})
    page.goto(f"{slow_site.url}/runs/{refund}/steps/3/fork")
    slow_site.fork(refund, 3, prompt="Never refund.")
    previews = []
    page.on("request", lambda request: "part=preview" in request.url and previews.append(request))

    with page.expect_navigation():
        page.get_by_role("button", name="Rerun").click()
    previews.clear()
    page.wait_for_load_state("networkidle")

    expect(page.get_by_role("alert")).to_contain_text("under way already")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    assert previews == []
    page.get_by_title("Reruns under way").click()
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_text("None is under way")).to_be_visible()


def test_the_top_bar_fits_any_window_when_it_is_fullest(slow_site, page, refund):
    slow_site.fork(refund, 3, prompt="Never refund.")
    secret = new_token(slow_site.store, "read", name="a-token-with-a-name-that-is-rather-long")
    slow_site.service.access.reload()
    page.goto(slow_site.url)
    sign_in(page, secret)
    expect(page.get_by_title("Reruns under way")).to_be_visible()

    for width in (320, 375, 640, 900):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_progress_counts_the_time_and_a_stop_ends_in_the_comparison(slow_site, provider, page, refund):
    page.goto(slow_site.url + slow_site.fork(refund, 3, prompt="Never refund.").path)
    wait_until(lambda: provider.seen)
    status = page.get_by_text("so far")
    expect(status).not_to_have_text(status.text_content())

    slow_site.post(f"{page.url}/stop")  # by another user

    expect(page.get_by_role("heading", level=1)).to_contain_text("Stopped")


def test_an_action_with_a_revoked_token_says_so_and_can_be_sent_again(site, page, refund):
    old, new = (new_token(site.store, "read", "write", name=name) for name in ("old", "new"))
    site.service.access.reload()
    page.goto(f"{site.url}/runs/{refund}/steps/2")
    sign_in(page, old)
    page.get_by_text("Pin", exact=True).click()
    page.get_by_label("Reason").fill("Evidence <for> the “audit”")
    site.store.revoke_token(old)
    site.service.access.reload()

    page.get_by_role("button", name="Pin this run").click()
    sign_in(page, old)

    expect(page.get_by_role("alert").first).to_contain_text("That was not saved")
    assert site.store.pin_of(refund) is None
    sign_in(page, new)
    page.wait_for_url("**/steps/2")
    assert site.store.pin_of(refund).reason == "Evidence <for> the “audit”"


def test_two_consoles_on_one_host_keep_their_own_sessions(start_console, page, monkeypatch, tmp_path):
    sites = []
    for name in ("one", "other"):
        monkeypatch.setenv("SPANREPLAY_STORE", str(tmp_path / f"{name}.db"))
        sites.append(site := start_console())
        secret = new_token(site.store, "read")
        site.service.access.reload()
        page.goto(site.url)
        sign_in(page, secret)
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    page.wait_for_url("**/sign-in")

    page.goto(sites[0].url)

    expect(page.get_by_role("heading", level=1)).to_have_text("No runs yet")


def test_back_shows_the_filters_and_the_step_of_the_address(site, page, refund):
    page.goto(f"{site.url}/?agent=support")
    page.get_by_label("Search").fill("refund")
    page.get_by_label("Outcome").select_option("ok")
    page.get_by_role("button", name="Filter").click()
    page.wait_for_url("**status=ok*")
    page.go_back()
    for label, value in (("Search", ""), ("Outcome", ""), ("Any agent", "support")):
        expect(page.get_by_label(label)).to_have_value(value)

    page.goto(f"{site.url}/runs/{refund}")
    for step in (2, 4):
        page.locator(".timeline .row").nth(step).click()
        expect(page.locator("#detail")).to_contain_text(f"Step {step}")
    page.reload()
    for step, address in ((2, "/steps/2$"), (0, f"{refund}$")):
        page.go_back()
        expect(page.locator("#detail")).to_contain_text(f"Step {step}")
        expect(page.locator(".timeline [aria-current] .index")).to_have_text(str(step))
        expect(page).to_have_url(re.compile(address))


def test_next_step_keeps_the_focus_until_the_last(site, page, refund):
    page.goto(f"{site.url}/runs/{refund}/steps/2")
    page.get_by_label("Next step").focus()

    for step in (3, 4, 5):
        expect(page.get_by_label("Next step")).to_be_focused()
        page.keyboard.press("Enter")
        expect(page.locator("#detail")).to_contain_text(f"Step {step}")

    expect(page.locator(".timeline [aria-current]")).to_be_focused()


def test_edits_come_along_to_an_earlier_step(site, page, refund):
    page.goto(f"{site.url}/runs/{refund}/steps/2/fork")
    page.get_by_label("System prompt").fill("Never refund.")
    page.locator("[name=result]").fill("{}")

    page.get_by_role("button", name="fork at step 1").click()

    expect(page.get_by_role("heading", level=1)).to_have_text("Fork at step 1")
    expect(page.get_by_label("System prompt")).to_have_value("Never refund.")
    expect(page.get_by_text("Your edit of step 2 itself was left out")).to_be_visible()
    expect(page.locator(".command")).not_to_contain_text("--result")

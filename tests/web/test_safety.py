import subprocess
import sys

import pytest

from spanreplay.store import StoreUnavailableError
from spanreplay.web.routes import PAGES
from tests.support.console import Page
from tests.support.markup import MARKUP, store_markup
from tests.support.service import new_token
from tests.support.stored import store_corpus

CHANGES = [(path, scope) for method, path, scope, _ in PAGES if method == "POST" and scope in ("write", "admin")]
SECTIONS = {f"/{path.split('/')[1]}" for _, path, _, _ in PAGES if path != "/"}


def filled(path, trace_id):
    return path.format(trace=trace_id, original=trace_id, rerun=trace_id, step=1, span="1", job="1", name="1")


def test_markup_stays_text_and_no_page_has_inline_code_or_an_outside_address(site):
    pages = [site.get(path) for path in store_markup(site.store)]
    pages += site.get("/", q="script planted"), site.get("/failures")
    pages += site.get("/", q=MARKUP, agent=MARKUP, since=MARKUP), site.get(f"/runs/{MARKUP.replace('/', '')}")

    for page in pages:
        assert "<script>window.ran=1<" in page.text, page.path
        assert page.response.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
        assert not page.all("style")
        assert not any(page.texts("script"))
        for element in page.descendants():
            assert not [name for name in element.attributes if name == "style" or name.startswith("on")]
            for address in filter(None, map(element.attributes.get, ("href", "src", "action"))):
                assert address.startswith(("/static/", "/?", "#", *SECTIONS)) or address == "/"
                # Only a filter's value may be in an address.
                assert "planted" not in address or address.startswith(("/?", "/failures?", "/conversations?"))


def test_every_page_but_sign_in_needs_a_token(site):
    trace_id = store_corpus("langgraph-openinference/refund")
    new_token(site.store, "read")
    site.service.access.reload()

    for method, path, _, _ in PAGES:
        assert Page(site.client.request(method, filled(path, trace_id))).texts("h1") == ["Sign in"], path
    assert site.client.get("/static/base.css").headers["content-type"].startswith("text/css")


def test_signing_in_leads_on_and_lasts_until_signing_out_or_revoking(site):
    here = f"/runs/{store_corpus('langgraph-openinference/refund')}/steps/2"
    secret, ingest_only = new_token(site.store, "read"), new_token(site.store, "ingest")
    site.service.access.reload()
    form = site.get(here).all("form.stack")[0].values()

    assert [site.post("/sign-in", token=wrong).status for wrong in ("", "sécret", ingest_only)] == [401, 401, 403]
    page = site.post("/sign-in", **form | {"token": f" {secret}\n"})

    assert page.path == here
    assert {"HttpOnly", "SameSite=lax"} <= set(page.response.history[0].headers["set-cookie"].split("; "))
    assert secret not in page.response.text
    site.post("/sign-out")
    assert site.get(here).path == "/sign-in"
    site.post("/sign-in", token=secret)
    site.store.revoke_token(secret)
    site.service.access.reload()
    assert site.get(here).path == "/sign-in"


@pytest.mark.parametrize("elsewhere", ["//other.invalid", "/\\other.invalid", "https://other.invalid", "/\t/other"])
def test_a_form_never_leads_to_another_site(site, elsewhere):
    response = site.client.post("/sign-in", data={"next": elsewhere}, follow_redirects=False)

    assert response.headers["location"] == "/"


def test_a_change_needs_its_scope_and_the_consoles_own_page(site):
    trace_id, form = store_corpus("langgraph-openinference/refund"), {"name": "all", "keep": "1d"}
    lesser = {"write": new_token(site.store, "read"), "admin": new_token(site.store, "read", "write")}
    admin = new_token(site.store, "admin")
    foreign = ({"Sec-Fetch-Site": "cross-site"}, {"Sec-Fetch-Site": "same-site"}, {"Origin": "http://other.invalid"})

    assert len(CHANGES) >= 6
    for path, scope in CHANGES:
        site.post("/sign-in", token=lesser[scope])
        refused = site.post(filled(path, trace_id), **form).text
        assert (f"this needs the scope {scope}" in refused, "Nothing was saved" in refused) == (True, True)
        site.post("/sign-in", token=admin)
        for headers in foreign:
            assert site.client.post(filled(path, trace_id), data=form, headers=headers).status_code == 403
        names_nothing = "{job}" in path or "{name}" in path
        assert site.get(filled(path, trace_id)).status == (404 if names_nothing else 200)

    assert (site.store.pin_of(trace_id), site.store.children(trace_id)) == (None, [])
    assert "every trace is kept" in site.get("/retention").text
    site.post("/sign-in", token=lesser["admin"])
    assert site.post(f"/runs/{trace_id}/pin").texts("summary.on") == ["Pinned"]


def test_signing_in_sends_a_form_again_only_to_this_console(site):
    response = site.client.post("/sign-in", params={"resend": "//other.invalid"}, follow_redirects=False)

    assert (response.status_code, response.headers["location"]) == (303, "/")


def test_errors_have_pages(site, monkeypatch):
    here = f"/runs/{store_corpus('langgraph-openinference/refund')}"
    for path, status, words in (
        ("/runs/0000", 404, "No such run"),
        (f"{here}/steps/6", 404, "its steps are 0 to 5"),
        (f"{here}/steps/last/fork", 404, "A step has a number"),
        (f"{here}/spans/0", 404, "has no span"),
        ("/reruns/1", 404, "no longer follows"),
        ("/static/nothing.js", 404, "No such page"),
        ("/dashboard", 404, "No such page"),
    ):
        page = site.get(path)
        assert (page.status, words in page.text) == (status, True), path
    assert site.client.post(f"{here}/pin", json={}).status_code == 415

    for error, status, words in ((StoreUnavailableError("It is full."), 503, "full"), (KeyError("k3y"), 500, "log")):
        monkeypatch.setattr(site.store.database, "reading", lambda *_, error=error: (_ for _ in ()).throw(error))
        page = site.get("/")
        assert (page.status, words in page.text, "k3y" in page.text) == (status, True, False)


def test_an_exporter_with_the_wrong_path_still_gets_the_services_hint(site):
    for path in ("/", "/traces"):
        assert "/v1/traces" in site.client.post(path).text


@pytest.mark.subprocess
def test_starting_a_console_loads_no_template_and_no_reader():
    heavy = "{'jinja2', 'spanreplay.recording', 'spanreplay.replay'}"
    code = f"import sys, spanreplay.web; spanreplay.web.Console(); print({heavy} & sys.modules.keys())"

    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"

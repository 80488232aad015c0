from msgspec.structs import replace

from spanreplay.recording import Lineage
from spanreplay.recording.native import new_trace_id
from spanreplay.replay import Replay
from spanreplay.web.pages import runs
from spanreplay.web.views import filter_form
from tests.support.recordings import START_NS, fails, run, says
from tests.support.stored import store_corpus, store_recording, store_spans


def listed(page):
    return [link.attributes["href"].rpartition("/")[2] for link in page.all("a.cover")]


def test_an_empty_store_shows_how_to_send_a_first_trace(site):
    assert f"export OTEL_EXPORTER_OTLP_ENDPOINT={site.url} " in site.get("/").texts("pre")[0]


def test_a_row_has_the_figures_that_list_prints(site, cli):
    store_corpus("langgraph-openinference/refund")

    name, texts, *figures, replayable, _ = site.get("/").texts("tbody td")

    assert name.startswith("support")
    assert texts.startswith("Please refund order A-1042.")
    assert (figures[:3], replayable) == (["ok", "6", "1,274"], "yes")
    assert " ".join(figures) in " ".join(cli("list").out.split())


def test_what_cannot_be_replayed_leads_to_the_fix(site):
    store_corpus("langgraph-openinference/no_content")
    store_spans(("GET /health", None))

    cells = site.get("/").all("td.replayable")

    assert [cell.text for cell in cells] == ["no", "no"]
    assert "Fix: Unset every OPENINFERENCE_HIDE_" in site.get(cells[0].link("no")).text


def test_filters_and_search(site):
    good = store_recording(run(says("Delivered."), input="Where is the CAFÉ order?"), started_ns=START_NS)
    bad = store_recording(run(fails(), name="billing"), started_ns=10**18, service="till")

    assert listed(site.get("/")) == [good, bad]
    assert listed(site.get("/", q="café")) == listed(site.get("/", since="2020-01-01")) == [good]
    for wanted in ({"status": "error"}, {"agent": "billing"}, {"service": "till"}):
        assert listed(site.get("/", **wanted)) == [bad]
    assert "No run matches" in site.get("/", q="100%\0").text
    assert site.get("/", q=f" {bad[:8].upper()} ").path == f"/runs/{bad}"


def test_a_wrong_filter_is_explained_beside_the_form(site):
    for query, words in (
        ({"since": "soon"}, "'soon' is not a time"),
        ({"status": "fine"}, "one of ok, error"),
        ({"before": "yesterday"}, "damaged"),
        ({"before": "20260101T000000.0Z-abc"}, "whole trace id"),
    ):
        page = site.get("/", **query)
        assert (page.status, len(page.all("form.filters"))) == (400, 1)
        assert words in page.text


def test_pages_skip_and_repeat_nothing_where_runs_start_together(site, monkeypatch):
    monkeypatch.setattr(runs, "PAGE_LENGTH", 3)
    stored = [store_recording(run(says("Hi."))) for _ in range(7)]
    store_recording(run(says("Hi."), name="other"))

    pages = [site.get("/", agent="support")]
    while "Older" in pages[-1].text:
        pages.append(site.get(pages[-1].link("Older")))

    assert [listed(page) for page in pages] == [sorted(stored, reverse=True)[n : n + 3] for n in (0, 3, 6)]


def test_a_search_of_undigested_runs_says_how_far_it_got_and_goes_on_from_there(site, monkeypatch):
    monkeypatch.setattr(filter_form, "INDEXING_SECONDS", 0)
    stored = [store_recording(run(says(text)), started_ns=START_NS - n * 10**9) for n, text in enumerate("XZXZ")]

    pages = [site.get("/", q="z")]
    while "still being indexed" in pages[-1].text:
        pages.append(site.get(pages[-1].link("Look further")))

    assert [listed(page) for page in pages] == [[], [stored[1]], [], [stored[3]]]
    assert "No run matches" not in pages[0].text
    assert listed(site.get("/", q="z")) == stored[1::2]


def test_reruns_stand_beneath_their_original_also_when_it_is_on_another_page(site, monkeypatch):
    monkeypatch.setattr(runs, "PAGE_LENGTH", 2)
    original = store_corpus("langgraph-openinference/refund")
    child = Replay.load(original, site.store).fork_at(2).modify_state(result="{}").rerun(mode="recorded").trace_id
    grandchild = Replay.load(child, site.store).rerun().trace_id

    page = site.get("/")

    assert listed(page) == [original, grandchild, child]
    assert page.texts("tr.rerun .tag") == ["no change", "result of step 2"]
    assert page.link(grandchild[:8]) == f"/compare/{child}/{grandchild}"
    assert site.get(page.link("Older")).link("All its reruns") == f"/runs/{original}/reruns"


def test_reruns_without_an_original_or_in_a_ring_are_listed(site):
    one, other, orphan = (new_trace_id() for _ in range(3))
    for trace_id, parent in ((one, other), (other, one), (orphan, "f" * 32)):
        rerun = replace(run(says("Hi.")), lineage=Lineage(parent_trace_id=parent, mode="live"))
        store_recording(rerun, trace_id=trace_id)

    assert set(listed(site.get("/"))) >= {one, other, orphan}
    assert len(site.get(f"/runs/{one}/reruns").all(".member")) == 2
    assert "which is not in the store" in site.get(f"/runs/{orphan}").text

from datetime import UTC, datetime, timedelta

import pytest

from spanreplay.web.views import filter_form
from spanreplay.web.views.chart import MOST_BARS, chart_of
from tests.support.exports import hex_id
from tests.support.finding import add_run, numbers
from tests.support.recordings import asks, call, run, says


@pytest.fixture
def filled(site):
    for n in range(1, 9):
        error = {1: "timed out after 10 ms", 2: "timed out after 20 ms", 7: "403 from kb"}.get(n)
        resource = {"region": "eu", "tier": n % 2}
        add_run(site.store, n, run(asks(call("search", error=error)), says("Done.")), minute=n // 5, resource=resource)
    return site


def listed(page):
    return numbers(link.attributes["href"].split("/")[2] for link in page.all("a.cover"))


def test_groups_lead_to_their_runs_and_to_an_example(filled):
    page = filled.get("/failures")

    assert page.texts("h1") == ["Failures 3 of 8 original runs"]
    assert page.texts("td.texts") == ["timed out after <n> ms", "403 from kb"]
    runs = filled.get(page.link("search"))
    assert listed(runs) == [2, 1]
    assert runs.texts("mark")[:2] == ["timed", "out"]
    assert page.all("td.example a")[1].attributes["href"] == f"/runs/{hex_id(7)}/steps/2"


def test_the_chart_counts_runs_and_failures_and_a_bar_leads_to_its_period(filled):
    bars = filled.get("/failures").all("figure.failures-over-time a")

    assert [bar.text.partition(": ")[2] for bar in bars] == ["2 failed of 4 runs", "1 failed of 4 runs"]
    assert filled.get(bars[1].attributes["href"]).texts("td.texts") == ["403 from kb"]


def test_filters_work_on_both_pages_and_a_near_miss_is_a_link(filled):
    both = {"attribute": ["region=eu", "tier=0"], "tool": "search"}
    assert listed(filled.get("/", **both)) == [8, 6, 4, 2]
    assert filled.get("/failures", **both).texts("h1") == ["Failures 1 of 4 original runs"]
    assert listed(filled.get(filled.get("/", agent="suport", **both).link("support"))) == [8, 6, 4, 2]
    assert "Did you mean search?" in filled.get("/failures", tool="serch").text
    assert [filled.get("/failures", **wrong).status for wrong in ({"until": "x"}, {"status": "ok"})] == [400, 400]


def test_runs_that_await_indexing_are_not_left_out_in_silence(filled, monkeypatch):
    monkeypatch.setattr(filter_form, "INDEXING_SECONDS", 0)
    page = filled.get("/failures")
    assert "still being indexed" in page.text

    for _ in range(8):
        page = filled.get("/failures")

    assert ("still being indexed" in page.text, len(page.all("td.texts"))) == (False, 2)


@pytest.mark.parametrize("minutes", [0, 59, 60, 10**4, 10**6, 3 * 10**8])
def test_a_chart_of_any_length_of_time_has_few_bars(minutes):
    origin = datetime(1970, 1, 2, tzinfo=UTC)
    bars = chart_of(origin, {0: 2, minutes: 2}, [origin + timedelta(minutes=minutes)]).bars

    assert len(bars) <= MOST_BARS
    assert (bars[0].runs, bars[-1].runs, bars[-1].failures) == (2, 2, 1)

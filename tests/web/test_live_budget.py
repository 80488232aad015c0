"""The cap on the console's live reruns."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import update

from spanreplay.errors import UsageError
from spanreplay.store import open_store, tables
from spanreplay.web import Console
from tests.support.service import wait_until
from tests.support.stores import alter

EDITS = {"prompt": "POLICY: don't refund after 30 days."}
MONTH = timedelta(days=30)


def use_up(site, trace_id):
    """Return how many reruns were started before one was refused."""
    return next(count for count in range(20) if site.rerun(trace_id, 3, **EDITS).status != 200)


def test_a_budget_that_is_used_up_refuses_in_the_form_and_stores_nothing(start_console, model, refund):
    site = start_console(live_budget=0.0005)

    started = use_up(site, refund)

    assert 0 < started == len(model.requests) == len(site.store.children(refund))
    form = site.fork(refund, 3, "fork", **EDITS)
    assert "A rerun would be refused The console's budget has no room" in form.text
    assert ("of the $0.00050 allowed in 30 days is spent" in form.text, "Sends to" in form.text) == (True, False)
    assert site.rerun(refund, 2, result="{}", mode="recorded").path.startswith("/compare/")


def test_what_was_spent_counts_in_another_service_until_its_period_is_over(start_console, model, refund):
    use_up(start_console(live_budget=0.0005), refund)
    monthly = start_console(live_budget=0.0005)
    daily = start_console(live_budget=0.0005, live_budget_period=timedelta(days=1))
    assert (use_up(monthly, refund), use_up(daily, refund)) == (0, 0)

    alter(daily.store, update(tables.live_charges).values(at_us=tables.live_charges.c.at_us - 25 * 3600 * 10**6))

    assert use_up(monthly, refund) == 0
    assert use_up(daily, refund) > 0


def test_a_call_is_charged_before_it_is_sent(slow_site, provider, start_console, refund):
    slow_site.fork(refund, 3, **EDITS)
    wait_until(lambda: provider.seen)

    held = slow_site.store.live_charges.total(MONTH)
    other = start_console(live_budget=1.5 * held, model_url=provider.url)

    assert "no room" in other.fork(refund, 3, **EDITS).text
    assert len(provider.seen) == 1


def test_services_that_charge_at_once_keep_one_cap(console_database):
    with open_store(None) as one, open_store(None) as other, ThreadPoolExecutor(4) as pool:
        keys = pool.map(lambda store: store.live_charges.add(1.0, MONTH, limit=7.5), [one, other] * 10)

        assert len({key for key in keys if key}) == one.live_charges.total(MONTH) == 7


def test_charges_are_forgotten_after_the_longest_period(console_database):
    with open_store(None) as store:
        store.live_charges.add(1.0, MONTH)
        alter(store, update(tables.live_charges).values(at_us=int(time.time() - 367 * 86_400) * 10**6))
        store.live_charges.add(2.0, MONTH)

        assert store.live_charges.total(timedelta(days=1000)) == 2


@pytest.mark.parametrize("budget", [0, -1, float("inf"), float("nan")])
def test_a_cap_must_be_one(budget):
    with pytest.raises(UsageError, match="--live-budget must be"):
        Console(live_budget=budget)


@pytest.mark.parametrize(("period", "words"), [("2y", "at most 366 days"), ("30", "no unit"), ("1m", "or months")])
def test_a_period_must_be_one(cli, period, words):
    refused = cli("serve", "--live-budget", "5", "--live-budget-period", period, "--http-port", 0, "--grpc-port", 0)

    assert (refused.status, "--live-budget-period" in refused.err, words in refused.err) == (2, True, True)

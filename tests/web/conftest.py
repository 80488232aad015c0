import inspect
import os
import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.console import open_console
from tests.support.stand_in import HANG, StandIn
from tests.support.stored import store_corpus

expect.set_options(timeout=30_000)


def pytest_generate_tests(metafunc):
    """Every test of a console runs on both databases. In a browser, only one that asks for `console_database` does."""
    asks = "console_database" in inspect.signature(metafunc.function).parameters
    if asks or ("start_console" in metafunc.fixturenames and "browser" not in metafunc.fixturenames):
        metafunc.parametrize("console_database", ["sqlite", "postgres"], indirect=True)


@pytest.fixture(autouse=True)
def console_database(request, monkeypatch, isolated):
    if getattr(request, "param", None) == "postgres":
        monkeypatch.setenv("SPANREPLAY_STORE", request.getfixturevalue("postgres_location"))


@pytest.fixture
def start_console():
    """Starts a service with a console on the test's store."""
    with ExitStack() as started:
        yield lambda **options: started.enter_context(open_console(None, **options))


@pytest.fixture
def site(start_console):
    return start_console()


@pytest.fixture
def live_site(start_console, model):
    return start_console(live_budget=1)


@pytest.fixture
def refund():
    return store_corpus("langgraph-openinference/refund")


@pytest.fixture
def provider():
    """A provider that hangs, until a test gives it other `answers`."""
    with StandIn() as server:
        server.answers = [HANG]
        yield server
        server.shutdown()


@pytest.fixture
def slow_site(provider, start_console):
    return start_console(live_budget=1, model_url=provider.url)


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no chromium on PATH")
    quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=quiet) as launched:
        yield launched


@pytest.fixture
def page(browser):
    """A script's error or a breach of the content security policy fails the test."""
    complaints = []
    with browser.new_context() as context:
        opened = context.new_page()
        opened.on("console", lambda message: _is_fault(message) and complaints.append(message.text))
        opened.on("pageerror", complaints.append)
        yield opened
    assert complaints == []


def _is_fault(message):
    is_refused_page = "responded with a status of" in message.text and "/static/" not in message.location["url"]
    return message.type == "error" and not is_refused_page

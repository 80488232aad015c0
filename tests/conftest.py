import io
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.corpus import read_wire
from tests.support.scripted_provider import make_server

pytest_plugins = ["tests.support.databases", "tests.support.shop", "tests.support.staged"]

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("seeded")

OUTSIDE_SETTINGS = (
    *("SPANREPLAY_", "OTEL_", "OPENAI_", "AZURE_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "AWS_"),
    *("OPENROUTER_", "OLLAMA_"),
)


# A test gets a mark from the fixtures that it asks for, or from its parameters where those choose the database.
MARKED_BY = {
    "browser": {"browser"},
    "postgres": {"postgres", "pooled", "citus", "coordinator_location"},
    "subprocess": {"command"},
}


def pytest_configure():
    # A shell starts background jobs with SIGINT ignored, and the programs that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_itemcollected(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    names = {*getattr(item, "fixturenames", ()), *(value for value in parameters if isinstance(value, str))}
    for mark, causes in MARKED_BY.items():
        if names & causes:
            item.add_marker(mark)
    if item.path.parent.name == "faults":
        item.add_marker("faults")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path, tmp_path_factory):
    """No test sees the developer's store, keys or collector."""
    for name in list(os.environ):
        if name.startswith(OUTSIDE_SETTINGS) and not name.startswith("SPANREPLAY_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("SPANREPLAY_STORE", str(tmp_path / "store.db"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("COLUMNS", "120")


@dataclass
class ScriptedModel:
    url: str
    log: Path

    @property
    def exchanges(self):
        return read_wire(self.log)

    @property
    def requests(self):
        return [exchange["request"] for exchange in self.exchanges]

    def forget(self):
        self.log.unlink(missing_ok=True)


@pytest.fixture
def model(monkeypatch, tmp_path):
    """A scripted model on loopback, which every provider's variables point at."""
    log = tmp_path / "wire.jsonl"
    server = make_server(0, log)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "test-openai-key")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "test-anthropic-key")
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", url)
    monkeypatch.setenv("GEMINI_API_KEY", "test-gemini-key")
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", url)
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "test-bedrock-key")
    yield ScriptedModel(url, log)
    server.shutdown()
    server.server_close()


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(monkeypatch):
    """Run `spanreplay ARGS...` in this process, which is quick."""
    from spanreplay.cli.main import main

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["spanreplay", *map(str, args)])
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as exited:
            main()
        return Outcome(exited.value.code or 0, *(s.buffer.getvalue().decode("utf-8", "replace") for s in (out, err)))

    return run


@pytest.fixture
def command():
    """Run the installed `spanreplay` command as a process of its own."""

    def run(*args, **options):
        program = Path(sys.executable).with_name("spanreplay")
        done = subprocess.run([program, *map(str, args)], capture_output=True, text=True, timeout=120, **options)
        return Outcome(done.returncode, done.stdout, done.stderr)

    return run

"""Follows each page of the manual from top to bottom, as a reader would."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, redirect_stdout
from doctest import ELLIPSIS, NORMALIZE_WHITESPACE, OutputChecker
from functools import cache
from io import StringIO
from pathlib import Path

import pytest

from spanreplay.cli.main import root_command
from spanreplay.demo.model import only_the_script, scripted_model
from spanreplay.demo.samples import sample_console
from spanreplay.replay import Replay
from spanreplay.service import Service
from spanreplay.store import open_store
from tests.project import command_reference
from tests.project.fence import fenced
from tests.project.manual import PAGES, ROOT, anchors, blocks, calls, examples, links, prose
from tests.support import chats
from tests.support.corpus import corpus_recording, corpus_trace
from tests.support.finding import add_run
from tests.support.recordings import as_rerun
from tests.support.stored import store_recording

ORIGINAL, RERUN = "4bf92f3577b34da6a3ce929d0e0e4736", "9c01d7e2b151ae79fa9472c2e553c8a4"
TUTORIAL = ROOT / "docs/tutorial.md"
FIX = "POLICY: never refund after 30 days."
ADDRESS = re.compile(r"https?://[^\s\"']+")

# The files that the pages leave to the reader. The tools are those of the program on own-code.md.
TOOLS = blocks(ROOT / "docs/own-code.md", "python")[0].replace("from pydantic_ai import Agent", "").split("agent = ")[0]
PROGRAM = f"""{TOOLS}
import json, pathlib
from spanreplay.agent import Agent

def answer(question, prompt={FIX!r}):
    recorded = json.loads(pathlib.Path("agent.json").read_text("utf-8"))
    tools = [lookup_order, refund_order, get_weather, job_status]
    return Agent.from_dict(recorded | {{"system": prompt or recorded["system"]}}, tools=tools).run(question).output

if __name__ == "__main__":
    answer(os.environ["SPANREPLAY_INPUT"], prompt=None)
"""
FILES = {"fixed.txt": FIX, "tools.py": TOOLS, "app.py": PROGRAM}


def each_page(wanted=lambda page: True):
    return pytest.mark.parametrize("page", list(filter(wanted, PAGES)), ids=lambda page: page.name)


def can_be_followed(page):
    if page == TUTORIAL:  # it has a store of its own
        return False
    return blocks(page, "python") or any(call.self_contained for block in examples(page) for call in calls(block))


@pytest.fixture
def desk(model, cli, tmp_path, monkeypatch):
    """A reader's folder, and a store with a run of Pydantic AI and the rerun that fixes it."""
    run = corpus_trace("pydantic-ai/refund").span_data
    for span in (span for group in run.resource_spans for scoped in group.scope_spans for span in scoped.spans):
        span.trace_id = bytes.fromhex(ORIGINAL)
    with open_store() as store:
        store.write(run)
        original = Replay(Replay.load(ORIGINAL, store).recording)
    store_recording(original.fork_at(3).modify_prompt(FIX).rerun().recording, trace_id=RERUN)

    (folder := tmp_path / "desk").mkdir()
    (folder / "exports").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for name, text in (FILES | {"agent.json": json.dumps(original.agent().to_dict())}).items():
        (folder / name).write_text(text, "utf-8")
    for name in ("runs.db", "traces.db"):
        shutil.copy(os.environ["SPANREPLAY_STORE"], name)  # whole, since it is closed
    (folder / "exports/run.pb").write_bytes(run.SerializeToString())
    assert cli("export", RERUN, "-o", "trace.json").status == 0
    yield folder
    for module in ("app", "tools"):
        sys.modules.pop(module, None)


@pytest.fixture
def receiver(tmp_path):
    with Service(tmp_path / "received.db") as service:
        yield service


def run_python(code, names, request):
    printed = StringIO()
    if ADDRESS.search(code):
        code = ADDRESS.sub(request.getfixturevalue("receiver").http_endpoint, code)
    code = re.sub(r"port=431[78]\b", "port=0", code)
    if "setup_tracing(" in code:  # what it sets up lasts as long as the process
        child = f"from tests.project.fence import fenced\nwith fenced({os.getpid()}): exec({code!r})"
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        done = subprocess.run([sys.executable, "-c", child], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        printed.write(done.stdout)
    elif code.startswith("def test_"):
        shutil.copy(next(Path("fixes").glob("*.case.yaml")), "cases/late-refund.case.yaml")
        Path("test_example.py").write_text(code, "utf-8")
        assert pytest.main(["test_example.py", "--import-mode=importlib", "-p", "no:cacheprovider"]) == 0
    else:
        with redirect_stdout(printed):
            exec(code, names)
    for shown in re.findall(r"print\(.*\)  # (.*)", code):
        assert OutputChecker().check_output(f"...{shown}\n...", printed.getvalue(), ELLIPSIS), printed.getvalue()


def run_command(call, cli):
    done = cli(*call.arguments)
    printed = done.err + done.out
    told = f"{call.line}\n{printed}"
    assert done.status == call.status, told
    assert all(words in " ".join(printed.split()) for words in call.prints), told
    assert not call.output or OutputChecker().check_output(call.output, printed, ELLIPSIS | NORMALIZE_WHITESPACE), told
    assert not re.search(r"\b0 passed, 0 failed", done.out), f"{call.line} tested nothing"


@each_page(can_be_followed)
def test_the_examples_run(page, desk, cli, request):
    names = {"__name__": "example"}
    if page.name == "experiments.md":  # one run is too few to show a difference
        with open_store() as store:
            for number in range(1, 8):
                add_run(store, number, corpus_recording("pydantic-ai/refund"))
    if page.name == "conversations.md":
        request.getfixturevalue("live").answers = [chats.decide]
        chats.store_chat()
        chats.store_approval("pydantic-ai")
        program = (
            f"import sys; sys.path.append({str(ROOT)!r})\nfrom tests.support import chats; chats.from_the_file('')"
        )
        (desk / "chat.py").write_text(program, "utf-8")
    with fenced(os.getpid()):
        for block in examples(page):
            if block.file_name:
                (desk / block.file_name).write_text(block.text, "utf-8")
            if block.language == "python":
                run_python(block.text, names, request)
            for call in calls(block):
                if call.self_contained:
                    run_command(call, cli)
                if "app.py" in call.arguments:  # a page's own takes seconds to import its framework, so it runs once
                    (desk / "app.py").write_text(PROGRAM, "utf-8")


@pytest.mark.subprocess
def test_the_tutorial_can_be_followed(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    with scripted_model() as model, only_the_script(model), sample_console(tmp_path / "demo.db", model, 0) as (demo, _):
        monkeypatch.setenv("SPANREPLAY_STORE", demo.http_endpoint)
        for block in examples(TUTORIAL):
            if block.file_name:
                Path(block.file_name).write_text(block.text, "utf-8")
            for call in calls(block):
                run_command(call, cli)


@each_page(lambda page: any(next(calls(block), None) for block in examples(page)))
def test_every_command_line_parses(page):
    for call in (call for block in examples(page) for call in calls(block)):
        command, words = root_command(), call.arguments
        while hasattr(command, "commands") and not words[0].startswith("-"):
            assert words[0] in command.commands, call.line
            command, words = command.commands[words[0]], words[1:]
        if words not in (["--help"], ["--version"]):
            command.make_context(call.line, words)  # raises on an unknown option, a bad value or a missing argument


def test_the_example_of_a_query_counts_the_failed_tools_of_originals(tmp_path):
    with open_store(tmp_path / "runs.db") as store:
        store.write(corpus_trace("pydantic-ai/tool_error").span_data)
        add_run(store, 2, as_rerun(corpus_recording("pydantic-ai/tool_error")))
    (query,) = blocks(ROOT / "docs/store.md", "sql")

    with closing(sqlite3.connect(tmp_path / "runs.db")) as database:
        assert [failures for _, failures in database.execute(query)] == [1]


@each_page()
def test_links_and_anchors_resolve(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_leads_to_every_page():
    readme, *pages = PAGES

    assert {page.relative_to(ROOT).as_posix() for page in pages} <= {link.partition("#")[0] for link in links(readme)}


@cache
def source_paths():
    folders = ("*/spanreplay", "tests", "benchmarks", "examples")
    return [path.relative_to(ROOT).as_posix() for folder in folders for path in ROOT.glob(f"{folder}/**/*.py")]


@each_page()
def test_the_files_that_a_page_names_exist(page):
    for named in re.findall(r"`((?:\w+/)+\w+\.py|(?:\w+/){2,}|tests/\w+)`", prose(page)):
        assert named.startswith("path/to/") or any(f"/{named}" in f"/{path}" for path in source_paths()), named


@each_page()
def test_the_options_that_a_page_names_exist(page):
    parameters = [each for _, command in command_reference.commands() for each in command.params]
    ours = {"--help", "--version", *(name for each in parameters for name in (*each.opts, *each.secondary_opts))}
    plugin = (ROOT / "replay_engine/spanreplay/regression/pytest_plugin.py").read_text("utf-8")
    for named in re.findall(r"`(--[a-z-]+)", prose(page)):
        assert named in ours or f'"{named}"' in plugin, named


def test_the_command_reference_is_current():
    assert command_reference.PAGE.read_text("utf-8") == command_reference.page(), "Run `make docs`."

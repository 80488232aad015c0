"""The programs that made the corpus, with their tools guarded, as functions for the gateway to replay."""

import json
import sys
import types
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
from openai import OpenAI

from spanreplay.guard import replayable
from spanreplay.replay.drivers.gateway import rerun_callable
from tests.support.corpus import CORPUS
from tests.support.recordings import MODEL, PROMPT
from tests.support.shop import from_corpus

PROGRAMS = {
    "pydantic-ai": "pydantic_ai_native",
    "openai-loop-otel": "openai_loop_otel",
    "anthropic-loop-openllmetry": "anthropic_loop",
}
GUARDS = {
    "lookup_order": {"replay_class": "read_only", "raises": LookupError},
    "refund_order": {"replay_class": "side_effecting"},
    "get_weather": {"replay_class": "read_only"},
    "job_status": {"replay_class": "idempotent"},
}
# Only a program's `set_up_tracing` uses these, and a replay of its `run` does not come there.
TRACERS = ("instrumentation", "instrumentation.openai_v2")


def load(name, edit=None):
    """A fresh copy of a program, with one piece of its source replaced."""
    path = CORPUS / "programs" / f"{name}.py"
    source = path.read_text("utf-8")
    if edit:
        assert edit[0] in source
        source = source.replace(*edit)
    module = types.ModuleType(name)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of tracing that is not set up
        exec(compile(source, path, "exec"), vars(module))
    return module


class OwnCode:
    def __init__(self, monkeypatch):
        self.support = load("support")
        self.unguarded = {tool.__name__: tool for tool in self.support.TOOLS}
        for name, options in GUARDS.items():
            self.guard(name, **options)
        monkeypatch.setitem(sys.modules, "support", self.support)
        monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
        monkeypatch.setenv("PYDANTIC_AI_NO_BANNER", "1")
        for name in TRACERS:
            monkeypatch.setitem(sys.modules, f"opentelemetry.{name}", Mock())

    def guard(self, tool, **options):
        self.put(tool, replayable(**options)(self.unguarded[tool]))

    def unguard(self, tool):
        self.put(tool, self.unguarded[tool])

    def put(self, tool, function):
        setattr(self.support, tool, function)
        self.support.TOOLS = [getattr(self.support, name) for name in GUARDS]

    @property
    def ran(self):
        return [call["name"] for call in self.support.ran]

    def rerun(self, run, change=lambda replay: replay.fork(), *, edit=None, **options):
        """Replay a run such as `pydantic-ai/refund` through the program that made it."""
        source, _, scenario = run.partition("/")
        program = load(PROGRAMS[source], edit)
        options = {"allow_tools": ["ask_billing"] if scenario == "subagent" else []} | options
        return rerun_callable(change(from_corpus(run)), lambda _: program.run(scenario), **options)


@pytest.fixture
def own(monkeypatch):
    return OwnCode(monkeypatch)


def loop(text, **tools):
    """A plain agent loop, for staged recordings."""
    turns = [{"role": "system", "content": PROMPT}, {"role": "user", "content": text}]
    create = OpenAI().chat.completions.create
    while (reply := create(model=MODEL, messages=turns).choices[0].message).tool_calls:
        with ThreadPoolExecutor() as pool:
            asked = [one.function for one in reply.tool_calls]
            results = [pool.submit(tools[one.name], **json.loads(one.arguments)) for one in asked]
        answers = zip(reply.tool_calls, results, strict=True)
        turns += [reply, *({"role": "tool", "tool_call_id": one.id, "content": done.result()} for one, done in answers)]
    return reply.content


def why(result):
    return result.comparison.reason or ""

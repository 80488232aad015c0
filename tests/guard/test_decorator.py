"""`@replayable` outside a replay, and against a gateway that gives prepared orders."""

import asyncio
import inspect
import pickle
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from functools import wraps
from typing import get_type_hints

import pytest

from spanreplay.guard import RecordedToolError, ReplayStopped, replayable
from spanreplay.guard.classes import replay_class_of
from tests.support.stand_in import HANG_UP, Answer


def plain(order_id: str, *, amount: float = 1.5) -> int:
    """Refund an order."""
    return 1


async def awaited(order_id: str, *, amount: float = 1.5) -> int:
    return 1


def yielded(order_id: str, *, amount: float = 1.5) -> Iterator[int]:
    yield 1


async def streamed(order_id: str, *, amount: float = 1.5) -> AsyncIterator[int]:
    yield 1


def outcome(value):
    async def last():
        return await value if inspect.isawaitable(value) else [item async for item in value][-1]

    if inspect.isgenerator(value):
        return [*value][-1]
    return value if isinstance(value, int) else asyncio.run(last())


KINDS = pytest.mark.parametrize("function", [plain, awaited, yielded, streamed])


@pytest.fixture
def order(live, monkeypatch):
    """Makes the gateway give this order, and returns the list of what it is told."""

    def give(action, text="", **more):
        monkeypatch.setenv("SPANREPLAY_GATEWAY", live.url)
        usual = {"call": 0, "raw": None, "error_type": None, "may_be_error": False}
        live.answers = [Answer(body=usual | {"action": action, "text": text} | more)]
        return live.seen

    return give


@pytest.mark.subprocess
def test_the_package_imports_only_the_standard_library():
    script = """
import sys
before = set(sys.modules)
import importlib, pkgutil, spanreplay.guard as guard
for module in pkgutil.iter_modules(guard.__path__, "spanreplay.guard."):
    importlib.import_module(module.name)
print(*(name for name in set(sys.modules) - before if name.partition(".")[0] not in sys.stdlib_module_names))
"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {".".join(name.split(".")[:2]) for name in loaded} == {"spanreplay", "spanreplay.guard"}


@KINDS
def test_outside_a_replay_it_changes_nothing(function):
    guarded = replayable(replay_class="read_only")(function)
    kinds = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    for fact in (inspect.signature, get_type_hints, inspect.getdoc, *kinds):
        assert fact(guarded) == fact(function)
    assert (guarded.__name__, outcome(guarded("A-1"))) == (function.__name__, 1)


@KINDS
def test_it_gives_the_recorded_value_and_reports_the_call(order, function):
    guarded, told = replayable(function), order("return", "7")
    assert outcome(guarded("A-1")) == 7
    assert told[0].body["arguments"] == {"order_id": "A-1", "amount": 1.5}


@KINDS
def test_it_runs_when_told_to_and_reports_the_value(order, function):
    guarded, told = replayable(function), order("run")
    assert (outcome(guarded("A-1")), told[-1].body) == (1, {"call": 0, "value": 1})


def test_the_class_is_side_effecting_unless_said_otherwise():
    assert {replay_class_of(tool) for tool in (plain, replayable(plain), replayable()(plain))} == {"side_effecting"}


def test_methods_are_guarded_without_their_object(order):
    class Shop:
        @replayable
        def refund(self, order_id: str) -> str: ...

        @replayable
        @classmethod
        def find(cls, order_id: str) -> str: ...

    told = order("return", "done")
    assert Shop().refund("A-1") == Shop.find("A-1") == "done"
    assert [seen.body["arguments"] for seen in told] == [{"order_id": "A-1"}] * 2


def test_a_decorator_beneath_it_may_supply_arguments(order):
    def find(database, order_id: str) -> str: ...

    guarded, _ = replayable(wraps(find)(lambda **given: find("db", **given))), order("return", "found")
    assert guarded(order_id="A-1") == "found"


class NeedsMoreError(Exception):
    def __init__(self, message, *, status):
        super().__init__(message)


@pytest.mark.parametrize(
    ("raises", "recorded", "kind"),
    [
        ((), "not a name", RecordedToolError),
        (LookupError, None, LookupError),
        ((ValueError, TimeoutError), "builtins.TimeoutError", TimeoutError),
        ((ValueError, TimeoutError), "SystemExit", ValueError),
        (NeedsMoreError, None, NeedsMoreError),
        (KeyError, None, KeyError),
    ],
)
def test_a_recorded_error_is_raised_as_a_class_that_the_user_names(order, raises, recorded, kind):
    order("raise", "'A-1'", error_type=recorded)
    with pytest.raises(kind) as raised:
        replayable(raises=raises)(plain)("A-1")
    assert (type(raised.value), str(raised.value)) == (kind, "'A-1'")


def test_without_raises_an_error_has_the_recorded_name_but_not_the_class(order):
    order("raise", "gone", error_type="builtins.LookupError")
    with pytest.raises(RecordedToolError) as raised:
        replayable(plain)("A-1")
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert (type(error).__name__, repr(error)) == ("LookupError", "LookupError('gone')")
        assert not isinstance(error, LookupError)


def test_text_that_can_only_be_an_error_is_raised_without_the_codes_label(order):
    order("return", "KeyboardError: stuck", may_be_error=True)
    with pytest.raises(RecordedToolError, match=r"^stuck$"):
        replayable(plain)("A-1")


def test_a_result_of_another_type_stops_the_replay(order):
    told = order("return", '{"id": 7}')
    with pytest.raises(ReplayStopped, match="is no int"):
        replayable(plain)("A-1")
    assert told[-1].path.endswith("/unfit")


@pytest.mark.parametrize("answer", [Answer(400, {"error": {"message": "over"}}), Answer(body=b"<html>"), HANG_UP])
def test_the_tool_does_not_run_when_the_gateway_gives_no_order(order, live, answer):
    guarded, _ = replayable(plain), order("run")
    live.answers = [answer]
    with pytest.raises(ReplayStopped):
        guarded("A-1")


@pytest.mark.parametrize(
    ("misuse", "advice"),
    [
        (lambda: replayable(replay_class="safe"), "must be one of"),
        (lambda: replayable("read_only"), "by keyword"),
        (lambda: replayable(raises="LookupError"), "exception class"),
        (lambda: replayable(object()), "below the framework's decorator"),
    ],
)
def test_misuse_is_explained(misuse, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        misuse()

"""How a rerun is carried out. These options mean the same in every command, in Python and in the console."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Protocol, TypeAlias, TypedDict, get_args, runtime_checkable

from spanreplay.errors import UsageError
from spanreplay.messages import Parameters
from spanreplay.recording import Mode, Recording
from spanreplay.recording.price_list import Price, parse_prices
from spanreplay.replay.check_results import CheckResult
from spanreplay.replay.comparison import Ignore
from spanreplay.replay.comparison.base import By, checked_by
from spanreplay.replay.comparison.fields import expression_in
from spanreplay.replay.engine.budget import Budget
from spanreplay.store import Store
from spanreplay.text.inert import one_line, tell
from spanreplay.text.suggestions import did_you_mean

MissWay: TypeAlias = Literal["similar", "borrow", "simulate", "live", "error", "stop"]
Runs: TypeAlias = Recording | Sequence[Recording]  # one run, or the turns of a conversation
_LAST_WAYS = ("error", "stop")  # these answer every call, so nothing can follow them

_IGNORABLE = ("dates", "uuids", "model", "system", "tools", "output_format", *Parameters.__struct_fields__)


def _to_standard_error(sentence: str) -> None:
    tell(one_line(sentence))


@runtime_checkable
class RunChecks(Protocol):
    """What a rerun needs of `spanreplay.checks.Checks`."""

    def prepare(self, original: Runs, budget: Budget, options: Options, store: Store | None) -> None: ...

    async def evaluate(
        self, run: Runs, original: Runs, *, budget: Budget, options: Options, ignore: Ignore
    ) -> tuple[CheckResult, ...]: ...


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `rerun`, checked. None of them is a change."""

    mode: Mode | None = None  # by default recorded for a plain replay, and live for a fork or a change
    live_tools: bool = False  # run supplied code that is read_only or idempotent
    allow_tools: Sequence[str] = ()  # side-effecting and hosted tools that may run
    read_only: Sequence[str] = ()  # globs over tool names
    on_miss: str | Sequence[str] = "stop"  # ways to try in order, as a list or with commas
    simulator_model: str | None = None  # for the way `simulate`; by default the rerun's own model
    pin: bool = True  # ask for the revision that served the original, not its alias
    ignore: Sequence[str] = ()  # volatile fields
    by: By = "steps"  # what the result is judged by
    checks: RunChecks | None = None  # put to the finished rerun, under its budget
    max_cost: float | None = None  # US dollars
    max_calls: int | None = None  # live model calls, over all the reruns that share a budget
    prices: Sequence[str] = ()  # each MODEL=IN,OUT, in US dollars a million tokens
    max_steps: int | None = None  # live model calls an agent; by default well above the recorded number
    base_url: str | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)
    timeout: float | None = None  # seconds a model call
    retries: int | None = None
    say: Callable[[str], None] = _to_standard_error  # is told where a live run sends, before it does

    def __post_init__(self) -> None:
        if self.mode is not None and self.mode not in get_args(Mode):
            raise UsageError(f"mode must be one of {', '.join(get_args(Mode))}, not {self.mode!r}.")
        for name in ("allow_tools", "ignore", "prices"):
            if isinstance(names := getattr(self, name), str):
                raise UsageError(f"{name} takes a list of names, such as [{names!r}].")
        for name in ("live_tools", "pin"):
            if not isinstance(switch := getattr(self, name), bool):
                raise UsageError(f"{name} is True or False, not {switch!r}.")
        if self.max_cost is not None and not 0 <= self.max_cost < math.inf:
            raise UsageError(f"The most to spend must be a number of US dollars, not {self.max_cost}.")
        if self.max_calls is not None and self.max_calls < 0:
            raise UsageError(f"The most model calls to make must be 0 or more, not {self.max_calls}.")
        if self.max_steps is not None and self.max_steps < 1:
            raise UsageError("The step limit must be at least 1.")
        if "simulate" not in self.miss_ways and self.simulator_model is not None:
            raise UsageError("A simulator's model is used only by --on-miss simulate. Give that too.")
        if self.simulator_model is not None and not str(self.simulator_model).strip():
            raise UsageError("The simulator's model has an empty name. Leave it out to use the rerun's model.")
        checked_by(self.by)
        if self.checks is not None and not isinstance(self.checks, RunChecks):
            raise UsageError(f"checks takes a spanreplay.checks.Checks, not {self.checks!r:.80}.")
        parse_prices(self.prices)

    @cached_property
    def miss_ways(self) -> tuple[MissWay, ...]:
        """The ways of `on_miss` in order. The last is always `error` or `stop`."""
        return _miss_ways(self.on_miss)

    @cached_property
    def own_prices(self) -> dict[str, Price]:
        return parse_prices(self.prices)


class OptionKeywords(TypedDict, total=False):
    mode: Mode | None
    live_tools: bool
    allow_tools: Sequence[str]
    read_only: Sequence[str]
    on_miss: str | Sequence[str]
    simulator_model: str | None
    pin: bool
    ignore: Sequence[str]
    by: By
    checks: RunChecks | None
    max_cost: float | None
    max_calls: int | None
    prices: Sequence[str]
    max_steps: int | None
    base_url: str | None
    api_key: str | None
    timeout: float | None
    retries: int | None
    say: Callable[[str], None]


def _miss_ways(given: str | Sequence[str] | None) -> tuple[MissWay, ...]:
    known: dict[str, MissWay] = {way: way for way in get_args(MissWay)}
    names = given.split(",") if isinstance(given, str) else given or ()
    ways: list[MissWay] = []
    for name in (str(name).strip() for name in names):
        if name not in known:
            near = did_you_mean(name, known)
            raise UsageError(f"--on-miss takes {', '.join(known)}, or several with commas, not {name!r}.{near}")
        if ways and ways[-1] in _LAST_WAYS:
            raise UsageError(f"--on-miss tries its ways in order, so {name} after {ways[-1]} would never be tried.")
        ways.append(known[name])
    if not ways or ways[-1] not in _LAST_WAYS:
        ways.append("stop")
    return tuple(dict.fromkeys(ways))


def ignored_parts(patterns: Iterable[str]) -> tuple[str, ...]:
    given = {pattern.strip() for pattern in patterns}
    expressions = sorted(f"/{found}/" for found in map(expression_in, given) if found is not None)
    return (*(part for part in _IGNORABLE if f"request:{part}" in given), *expressions)


def require_known_parts(patterns: Iterable[str], tools: Collection[str]) -> None:
    """Refuse a mistyped part, which would pass for a field of a tool named `request` and leave out nothing."""
    for pattern in map(str.strip, patterns):
        tool, colon, part = pattern.partition(":")
        if (
            colon
            and tool == "request"
            and expression_in(pattern) is None
            and tool not in tools
            and part not in _IGNORABLE
        ):
            raise UsageError(
                f"--ignore {pattern} names no part of a request. There are: {', '.join(_IGNORABLE)}, /REGEX/."
            )

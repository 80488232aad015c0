"""How a rerun is carried out. These options mean the same in every command, in Python and in the console."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, TypedDict

from spanreplay.recording import Mode
from spanreplay.text.inert import one_line, tell

OnMiss: TypeAlias = Literal["stop", "error", "live"]


def _to_standard_error(sentence: str) -> None:
    tell(one_line(sentence))


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `rerun`. None of them is a change."""

    mode: Mode | None = None  # by default recorded for a plain replay, and live for a fork or a change
    live_tools: bool = False  # run supplied code that is read_only or idempotent
    allow_tools: Sequence[str] = ()  # side-effecting and hosted tools that may run
    on_miss: OnMiss = "stop"
    pin: bool = True  # ask for the revision that served the original, not its alias
    ignore: Sequence[str] = ()  # volatile fields
    max_cost: float | None = None  # US dollars
    max_steps: int | None = None  # model calls an agent; by default well above the recorded number
    base_url: str | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)
    timeout: float | None = None  # seconds a model call
    retries: int | None = None
    say: Callable[[str], None] = _to_standard_error  # is told where a live run sends, before it does


class OptionKeywords(TypedDict, total=False):
    mode: Mode | None
    live_tools: bool
    allow_tools: Sequence[str]
    on_miss: OnMiss
    pin: bool
    ignore: Sequence[str]
    max_cost: float | None
    max_steps: int | None
    base_url: str | None
    api_key: str | None
    timeout: float | None
    retries: int | None
    say: Callable[[str], None]

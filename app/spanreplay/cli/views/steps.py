"""A step's kind, source and gist in the terminal's colours, and the lines of a tree."""

from __future__ import annotations

from collections.abc import Sequence

from rich.text import Text

from spanreplay.cli.views.layout import joined, line, toned
from spanreplay.messages.jsontext import dump_json
from spanreplay.recording import Step, ToolStep
from spanreplay.recording.report import parse_for_report
from spanreplay.wording import steps as words

KIND_STYLES = {"agent": "magenta", "llm": "blue", "tool": "cyan", "guardrail": "yellow"}
_SOURCE_STYLES = {"recorded": "dim", "stale": "yellow", "live": "green", "override": "magenta", "miss": "bold red"}
_SUBSTITUTE_STYLE = "yellow"


def readable(text: str) -> str:
    """Indent JSON, and return any other text as it is."""
    value = parse_for_report(text)
    return dump_json(value, indent=2) if isinstance(value, dict | list) else text


def kind(step: Step) -> Text:
    return line(step.kind, KIND_STYLES[step.kind])


def source(step: Step | None) -> Text:
    return line(step.source, _SOURCE_STYLES.get(step.source, _SUBSTITUTE_STYLE)) if step and step.source else Text()


def gist(step: Step) -> Text:
    """Summarize a step on one line."""
    what = toned(*words.gist(step), between=" " if isinstance(step, ToolStep) else " · ")
    return joined(kind(step), what, between=" ")


def branches(parents: Sequence[int | None], deepest: int = 8) -> list[tuple[str, str]]:
    """Return the tree lines to draw before each node, and before the text beneath it."""
    last_child = {parent: position for position, parent in enumerate(parents)}
    drawn: list[tuple[str, str]] = []
    rails: list[str] = []
    for position, parent in enumerate(parents):
        own = rail = ""
        if parent is not None and parent < position:
            above, last = rails[parent][: 3 * deepest], last_child[parent] == position
            own, rail = above + ("└─ " if last else "├─ "), above + ("   " if last else "│  ")
        rails.append(rail)
        drawn.append((own, rail + ("│  " if position in last_child else "   ")))
    return drawn

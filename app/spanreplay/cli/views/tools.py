"""The tools that a store has seen, and what is declared about them."""

from __future__ import annotations

import glob
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from rich.text import Text

from spanreplay.cli.views.layout import Column, block, emit, facts, heading, indented, line, page_width, table
from spanreplay.replay.tool_settings import is_read_only, read_only_for, why_likely_read_only
from spanreplay.store.tools import SeenTool, ToolSetting
from spanreplay.text.inert import tell
from spanreplay.text.suggestions import did_you_mean
from spanreplay.wording.commands import shell_word


def warn_of_no_match(setting: ToolSetting, tools: Sequence[SeenTool]) -> None:
    """Warn of a setting that covers no stored tool. It is kept all the same, since the runs may be still to come."""
    pattern, agent = setting.pattern, setting.agent
    names = [tool.name for tool in tools if agent is None or agent in tool.agents]
    if not tools or any(name == pattern or fnmatchcase(name, pattern) for name in names):
        return
    if agent is not None and not names:
        agents = (name for tool in tools for name in tool.agents)
        tell(f"warning: The store knows no agent {agent!r} with tools so far.{did_you_mean(agent, agents)}")
        return
    whose = "" if agent is None else f" of agent {agent}"
    # A glob is held against the names' beginnings, since it is far shorter than they are.
    stem = pattern.removesuffix("*")
    known = names if stem == pattern else [f"{name[: len(stem)]}*" for name in names]
    tell(f"warning: No stored tool{whose} matches {pattern!r} so far.{did_you_mean(pattern, known)}")


def tools_json(tools: Sequence[SeenTool], settings: Sequence[ToolSetting]) -> dict[str, object]:
    listed = [
        {
            "name": tool.name,
            "agents": tool.agents,
            "calls": tool.calls,
            "failures": tool.failures,
            "class": "read_only" if is_read_only(tool, settings) else "side_effecting",
            "read_only_for": read_only_for(tool, settings),
            "suggested": "read_only" if why_likely_read_only(tool) else "side_effecting",
            "read_only_hint": tool.read_only_hint,
        }
        for tool in tools
    ]
    return {"tools": listed, "settings": settings}


def setting_words(setting: ToolSetting) -> str:
    words = ["read-only" if setting.read_only else "not declared read-only"]
    if setting.ignore:
        words.append(f"ignoring {', '.join(setting.ignore)}")
    if setting.agent is not None:
        words.append(f"for agent {setting.agent}")
    return "; ".join(words)


def print_tools(tools: Sequence[SeenTool], settings: Sequence[ToolSetting]) -> None:
    width = page_width()
    lines = list(_table(tools, settings, width)) if tools else [line("No stored run has a tool.")]
    if settings:
        rows = ((setting.pattern, setting_words(setting)) for setting in settings)
        lines += [*heading("Settings"), *indented(facts(rows, width - 2))]
    if first := next((tool for tool in tools if _suggestion(tool, settings)), None):
        command = f"spanreplay tools set {shell_word(glob.escape(first.name))} --read-only"
        advice = block(line("A suggestion is a guess. If it is right, declare it:", "dim"), width)
        lines += [Text(), *advice, *indented([line(command)])]
    emit(lines)


def _table(tools: Sequence[SeenTool], settings: Sequence[ToolSetting], width: int) -> Iterator[Text]:
    columns = [
        Column("TOOL", [line(tool.name, "cyan") for tool in tools], least=32),
        Column("AGENTS", [line(", ".join(tool.agents), "dim") for tool in tools], widest=30, spare=1),
        Column("CALLS", [line(f"{tool.calls:,}") for tool in tools], right=True),
        Column("FAILURES", [line(f"{tool.failures:,}") for tool in tools], right=True),
        Column("CLASS", [_class(tool, settings) for tool in tools], widest=30),
        Column("SUGGESTED", [line(_suggestion(tool, settings), "dim") for tool in tools], least=9),
    ]
    return table(columns, width)


def _class(tool: SeenTool, settings: Sequence[ToolSetting]) -> Text:
    if is_read_only(tool, settings):
        return line("read-only", "green")
    agents = read_only_for(tool, settings)
    return line(f"read-only for {', '.join(agents)}" if agents else "side-effecting", "yellow")


def _suggestion(tool: SeenTool, settings: Sequence[ToolSetting]) -> str:
    why = None if is_read_only(tool, settings) else why_likely_read_only(tool)
    return f"read-only, by {why}" if why else ""

"""The tool settings that a store holds: how they apply to a run, and what to suggest for a tool that has none."""

from __future__ import annotations

import glob
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from spanreplay.recording import Recording
from spanreplay.recording.conversation import Conversation, turns_of
from spanreplay.replay.comparison import ToolDeclarations
from spanreplay.replay.plan import tool_names
from spanreplay.store.tools import SeenTool, ToolSetting

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_READS = re.compile(
    "calculate|count|describe|fetch|find|get|list|look|lookup|query|read|retrieve|search|show|think|view"
)
_WRITES = re.compile("add|and|cancel|create|delete|execute|mark|or|pay|post|remove|run|save|send|set|update|write")


def declarations_for(subject: Recording | Conversation, settings: Iterable[ToolSetting]) -> ToolDeclarations:
    """Apply settings to a run. One for an agent covers no tool that another agent of the run has too."""
    tools_of: defaultdict[str, set[str]] = defaultdict(set)
    for run in turns_of(subject):
        for step in run.steps:
            tools_of[run.agent_of(step).name] |= tool_names([step])
    declared = ToolDeclarations()
    for setting in settings:
        if setting.agent is None or set(tools_of) == {setting.agent}:
            declared |= declarations_in(setting)
        elif setting.agent in tools_of:
            shared = {name for agent, names in tools_of.items() if agent != setting.agent for name in names}
            for name in sorted(tools_of[setting.agent] - shared):
                if fnmatchcase(name, setting.pattern):
                    declared |= declarations_in(setting, glob.escape(name))
    return declared


def declarations_in(setting: ToolSetting, pattern: str | None = None) -> ToolDeclarations:
    pattern = pattern or setting.pattern
    return ToolDeclarations.of([pattern] if setting.read_only else [], [f"{pattern}:{key}" for key in setting.ignore])


def read_only_for(tool: SeenTool, settings: Iterable[ToolSetting]) -> tuple[str, ...]:
    """Return the agents of a tool for which it is declared read-only."""
    agents = {setting.agent for setting in settings if declarations_in(setting).is_read_only(tool.name)}
    return tuple(agent for agent in tool.agents if None in agents or agent in agents)


def is_read_only(tool: SeenTool, settings: Sequence[ToolSetting]) -> bool:
    """Whether it is declared so for every agent that has it."""
    return bool(tool.agents) and read_only_for(tool, settings) == tool.agents


def why_likely_read_only(tool: SeenTool) -> str | None:
    """Give the ground for suggesting that a tool is read-only. A suggestion declares nothing."""
    if tool.read_only_hint is not None:
        return "its readOnlyHint" if tool.read_only_hint else None
    words = [word.lower() for word in _WORD.findall(tool.name)]
    # A server's prefix may come before the verb, as in github_list_issues.
    reads = any(map(_READS.fullmatch, words[:2])) and not any(map(_WRITES.fullmatch, words))
    return "its name" if reads else None

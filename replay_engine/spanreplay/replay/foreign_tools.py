"""Fitting a change that is meant for many runs to one of them, which may lack some of the tools that it names."""

from __future__ import annotations

import dataclasses
from collections.abc import Set

from msgspec.structs import replace

from spanreplay.replay.conversations.fork import AnyFork
from spanreplay.replay.plan import tool_names


def own_tools(fork: AnyFork) -> set[str]:
    """Return the tools that the run was offered or called, and those of the supplied code."""
    return tool_names(fork.subject.steps) | fork.code.keys()


def without_changes_to(fork: AnyFork, tools: Set[str]) -> AnyFork:
    """Return the fork without its stubs, overrides and removals of these tools."""
    changes = replace(
        fork.changes,
        stubs={name: text for name, text in fork.changes.stubs.items() if name not in tools},
        overrides=fork.changes.overrides - tools,
        dropped_tools=fork.changes.dropped_tools - tools,
    )
    return dataclasses.replace(fork, changes=changes)

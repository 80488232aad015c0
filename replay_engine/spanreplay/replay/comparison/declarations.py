"""What the user has declared about tools: which are read-only, and which fields do not count."""

from __future__ import annotations

import glob
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from spanreplay.errors import UsageError


@dataclass(frozen=True)
class ToolDeclarations:
    """Declarations from options, a case, the store or supplied code, and never from a trace.

    They decide what counts as an effect and which results may be substituted. They never allow code to run.
    """

    read_only: tuple[str, ...] = ()  # globs over tool names
    ignore: tuple[str, ...] = ()  # patterns, as `Ignore` takes them

    @classmethod
    def of(cls, read_only: Iterable[str] = (), ignore: Iterable[str] = ()) -> ToolDeclarations:
        """Check a caller's arguments. A single string is one pattern."""
        patterns = _patterns(read_only)
        if not all(isinstance(pattern, str) and pattern.strip() for pattern in patterns):
            raise UsageError("A read-only pattern is a tool's name, or a glob such as 'get_*'. It cannot be empty.")
        return cls(tuple(pattern.strip() for pattern in patterns), _patterns(ignore))

    def is_read_only(self, tool_name: str) -> bool:
        """Whether a tool is declared read-only. Any other is taken to have side effects."""
        return any(tool_name == pattern or fnmatchcase(tool_name, pattern) for pattern in self.read_only)

    def with_read_only(self, tool_names: Iterable[str]) -> ToolDeclarations:
        """Add tools by their exact names, such as those whose supplied code has the class `read_only`."""
        return self | ToolDeclarations(tuple(map(glob.escape, tool_names)))

    def __or__(self, other: ToolDeclarations) -> ToolDeclarations:
        return ToolDeclarations(_patterns(self.read_only + other.read_only), _patterns(self.ignore + other.ignore))


def _patterns(given: Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(dict.fromkeys(given))

"""The parts of a request that `--ignore request:PART` can leave out of its comparison with the recorded one."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from spanreplay.errors import UsageError
from spanreplay.messages import Parameters
from spanreplay.replay.comparison.fields import expression_in

_IGNORABLE = ("dates", "uuids", "model", "system", "tools", "output_format", *Parameters.__struct_fields__)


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

"""Guards for tools that are known only at run time, and are all called through one function."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import TYPE_CHECKING, Any, cast

from spanreplay.guard.classes import Guard, ReplayClass, require_replay_class
from spanreplay.guard.decorator import Function, declare, intercepted
from spanreplay.guard.protocol import current_gateway

if TYPE_CHECKING:
    from spanreplay.guard.calls import GuardedCall


def guard_dispatcher(
    function: Function, names: Iterable[str], *, replay_classes: Mapping[str, ReplayClass] | None = None
) -> Function:
    """Guard the tools `names`, which `function` calls by name, as in `call_tool(name, arguments)`.

    Its first `str` argument is the tool's name, and the first mapping after that holds the model's arguments. A tool
    that `replay_classes` does not list is side-effecting.
    """
    if isinstance(names, str):
        raise TypeError(f"names takes a list of tool names: [{names!r}].")
    tools = _DispatchedTools(function, replay_classes or {})
    for name in names:
        tools.guard_of(name)

    def report(gateway: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> GuardedCall:
        from spanreplay.guard.calls import GuardedCall  # production has no use for it

        name, arguments = _name_and_arguments(args, kwargs)
        return GuardedCall.reported(tools.guard_of(name), gateway, arguments)

    return cast(Function, intercepted(function, report))


async def guard_mcp_session(
    session: Any, *, replay_classes: Mapping[str, ReplayClass] | None = None, prefix: str = ""
) -> None:
    """Guard every tool of a connected `mcp.ClientSession`, or of a client that has one as `session`.

    `prefix` is what your code puts before the tools' names for the model. A tool that `replay_classes` does not list,
    by the server's name for it, is side-effecting whatever the server hints.
    """
    session = getattr(session, "session", session)
    list_tools = session.list_tools
    classes = {prefix + name: replay_class for name, replay_class in (replay_classes or {}).items()}
    tools = _DispatchedTools(session.call_tool, classes)
    output_schemas: dict[str, object] = {}

    @wraps(list_tools)
    async def list_and_declare(*args: object, **kwargs: object) -> Any:
        listing = await list_tools(*args, **kwargs)
        for tool in listing.tools:
            tools.guard_of(prefix + tool.name)
            output_schemas[tool.name] = tool.model_dump(by_alias=True).get("outputSchema")
        return listing

    def report(gateway: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> GuardedCall:
        from spanreplay.guard.mcp_calls import McpCall  # production has no use for it

        name, arguments = _name_and_arguments(args, kwargs)
        call = McpCall.reported(tools.guard_of(prefix + name), gateway, arguments)
        call.output_schema = output_schemas.get(name)
        return call

    session.call_tool = intercepted(session.call_tool, report)
    session.list_tools = list_and_declare
    if current_gateway():  # the program may have listed the tools already, or never do so
        from mcp.types import PaginatedRequestParams

        page = await list_and_declare()
        while cursor := page.model_dump(by_alias=True).get("nextCursor"):
            page = await list_and_declare(params=PaginatedRequestParams(cursor=cursor))


class _DispatchedTools:
    def __init__(self, function: Callable[..., object], replay_classes: Mapping[str, ReplayClass]) -> None:
        for replay_class in replay_classes.values():
            require_replay_class(replay_class)
        self._function = function
        self._replay_classes = replay_classes
        self._guards: dict[str, Guard] = {}

    def guard_of(self, name: str) -> Guard:
        """Return the tool's guard, and declare it if it is new."""
        if name not in self._guards:
            self._guards[name] = Guard(self._function, name, self._replay_classes.get(name, "side_effecting"), ())
            declare(self._guards[name])
        return self._guards[name]


def _name_and_arguments(args: tuple[object, ...], kwargs: dict[str, object]) -> tuple[str, Mapping[str, object]]:
    given = [*args, *kwargs.values()]
    position = next((position for position, value in enumerate(given) if isinstance(value, str)), None)
    if position is None:
        raise TypeError("A guarded dispatcher must be given the tool's name, as a str.")
    # Keywords come in any order, so there the arguments may stand before the name.
    later = given[min(position, len(args)) :]
    return str(given[position]), next((value for value in later if isinstance(value, Mapping)), {})

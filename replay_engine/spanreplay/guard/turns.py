"""Tell a replay where the program pauses for approval, which its requests to the model do not show."""

from __future__ import annotations

import sys
from typing import Any

from spanreplay.guard.protocol import current_gateway, send


def end_turn() -> None:
    """Tell a replay that the turn is over: the agent has answered, or waits for approval. Otherwise it does nothing."""
    if gateway := current_gateway():
        send(gateway, "end_turn")


def current_resumption() -> str | None:
    """Return an id of the resumption that this tool runs in, if its framework shows that there is one.

    The frameworks are only looked at if the program has imported them. What they show is not public, so any surprise
    counts as no resumption, which stops the replay instead of passing it.
    """
    for module, read in (("pydantic_ai._run_context", _in_pydantic_ai), ("langgraph.config", _in_langgraph)):
        try:
            if module in sys.modules and (found := read(sys.modules[module])):
                return found
        except (AttributeError, LookupError, RuntimeError, TypeError):
            continue
    return None


def _in_pydantic_ai(run_context: Any) -> str | None:
    context = run_context.get_current_run_context()
    return f"{context.run_id} {context.tool_call_id}" if context.tool_call_approved else None


def _in_langgraph(config: Any) -> str | None:
    settings = config.get_config()["configurable"]
    loop = settings["__pregel_call"].keywords["schedule_task"].__self__  # of this one invocation of the graph
    resumed = loop.input is None or getattr(loop.input, "resume", None) is not None
    return f"{id(loop)} {loop.stop}" if resumed or loop.config["configurable"].get("__pregel_resuming") else None

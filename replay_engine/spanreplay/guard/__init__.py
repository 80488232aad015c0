"""Guard a tool, so that a replay of your own code does not run it by surprise. Imports only the standard library."""

from spanreplay.guard.classes import RecordedToolError, ReplayClass
from spanreplay.guard.decorator import replayable
from spanreplay.guard.dispatchers import guard_dispatcher, guard_mcp_session
from spanreplay.guard.protocol import ReplayStopped
from spanreplay.guard.turns import end_turn

__all__ = [
    "RecordedToolError",
    "ReplayClass",
    "ReplayStopped",
    "end_turn",
    "guard_dispatcher",
    "guard_mcp_session",
    "replayable",
]

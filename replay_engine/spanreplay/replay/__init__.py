"""Load a trace, rerun it with one thing changed, and see which decision changed."""

from spanreplay.catalog.conversations import find_conversations
from spanreplay.catalog.failures import find_failures
from spanreplay.catalog.listing import find_traces
from spanreplay.replay.comparison import Comparison, Pair, compare
from spanreplay.replay.conversations.replay import ConversationReplay
from spanreplay.replay.conversations.result import ConversationResult
from spanreplay.replay.fork import Fork
from spanreplay.replay.plan import GapError
from spanreplay.replay.repeat import Repeated
from spanreplay.replay.replay import Replay
from spanreplay.replay.result import RerunResult

__all__ = [
    "Comparison",
    "ConversationReplay",
    "ConversationResult",
    "Fork",
    "GapError",
    "Pair",
    "Repeated",
    "Replay",
    "RerunResult",
    "compare",
    "find_conversations",
    "find_failures",
    "find_traces",
]

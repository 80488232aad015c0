"""Whether a live model's reply may be taken for its decision.

Providers send much with status 200 that is no answer. Taken for one, it would read as a decision to call no tool, and
pass a test. New finish reasons keep appearing, so only the good ones are listed.
"""

from __future__ import annotations

from spanreplay.messages import Api, Media, Message, Response, ToolCall
from spanreplay.messages.shapes.anthropic_messages import PAUSES

_GOOD_REASONS = ("stop", "tool_call", "length", "refusal")
REMARKS: dict[str | None, str] = {
    "length": "A reply was cut off at its limit of tokens; --set max_tokens=N allows more.",
    "refusal": "The model refused to answer.",
}


def why_no_answer(response: Response, api: Api, *, may_pause: bool = False) -> str | None:
    """Return why the reply counts as a failed call, or None if it stands. `may_pause`: the caller resumes a turn."""
    reason, message = response.finish_reason, response.message
    if may_pause and reason in PAUSES:
        return None
    if reason == "content_filter":
        return "its content filter withheld the reply (content_filter)"
    if reason is None and not api.startswith("openai"):  # some servers that imitate OpenAI never give a reason
        return "it ended without a finish reason"
    if reason is not None and reason not in _GOOD_REASONS:
        return f"it ended as {reason}"
    if reason == "length" and (_is_empty(message) or _last_call_is_cut(message)):
        return "it reached its limit of tokens before an answer or a whole tool call; --set max_tokens=N allows more"
    if reason == "tool_call" and not message.tool_calls:
        return "it ended for a tool call, but holds none that can be read"
    return "it is empty" if _is_empty(message) else None


def _is_empty(message: Message) -> bool:
    return not (message.text.strip() or message.tool_calls or any(isinstance(part, Media) for part in message.parts))


def _last_call_is_cut(message: Message) -> bool:
    """Anthropic closes the arguments of a call that it cuts, so they may be valid JSON and still lack the rest."""
    return isinstance(message.parts[-1], ToolCall)

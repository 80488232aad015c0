"""What a request or response of any of the five APIs says, read without the product's own parsers."""

import json
from typing import Any

from tests.support.scripted_clouds import as_messages_reply, as_messages_request
from tests.support.scripted_provider import Json, text_of

Turn = tuple[Any, ...]


def canonical(value: Any) -> str:
    """JSON in one spelling; any other text as it is."""
    try:
        parsed = json.loads(value) if isinstance(value, str) else value
    except ValueError:
        return value
    return value if isinstance(parsed, str) else json.dumps(parsed, sort_keys=True, ensure_ascii=False)


def turns_of(item: Json) -> list[Turn]:
    """One message or item of OpenAI's or Anthropic's APIs."""
    kind, role = item.get("type"), item.get("role")
    if kind in ("function_call", "tool_use"):
        return [("call", item["name"], canonical(item.get("arguments", item.get("input"))))]
    if kind in ("function_call_output", "tool_result") or role == "tool":
        return [("result", canonical(text_of(item.get("output", item.get("content")))))]
    text = text_of(item.get("content"))
    turns: list[Turn] = [("system" if role == "developer" else role, text)] if text else []
    for block in item["content"] if isinstance(item.get("content"), list) else []:
        turns += turns_of(block) if block.get("type") in ("tool_use", "tool_result") else []
    calls = [call["function"] for call in item.get("tool_calls") or []]
    return turns + [("call", call["name"], canonical(call["arguments"])) for call in calls]


def reply_of(response: Json) -> list[Turn]:
    response = as_messages_reply(response)
    items = response.get("output") or [choice["message"] for choice in response.get("choices", [])] or [response]
    return [turn for item in items for turn in turns_of(item)]


def requests_of(wire: list[Json]) -> list[Json]:
    """The facts of each request, with retries folded."""
    responses = [entry["response"] for entry in wire if entry["api"] == "responses"]
    earlier = {item["id"]: item for response in responses for item in response.get("output", [])}
    requests: list[Json] = []
    for entry in wire:
        body = as_messages_request(entry["api"], entry["request"])
        items = body.get("messages") or body["input"]
        items = [{"role": "user", "content": items}] if isinstance(items, str) else items
        items = [earlier[item["id"]] if item.get("type") == "item_reference" else item for item in items]
        head = {"role": "system", "content": body.get("system") or body.get("instructions")}
        tools = [tool.get("function", tool) for tool in body.get("tools") or []]
        shape = body.get("response_format", {}).get("json_schema") or (
            body.get("text") or body.get("output_config") or {}
        ).get("format")
        facts = {
            "turns": [turn for item in [head, *items] for turn in turns_of(item)],
            "tool_definitions": {
                tool["name"]: (
                    tool.get("description"),
                    (tool.get("parameters") or tool.get("input_schema") or {}).get("properties"),
                )
                for tool in tools
            },
            "temperature": body.get("temperature"),
            "max_tokens": body.get("max_tokens") or body.get("max_completion_tokens") or body.get("max_output_tokens"),
            "response_schema": (shape or {}).get("schema", {}).get("properties"),
        }
        if not requests or requests[-1] != facts:
            requests.append(facts)
    return requests

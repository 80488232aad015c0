"""A guarded call of an MCP tool. A trace holds what the client showed the model, from which its result is rebuilt."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from spanreplay.guard.calls import GuardedCall
from spanreplay.guard.literals import parse

if TYPE_CHECKING:
    from mcp.types import CallToolResult

# The field that each type of content block must have.
_BLOCK_FIELDS = {"text": "text", "image": "data", "audio": "data", "resource": "resource", "resource_link": "uri"}


class McpCall(GuardedCall):
    output_schema: Any = None  # the tool's, where the real server has listed it

    def served(self) -> CallToolResult:
        """Return the result to give in place of calling the server. An error is a result too."""
        from mcp.types import CallToolResult

        text = self.instruction["text"]
        own = self.instruction.get("raw") or text
        result = _recorded_whole(own) or _recorded_whole(text) or {"content": self._blocks(text)}
        if self.instruction["action"] == "raise":
            result["isError"] = True
        elif "structuredContent" not in result and (structured := self._structured(own, result)) is not None:
            result["structuredContent"] = structured
        return CallToolResult.model_validate(result)

    def _blocks(self, text: str) -> list[dict[str, Any]]:
        media = [
            {"type": item["modality"], "data": item["data"], "mimeType": item.get("mime_type") or ""}
            for item in self.instruction.get("media") or ()
            if item["modality"] in ("image", "audio") and item.get("data")
        ]
        return [{"type": "text", "text": text}, *media] if text or not media else media

    def _structured(self, own: str, result: dict[str, Any]) -> object:
        """Return the structured content: the recorded text's JSON object, or the wrapper that the schema asks for."""
        texts = [block["text"] for block in result["content"] if block["type"] == "text"]
        text = texts[0] if len(texts) == 1 and _recorded_whole(own) else own
        value = parse(text, text)
        properties = (self.output_schema or {}).get("properties", {})
        if properties.keys() == {"result"} and not (isinstance(value, dict) and value.keys() == {"result"}):
            # The official servers wrap whatever is not an object in this way.
            return {"result": text if properties["result"].get("type") == "string" else value}
        return value if isinstance(value, dict) else None

    def _outcome(self, returned: Any) -> dict[str, object]:
        result = returned.model_dump(mode="json", by_alias=True)
        text = "\n".join(block["text"] for block in result.get("content") or () if block["type"] == "text")
        if result.get("isError"):
            return {"error": text or "The tool failed."}
        return {"value": text or result.get("structuredContent") or result}


def _recorded_whole(text: str) -> dict[str, Any] | None:
    """Return the result if the client recorded MCP's own JSON: a whole result, a list of blocks, or one block."""
    value = parse(text)
    result: dict[str, Any] = {"content": value}
    if isinstance(value, dict) and "content" in value and not _is_blob(value):
        result = value
    blocks = result["content"] if isinstance(result["content"], list) else [result["content"]]
    if any(map(_is_blob, blocks)):
        blocks = list(map(_from_genai_part, blocks))
    return result | {"content": blocks} if blocks and all(map(_is_block, blocks)) else None


def _is_blob(value: object) -> bool:
    return isinstance(value, dict) and value.get("type") == "blob"


def _from_genai_part(part: Any) -> object:
    """Convert a text or an OpenTelemetry `blob` part, as Pydantic AI records them, to an MCP content block."""
    if _is_blob(part):
        return {"type": part.get("modality"), "data": part.get("content"), "mimeType": part.get("mime_type")}
    return {"type": "text", "text": part if isinstance(part, str) else json.dumps(part)}


def _is_block(value: object) -> bool:
    return isinstance(value, dict) and value.get(_BLOCK_FIELDS.get(str(value.get("type")))) is not None

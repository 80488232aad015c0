"""Stores replies for OpenAI Responses, whose requests can refer to earlier responses and items by id."""

from __future__ import annotations

from spanreplay.messages import Opaque, Reasoning, Response
from spanreplay.messages.shapes import wire
from spanreplay.messages.shapes.normal import new_id
from spanreplay.messages.shapes.wire import Body


class StoredResponses:
    def __init__(self) -> None:
        self._conversations: dict[str, list[object]] = {}  # by the id of the response that ends them
        self._items: dict[str, Body] = {}
        self._made_up: set[str] = set()  # ids that no provider knows

    def expanded(self, body: Body) -> Body:
        """Return the request with its references replaced by the stored items."""
        given = body.get("input")
        items = [{"role": "user", "content": given}] if isinstance(given, str) else wire.one_or_many(given)
        items = [item for item in map(self._whole, items) if item is not None]
        earlier = self._conversations.get(wire.word(body.get("previous_response_id")) or "")
        if earlier is None:
            return body | {"input": items}
        return {key: value for key, value in body.items() if key != "previous_response_id"} | {"input": earlier + items}

    def _whole(self, value: object) -> object:
        item = wire.section(value)
        if (key := wire.word(item.get("id"))) is None:
            return value
        if item.get("type") == "item_reference" or item.keys() - {"type"} == {"id"}:
            item = self._items.get(key, item)
        if key not in self._made_up:
            return item
        return None if item.get("type") == "reasoning" else {name: item[name] for name in item if name != "id"}

    def keep(self, body: Body, whole: Body, response: Response) -> Body:
        """Store the answer to an expanded request, and return it with a unique id."""
        real: set[object] = set()
        for part in response.message.parts:
            if isinstance(part, Reasoning | Opaque):
                real |= {part.id, part.next_id} if isinstance(part, Reasoning) else {wire.word(part.payload.get("id"))}
        items = {key: item for item in whole["output"] if (key := wire.word(item.get("id")))}
        self._items |= items
        self._made_up |= items.keys() - real
        if whole["id"] in self._conversations:
            whole = whole | {"id": new_id("resp_")}
        self._conversations[whole["id"]] = [*body["input"], *filter(None, map(self._whole, whole["output"]))]
        return whole

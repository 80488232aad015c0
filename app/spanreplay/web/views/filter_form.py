"""The form that picks runs, which the list of runs and the page of failures share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from spanreplay.catalog.filters import near_misses, parse_filter
from spanreplay.store.interface import KnownNames, TraceFilter
from spanreplay.web.request import PageRequest

INDEXING_SECONDS = 3.0  # how long a page works on traces that the background has not indexed yet

MORE_FIELDS = ("tool", "recorded_model", "user", "conversation", "attribute", "until")  # folded away until used
_FIELDS = ("q", "agent", "service", "status", "since", "kind", *MORE_FIELDS)


@dataclass(frozen=True)
class FilterForm:
    values: dict[str, str]
    attributes: list[str]  # an address may have several
    known: KnownNames

    @classmethod
    def of(cls, request: PageRequest) -> FilterForm:
        values = {name: request.query.get(name, "").strip() for name in _FIELDS}
        attributes = [text.strip() for text in request.http.query_params.getlist("attribute") if text.strip()]
        return cls(values | {"attribute": " ".join(attributes)}, attributes, request.store.known_names())

    @property
    def is_used(self) -> bool:
        return any(self.values.values())

    @property
    def uses_more(self) -> bool:
        return any(self.values[name] for name in MORE_FIELDS)

    def wanted(self, **rest: Any) -> TraceFilter:
        given = {name: value for name, value in self.values.items() if value and name != "attribute"}
        reruns = {"originals": False, "reruns": True}.get(given.pop("kind", ""))
        search = given.pop("q", None)
        return parse_filter(search=search, reruns=reruns, attribute=self.attributes, **given, **rest)

    def suggestions(self, request: PageRequest, wanted: TraceFilter) -> list[tuple[str, str]]:
        """Return each known name that is close to a typed one, with the address that filters by it."""
        return [(meant, request.address(**{field: meant})) for field, meant in near_misses(self.known, wanted)]

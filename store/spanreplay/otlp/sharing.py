"""Holding the text that a large trace repeats only once.

Each model call repeats the conversation so far, so a trace grows with the square of its turns while its distinct text
grows in line with them. Long strings are cut into pieces at places that depend on their content, and equal pieces are
one object.
"""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from functools import lru_cache
from typing import Any, AnyStr

from spanreplay.otlp.values import Attributes, Value

LONGEST_WHOLE = 2**16  # characters; a longer attribute is kept in pieces
_SHORTEST_PIECE, _LONGEST_PIECE = 2**11, 2**15
_JOINED_KEPT = 4  # readers look at the same few attributes of a span many times


class _Pieces:
    """A long string, not joined. It is hashed by identity."""

    def __init__(self, pieces: tuple[str, ...]) -> None:
        self.pieces = pieces


class TextPool:
    """The distinct text of one trace."""

    def __init__(self) -> None:
        self._known: dict[Any, Any] = {}
        self.join = lru_cache(_JOINED_KEPT)(_join)

    def split(self, text: AnyStr) -> tuple[AnyStr, ...]:
        """Cut at the start of a message where there is one, so that pieces recur even when early turns are dropped."""
        marker = "role" if isinstance(text, str) else b"role"
        pieces, start = [], 0
        while start < len(text):
            found = text.find(marker, start + _SHORTEST_PIECE, start + _LONGEST_PIECE)
            end = start + _LONGEST_PIECE if found < 0 else found
            piece = text[start:end]
            pieces.append(self._known.setdefault(piece, piece))
            start = end
        return tuple(pieces)

    def value(self, value: Any) -> Any:
        """Return an equal value whose strings are shared."""
        if isinstance(value, str | bytes):
            return self._known.setdefault(value, value)
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if isinstance(value, dict):
            return {self.value(key): self.value(item) for key, item in value.items()}
        return value

    def attributes(self, attributes: Attributes) -> Attributes:
        """Return equal attributes whose strings are shared, the long ones piece by piece."""
        shared = {self.value(key): self._attribute(value) for key, value in attributes.items()}
        in_pieces = any(isinstance(value, _Pieces) for value in shared.values())
        return _JoiningAttributes(shared, self) if in_pieces else shared

    def _attribute(self, value: Value) -> Any:
        if isinstance(value, str) and len(value) > LONGEST_WHOLE:
            return _Pieces(self.split(value))
        return self.value(value)


def _join(text: _Pieces) -> str:
    return "".join(text.pieces)


class _JoiningAttributes(dict[str, Any]):
    """Attributes that join a long string when it is asked for. It is a dict because every other span's are."""

    def __init__(self, shared: dict[str, Any], pool: TextPool) -> None:
        super().__init__(shared)
        self._pool = pool

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        return self._pool.join(value) if isinstance(value, _Pieces) else value

    def __iter__(self) -> Iterator[str]:
        # With this overridden, `dict()`, `copy`, `**` and `|` read through `__getitem__` too.
        return super().__iter__()

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def items(self) -> ItemsView[str, Any]:  # type: ignore[override]
        return ItemsView(self)

    def values(self) -> ValuesView[Any]:  # type: ignore[override]
        return ValuesView(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mapping) and dict(self) == dict(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[type[Attributes], tuple[Attributes]]:
        return dict, (dict(self),)

"""The interface of a database's full-text index."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

from sqlalchemy import Connection

TABLE = "spanreplay_search"  # every table of the index begins with this

Position: TypeAlias = tuple[int, bytes]  # a trace's start in microseconds, and its id: the order of every list


class Document(NamedTuple):
    trace_id: bytes
    listed_us: int
    terms: str  # with spaces between them, labels and n-grams first


class Window(NamedTuple):
    """A part of the list: from a start time on, and up to a position that is not part of it."""

    since_us: int
    before: Position

    def holds(self, position: Position) -> bool:
        return position[0] >= self.since_us and position < self.before


class SearchIndex(ABC):
    """One document of terms for each trace. It is changed under that trace's lock."""

    @abstractmethod
    def add(self, connection: Connection, documents: Sequence[Document]) -> None:
        """Add the documents, each in place of any earlier one of its trace."""

    @abstractmethod
    def remove(self, connection: Connection, trace_ids: Collection[bytes]) -> None:
        """Remove these traces from all results. Their terms leave the disk when the database reclaims space."""

    @abstractmethod
    def newest(self, terms: Sequence[str], window: Window, limit: int) -> list[Position]:
        """Return the newest positions in the window whose documents have all of the terms."""


def is_search_table(name: str) -> bool:
    """Whether a table is of the search index, which is not in `tables.metadata` and is never copied."""
    return name.startswith(TABLE)

"""What the store needs of a database's full-text index."""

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
        """No query finds these traces after this, and their terms go as the database gives back its space."""

    @abstractmethod
    def newest(self, terms: Sequence[str], window: Window, limit: int) -> list[Position]:
        """The last positions in the window whose documents have all of the terms, last first."""


def is_search_table(name: str) -> bool:
    """These tables differ between databases, so they are not in `tables.metadata`, and no copy takes them along."""
    return name.startswith(TABLE)

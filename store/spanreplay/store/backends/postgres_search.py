"""The search index on PostgreSQL: a `tsvector` for each trace, under a GIN index.

The terms go in as they are, past PostgreSQL's own parser and dictionaries, so both databases find the same traces.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from sqlalchemy import Connection, text

from spanreplay.store.backends.database import Database
from spanreplay.store.backends.search import TABLE, Document, Position, SearchIndex, Window
from spanreplay.store.terms import PREFIX, label

# A tsvector holds 1 MiB. The terms beyond this go into an array, and the document is marked as having some there.
MAX_VECTOR_BYTES = 400_000
_OVERFLOWS = label("overflows")
_ROWS_TRIED_A_MATCH = 10
_MOST_ROWS_TRIED = 1000

_ADD = text(
    f"INSERT INTO {TABLE} (trace_id, listed_us, terms, overflow) "
    "VALUES (:id, :listed_us, array_to_tsvector(string_to_array(:terms, ' ')), string_to_array(:overflow, ' '))"
)
_REMOVE = text(f"DELETE FROM {TABLE} WHERE trace_id = ANY(:ids)")

_IN_WINDOW = "listed_us >= :since_us AND listed_us <= :before_us AND (listed_us, trace_id) < (:before_us, :before_id)"
_MATCHES = (
    f"(terms @@ CAST(:query AS tsquery) OR terms @@ CAST('''{_OVERFLOWS}''' AS tsquery) "
    "AND tsvector_to_array(terms) || overflow @> CAST(:terms AS text[]))"
)
_NEWEST_ROWS = text(
    f"SELECT listed_us, trace_id, {_MATCHES} FROM {TABLE} WHERE {_IN_WINDOW} "
    "ORDER BY listed_us DESC, trace_id DESC LIMIT :limit"
)
_ALL_MATCHES = text(
    f"SELECT listed_us, trace_id FROM {TABLE} WHERE {_MATCHES} AND listed_us + 0 >= :since_us "
    "AND (listed_us + 0, trace_id) < (:before_us, :before_id) ORDER BY listed_us + 0 DESC, trace_id DESC LIMIT :limit"
)


class PostgresSearchIndex(SearchIndex):
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, connection: Connection, documents: Sequence[Document]) -> None:
        if documents:
            self.remove(connection, [each.trace_id for each in documents])
            connection.execute(_ADD, [_row(each) for each in documents])

    def remove(self, connection: Connection, trace_ids: Collection[bytes]) -> None:
        connection.execute(_REMOVE, {"ids": list(trace_ids)})

    def newest(self, terms: Sequence[str], window: Window, limit: int) -> list[Position]:
        """Try the newest rows, which fill a page if the terms are common, and then ask the GIN index.

        Left to choose, the planner takes an unknown word for a fairly common one, and reads every row in search of it.
        """
        quoted = (f"'{term.removesuffix(PREFIX)}':*" if term.endswith(PREFIX) else f"'{term}'" for term in terms)
        before_us, before_id = window.before
        values = {"query": " & ".join(quoted), "terms": list(terms), "since_us": window.since_us}
        values |= {"before_us": before_us, "before_id": before_id}
        tried = min(limit * _ROWS_TRIED_A_MATCH, _MOST_ROWS_TRIED)
        with self._database.reading() as connection:
            rows = connection.execute(_NEWEST_ROWS, values | {"limit": tried}).all()
            found = [(listed_us, trace_id) for listed_us, trace_id, matches in rows if matches]
            if len(found) >= limit or len(rows) < tried:
                return found[:limit]
            # The planner does not count the cost of unpacking each row's vector.
            connection.exec_driver_sql("SET LOCAL enable_seqscan = off; SET LOCAL jit = off").close()
            return [(row[0], row[1]) for row in connection.execute(_ALL_MATCHES, values | {"limit": limit})]


def _row(document: Document) -> dict[str, object]:
    terms, overflow = document.terms, None
    if len(encoded := terms.encode()) > MAX_VECTOR_BYTES:
        cut = encoded.rindex(b" ", 0, MAX_VECTOR_BYTES)
        terms, overflow = f"{encoded[:cut].decode()} {_OVERFLOWS}", encoded[cut + 1 :].decode()
    return {"id": document.trace_id, "listed_us": document.listed_us, "terms": terms, "overflow": overflow}

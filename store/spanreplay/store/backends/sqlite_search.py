"""The search index on FTS5.

The FTS5 tables are contentless and keep no positions, which makes them small. The price is that deleting a document
only adds a marker for each of its words, and the words stay in the file until the whole table is rewritten. So
documents are numbered as they come, and each `PART_SIZE` of them has a table of its own, which is quick to rewrite.

`spanreplay_search` ties a document to its trace. A document that was replaced has lost its `listed_us` there, and one
whose trace was deleted its `trace_id` too. `spanreplay_search_parts` has the range of start times in each table, so
a query reads only the tables that can add to its page.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from sqlalchemy import Connection

from spanreplay.store.backends.database import Database, in_slices
from spanreplay.store.backends.search import TABLE, Document, Position, SearchIndex, Window
from spanreplay.store.terms import PREFIX, PUNCTUATION

PART_SIZE = 4096  # part of the stored format
_MOST_REWRITTEN = 1024  # documents in one transaction, for which writers wait
_REPLACED_WORTH_PURGING = 512

_PARTS = f"{TABLE}_parts"
_OPTIONS = f"terms, content='', detail=none, columnsize=0, tokenize=\"ascii tokenchars '{PUNCTUATION}'\""
_LISTED = "SELECT value FROM json_each(?)"


class SqliteSearchIndex(SearchIndex):
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, connection: Connection, documents: Sequence[Document]) -> None:
        _mark(connection, "listed_us = NULL", [each.trace_id for each in documents])
        numbered = enumerate(documents, _last_number(connection) + 1)
        for part, group in groupby(numbered, lambda pair: pair[0] // PART_SIZE):
            some = dict(group)
            _widen(connection, part, [each.listed_us for each in some.values()])
            rows = [(number, each.trace_id, each.listed_us) for number, each in some.items()]
            _insert(connection, f"{TABLE} (document, trace_id, listed_us)", rows)
            _insert(connection, f"{_table(part)} (rowid, terms)", [(n, each.terms) for n, each in some.items()])
            if (max(some) + 1) % PART_SIZE == 0:
                _command(connection, part, "optimize")

    def remove(self, connection: Connection, trace_ids: Collection[bytes]) -> None:
        _mark(connection, "trace_id = NULL, listed_us = NULL", list(trace_ids))

    def newest(self, terms: Sequence[str], window: Window, limit: int) -> list[Position]:
        match = " ".join(map(_quoted, terms))
        # FTS5 gathers every match of a prefix before it looks at the other terms, so those are tried first.
        whole_terms = " ".join(_quoted(term) for term in terms if not term.endswith(PREFIX))
        parts = f"SELECT part, newest_us FROM {_PARTS} WHERE newest_us >= ? AND oldest_us <= ? ORDER BY newest_us DESC"
        found: list[Position] = []
        with self._database.snapshot() as connection:  # in which no part is dropped
            for part, newest_us in _run(connection, parts, window.since_us, window.before[0]):
                since_us = found[-1][0] if len(found) == limit else window.since_us
                if newest_us < since_us:
                    break
                if whole_terms not in ("", match) and not _has_match(connection, part, whole_terms):
                    continue
                # Taking the newest documents first spares the sorter most of its work.
                hits = (
                    f"SELECT listed_us, trace_id FROM {_table(part)}(?) AS hits CROSS JOIN {TABLE} "
                    "ON document = hits.rowid WHERE listed_us >= ? AND (listed_us, trace_id) < (?, ?) "
                    "ORDER BY hits.rowid DESC LIMIT -1"
                )
                ordered = f"SELECT * FROM ({hits}) ORDER BY 1 DESC, 2 DESC LIMIT ?"
                if rows := _run(connection, ordered, match, since_us, *window.before, limit):
                    found = sorted(found + rows, reverse=True)[:limit]
        return found

    def purge(self) -> bool:
        """Take some deleted documents' words out of the file, and say whether there were any."""
        due = (
            f"SELECT document / {PART_SIZE} FROM {TABLE} WHERE listed_us IS NULL GROUP BY 1 "
            f"HAVING count(trace_id) < count(*) OR count(*) >= {_REPLACED_WORTH_PURGING} LIMIT 1"
        )
        with self._database.reading() as connection:
            _run(connection, "PRAGMA temp_store = MEMORY")  # or sorting would put words in the temporary folder
            _run(connection, "BEGIN")
            if not (found := _run(connection, due)):
                return False
            [(part,)] = found
            dead, live = _documents(connection, part)
            is_full = part < (_last_number(connection) + 1) // PART_SIZE
            if not live:
                work = partial(_drop, part)
            elif is_full and len(live) <= min(len(dead), _MOST_REWRITTEN):
                work = partial(_keep_only, part, _terms(connection, part, live))
            else:
                work = partial(_delete, part, _terms(connection, part, dead[:_MOST_REWRITTEN]))
        self._database.write_even_if_full(work)
        return True


def _quoted(term: str) -> str:
    return f'"{term.removesuffix(PREFIX)}"*' if term.endswith(PREFIX) else f'"{term}"'


def _has_match(connection: Connection, part: int, match: str) -> bool:
    return bool(_run(connection, f"SELECT 1 FROM {_table(part)}(?) LIMIT 1", match))


def _drop(part: int, connection: Connection) -> None:
    dead, live = _documents(connection, part)
    if dead and not live:
        _run(connection, f"DROP TABLE {_table(part)}")
        _run(connection, f"DELETE FROM {_PARTS} WHERE part = ?", part)
        _forget(connection, dead)


def _keep_only(part: int, terms: dict[int, str], connection: Connection) -> None:
    dead, live = _documents(connection, part)
    if dead:
        _command(connection, part, "delete-all")
        _insert(connection, f"{_table(part)} (rowid, terms)", [(number, terms[number]) for number in live])
        _forget(connection, dead)


def _delete(part: int, terms: dict[int, str], connection: Connection) -> None:
    # Another process may have got here first, and deleting a document twice would damage the table.
    if dead := [number for number in _documents(connection, part)[0] if number in terms]:
        table = _table(part)
        _insert(connection, f"{table} ({table}, rowid, terms)", [("delete", number, terms[number]) for number in dead])
        _command(connection, part, "optimize")
        _forget(connection, dead)


def _terms(connection: Connection, part: int, numbers: Sequence[int]) -> dict[int, str]:
    """Read documents back out of the index, which takes a pass over all of the part."""
    _run(connection, f"CREATE VIRTUAL TABLE temp.vocabulary USING fts5vocab(main, {_table(part)}, instance)")
    query = f"SELECT doc, group_concat(term, ' ') FROM temp.vocabulary WHERE doc IN ({_LISTED}) GROUP BY doc"
    found = dict(_run(connection, query, json.dumps(numbers)))
    _run(connection, "DROP TABLE temp.vocabulary")
    return {number: found.get(number, "") for number in numbers}


def _documents(connection: Connection, part: int) -> tuple[list[int], list[int]]:
    """The numbers of a part's dead documents, and of its live ones."""
    query = (
        "SELECT json_group_array(document) FILTER (WHERE listed_us IS NULL), "
        f"json_group_array(document) FILTER (WHERE listed_us IS NOT NULL) FROM {TABLE} WHERE document BETWEEN ? AND ?"
    )
    [(dead, live)] = _run(connection, query, part * PART_SIZE, (part + 1) * PART_SIZE - 1)
    return json.loads(dead), json.loads(live)


def _widen(connection: Connection, part: int, times_us: Sequence[int]) -> None:
    """Make the part's range hold these times, and make the part if it is new."""
    bounds = min(times_us), max(times_us), part
    widen = f"UPDATE {_PARTS} SET oldest_us = min(oldest_us, ?), newest_us = max(newest_us, ?) WHERE part = ?"
    if not _run(connection, f"{widen} RETURNING part", *bounds):
        _run(connection, f"INSERT INTO {_PARTS} (oldest_us, newest_us, part) VALUES (?, ?, ?)", *bounds)
        table = _table(part)
        _run(connection, f"CREATE VIRTUAL TABLE {table} USING fts5({_OPTIONS})")
        # A part is merged once, when it is full, so merging on the way would only write its words more often.
        _run(connection, f"INSERT INTO {table} ({table}, rank) VALUES ('automerge', 0)")


def _last_number(connection: Connection) -> int:
    """Return the highest document number ever used. None is reused, since a purge reads before it locks."""
    [(number,)] = _run(connection, "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = ?", TABLE)
    return int(number)


def _mark(connection: Connection, change: str, trace_ids: Sequence[bytes]) -> None:
    for some in in_slices(trace_ids):
        _run(connection, f"UPDATE {TABLE} SET {change} WHERE trace_id IN ({','.join('?' * len(some))})", *some)


def _forget(connection: Connection, numbers: Sequence[int]) -> None:
    _run(connection, f"DELETE FROM {TABLE} WHERE document IN ({_LISTED})", json.dumps(numbers))


def _command(connection: Connection, part: int, command: str) -> None:
    _run(connection, f"INSERT INTO {_table(part)} ({_table(part)}) VALUES (?)", command)


def _table(part: int) -> str:
    return f"{TABLE}_{part}"


def _insert(connection: Connection, target: str, rows: Sequence[Sequence[object]]) -> None:
    if rows:
        statement = f"INSERT INTO {target} VALUES ({','.join('?' * len(rows[0]))})"
        connection.connection.cursor().executemany(statement, rows)


def _run(connection: Connection, statement: str, *values: object) -> list[Any]:
    cursor = connection.connection.cursor()
    cursor.execute(statement, values)
    return list(cursor.fetchall())

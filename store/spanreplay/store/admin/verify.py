"""Checking a whole store, while it is in use. Nothing is changed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager

from msgspec import Struct
from sqlalchemy import Connection

from spanreplay.store.admin import corruption
from spanreplay.store.admin.backup import at_current_schema
from spanreplay.store.admin.checks import Problem, check, lost_content
from spanreplay.store.admin.corruption import CorruptError
from spanreplay.store.admin.ranges import Progress, Range, count_traces, next_range, unwatched
from spanreplay.store.backends.database import Database
from spanreplay.store.location import database_at

MOST_PROBLEMS = 1000

_RESTORE = (
    "Check the disk. Restore a backup into a new store with `spanreplay db restore`, and bring the traces that are "
    "newer than it across with `spanreplay export` and `spanreplay import`."
)


class Verified(Struct, kw_only=True):
    store: str
    ok: bool = True
    traces: int = 0  # checked
    problem_count: int = 0
    problems: list[Problem] = []  # the first of them

    def add(self, problem: Problem) -> None:
        self.ok = False
        self.problem_count += 1
        if len(self.problems) < MOST_PROBLEMS:
            self.problems.append(problem)


def verify(location: str | None, *, progress: Progress = unwatched) -> Verified:
    with closing(database_at(location, create=False)) as given, at_current_schema(given, progress) as database:
        result = Verified(store=given.location)
        for message in corruption.in_file(given):
            result.add(Problem("database", None, message, _RESTORE))
        try:
            _check_traces(database, result, progress)
        except CorruptError as error:
            result.add(Problem("database", None, f"the list of traces cannot be read to its end: {error}", _RESTORE))
    return result


def _check_traces(database: Database, result: Verified, progress: Progress) -> None:
    """Each range has a snapshot of its own, since a long one would keep the database from freeing space."""
    with _snapshot(database) as connection:
        total = count_traces(connection)
    after = None
    while True:
        progress(result.traces, max(total, result.traces))
        with database.reading() as connection, corruption.noticed():
            ids = next_range(connection, after)
        for problem in _problems(database, ids):
            result.add(problem)
        result.traces += ids.trace_count
        if (after := ids.last) is None:
            return


def _problems(database: Database, ids: Range) -> list[Problem]:
    """A range that cannot be read is halved until the traces to blame are found."""
    try:
        with _snapshot(database) as connection:
            corruption.require_declared_types(connection, ids)
            return list(check(connection, ids))
    except CorruptError as error:
        if not ids.trace_ids:
            return [Problem("database", None, f"rows of no trace cannot be read: {error}", _RESTORE)]
        if len(ids.trace_ids) == 1:
            return [lost_content(ids.trace_ids[0], f"its rows cannot be read: {error}")]
    middle = len(ids.trace_ids) // 2
    lower, upper = ids.trace_ids[:middle], ids.trace_ids[middle:]
    return _problems(database, Range(ids.after, lower[-1], lower)) + _problems(
        database, Range(lower[-1], ids.last, upper)
    )


@contextmanager
def _snapshot(database: Database) -> Iterator[Connection]:
    with database.snapshot() as connection, corruption.noticed():
        yield connection

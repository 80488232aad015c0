"""What the `db` commands print."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import TYPE_CHECKING

from spanreplay.cli.output import console
from spanreplay.cli.views import layout
from spanreplay.text.counting import counted
from spanreplay.text.inert import inert
from spanreplay.text.units import format_size
from spanreplay.wording.figures import local_time

if TYPE_CHECKING:
    from spanreplay.store.admin.backup import Copied
    from spanreplay.store.admin.layout import Distributed, Upgraded
    from spanreplay.store.admin.stats import Stats
    from spanreplay.store.admin.verify import Verified

_PROBLEMS_SHOWN = 20


@contextmanager
def progress(title: str) -> Iterator[Callable[[int, int], None]]:
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = title, BarColumn(), MofNCompleteColumn(), "traces", TimeRemainingColumn()
    with Progress(*columns, console=console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _say(text: str) -> None:
    """Print without wrapping, so that a path or a command can be copied."""
    print(inert(text))


def print_upgraded(result: Upgraded) -> None:
    if result.previous_revision is None:
        _say(f"Created the store {result.store} at schema {result.revision}.")
    elif result.previous_revision == result.revision:
        _say(f"The store {result.store} is up to date, at schema {result.revision}.")
    else:
        _say(f"Upgraded the store {result.store} from schema {result.previous_revision} to {result.revision}.")


def print_copied(result: Copied) -> None:
    _say(f"Copied {counted(result.traces, 'trace')} with {counted(result.spans, 'span')} to {result.destination}.")


def print_distributed(result: Distributed) -> None:
    spread = f"{counted(result.shards, 'shard')} on {counted(result.nodes, 'node')}"
    if result.newly_distributed:
        _say(f"Distributed {counted(len(result.newly_distributed), 'table')} of {result.store} in {spread}.")
    else:
        _say(f"The store {result.store} is already distributed, in {spread}.")


def print_verified(result: Verified) -> None:
    shown = result.problems[:_PROBLEMS_SHOWN]
    for fix, problems in groupby(shown, lambda problem: problem.fix):
        for problem in problems:
            _say(f"{f'Trace {problem.trace_id}' if problem.trace_id else 'The database'}: {problem.message}.")
        _say(f"  {fix}\n")
    checked = f"Checked {counted(result.traces, 'trace')} in {result.store}"
    if result.ok:
        _say(f"{checked}: nothing is damaged.")
    else:
        more = f" These are the first {len(shown)}; --json lists more." if result.problem_count > len(shown) else ""
        _say(f"{checked}: {counted(result.problem_count, 'problem')}.{more}")


def print_stats(stats: Stats) -> None:
    width = layout.page_width()
    first, last = stats.first_arrival, stats.last_arrival
    shards = f", {counted(stats.shards, 'shard')}" if stats.shards else ""
    content = f"{format_size(stats.stored_bytes)}, compressed from {format_size(stats.raw_bytes)}"
    facts = [
        ("store", stats.store),
        ("database", f"{stats.database}, schema {stats.revision}{shards}"),
        ("traces", f"{stats.traces:,}" + (f", of which {counted(stats.reruns, 'rerun')}" if stats.reruns else "")),
        ("spans", f"{stats.spans:,}"),
        ("log records", f"{stats.logs:,}"),
        ("arrived", f"{local_time(first)} to {local_time(last)}" if first and last else None),
        ("content", content if stats.stored_bytes else None),
        ("on disk", format_size(stats.disk_bytes)),
        ("pins", f"{stats.pins:,}"),
        ("policies", f"{stats.policies:,}" if stats.policies else "none, so nothing is ever deleted"),
    ]
    layout.emit(layout.facts(facts, width))
    if services := stats.services:
        columns = [
            layout.Column("service", [layout.line(each.service or "(none)") for each in services], least=12),
            layout.Column("traces", [layout.line(f"{each.traces:,}") for each in services], right=True),
            layout.Column("spans", [layout.line(f"{each.spans:,}") for each in services], right=True),
            layout.Column("content", [layout.line(format_size(each.stored_bytes)) for each in services], right=True),
        ]
        layout.emit([layout.line(""), *layout.table(columns, width)])

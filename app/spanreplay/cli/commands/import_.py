"""`spanreplay import`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spanreplay.cli.options import JsonOption, Status, StoreOption
from spanreplay.cli.output import console, print_json
from spanreplay.errors import UsageError
from spanreplay.text.inert import tell

if TYPE_CHECKING:
    from spanreplay.receiver.files.importer import ImportReport, InputFile

app = typer.Typer()
_IDS_SHOWN = 10


@app.command("import")
def import_(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE...", readable=False, help="Files or folders; - or nothing for standard input."),
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Store traces from files.

    Reads OTLP (protobuf, JSON, JSON Lines), the Python SDK's console output, and exports of Jaeger, Tempo, Langfuse,
    LangSmith, Phoenix, MLflow and CloudWatch, plain or compressed. Whatever can be read is kept; if anything else had
    to be left out, it is named and the status is 2.
    """
    from spanreplay.receiver.files.importer import STANDARD_INPUT, find_files, import_files
    from spanreplay.store import open_store

    if not paths and sys.stdin.isatty():
        raise UsageError("name the files or folders to import, or pipe a file in")
    files = find_files(paths or [STANDARD_INPUT])
    with open_store(store) as opened, _progress(files) as advance:
        report = import_files(opened, files, advance)
    for warning in report.warnings:
        tell(f"warning: {warning}")
    for problem in report.problems:
        tell(f"error: {problem}")
    if as_json:
        print_json(report)
    else:
        _print_summary(report)
    if report.problems:
        raise typer.Exit(Status.WRONG_CALL)


@contextmanager
def _progress(files: list[InputFile]) -> Iterator[Callable[[int], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    total = None if any(file.size is None for file in files) else sum(file.size or 0 for file in files)
    columns = "Importing", BarColumn(), DownloadColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console(stderr=True), transient=True) as progress:
        task = progress.add_task("", total=total)
        yield lambda size: progress.advance(task, size)


def _print_summary(report: ImportReport) -> None:
    from spanreplay.text.counting import counted

    logs = f" and {counted(report.logs, 'log record')}" if report.logs else ""
    known = f" ({report.duplicates:,} already stored)" if report.duplicates else ""
    print(f"Imported {counted(report.spans, 'span')}{logs} in {counted(len(report.trace_ids), 'trace')}{known}.")
    for trace_id in report.trace_ids[:_IDS_SHOWN]:
        print(f"  {trace_id}")
    if len(report.trace_ids) > _IDS_SHOWN:
        print(f"  and {len(report.trace_ids) - _IDS_SHOWN:,} more; see `spanreplay list`")

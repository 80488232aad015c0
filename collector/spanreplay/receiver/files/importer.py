"""Importing files and folders: keep all that can be read, and say what could not."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import cast

from msgspec import Struct

from spanreplay.errors import UsageError
from spanreplay.otlp.signals import TRACES, Batch
from spanreplay.receiver.files.binary import read_length_prefixed, read_protobuf
from spanreplay.receiver.files.findings import Finding, Flaw, Piece
from spanreplay.receiver.files.source import DecompressedFile
from spanreplay.receiver.files.text import read_text
from spanreplay.receiver.ingest import ingest, reject_invalid_spans
from spanreplay.store import Store
from spanreplay.text.counting import counted

STANDARD_INPUT = Path("-")
_COMMIT_BYTES = 4 * 2**20
_PROBLEMS_A_FILE = 20


class ImportReport(Struct):
    spans: int = 0  # accepted, whether or not the store had them already
    logs: int = 0
    trace_ids: list[str] = []
    duplicates: int = 0
    rejected: int = 0
    problems: list[str] = []  # something was left out
    warnings: list[str] = []


class InputFile(Struct, frozen=True):
    path: Path
    size: int | None  # None for a pipe
    named: bool  # by the user, rather than found in a folder

    def __str__(self) -> str:
        return "standard input" if self.path == STANDARD_INPUT else str(self.path)


def find_files(paths: Sequence[Path]) -> list[InputFile]:
    """Folders are searched to any depth, hidden files aside."""
    files = []
    for path in paths:
        try:
            if path == STANDARD_INPUT:
                files.append(InputFile(path, None, named=True))
            elif path.is_dir():
                files += _in_folder(path)
            else:
                files.append(InputFile(path, path.stat().st_size or None, named=True))
        except OSError as error:
            raise UsageError(f"cannot read {error.filename or path}: {error.strerror}") from None
    return files


def _in_folder(folder: Path) -> list[InputFile]:
    found = [
        InputFile(path, path.stat().st_size, named=False)
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    if not found:
        raise UsageError(f"the folder {folder} holds no files")
    return found


def import_files(
    store: Store, files: Iterable[InputFile], advance: Callable[[int], None] = lambda _: None
) -> ImportReport:
    """`advance` is told of the bytes read. It is a `UsageError` if the files hold no span and no log record at all."""
    report = ImportReport()
    for file in files:
        # Closing a second handle on a SQLite file would release this process's locks on it.
        if str(file.path.resolve()).removesuffix("-wal").removesuffix("-shm") != str(Path(store.location).resolve()):
            _FileImport(store, file, report).run(_read(file, advance))
        elif file.named:
            report.problems.append(f"{file}: it is the store itself")
    if not report.spans and not report.logs:
        raise UsageError("\n".join((report.problems or report.warnings)[:_PROBLEMS_A_FILE]) or "nothing to import")
    report.trace_ids = list(dict.fromkeys(report.trace_ids))
    return report


def _read(file: InputFile, advance: Callable[[int], None]) -> Iterator[Finding]:
    if file.path == STANDARD_INPUT:
        yield from read_stream(cast(io.BufferedIOBase, sys.stdin.buffer), advance)
        return
    try:
        with file.path.open("rb") as stream:
            yield from read_stream(stream, advance)
    except OSError as error:
        yield Flaw("", f"it cannot be read: {error.strerror}")


def read_stream(stream: io.BufferedIOBase, advance: Callable[[int], None] = lambda _: None) -> Iterator[Finding]:
    source = DecompressedFile(stream, advance)
    if not source.head and not source.damage:
        yield Flaw("", "it is empty; was the exporter flushed before the program ended?", "foreign")
    elif cause := source.other_kind:
        yield Flaw("", cause, "foreign")
    else:
        readers = {"protobuf": read_protobuf, "length-prefixed": read_length_prefixed}
        yield from readers[source.form](source.stream) if source.form in readers else read_text(source.stream)
    if source.damage:
        yield Flaw("", source.damage)


class _FileImport:
    def __init__(self, store: Store, file: InputFile, report: ImportReport) -> None:
        self._store, self._file, self._report = store, file, report
        self._spans, self._span_bytes = TRACES.request(), 0
        self._records = 0
        self._flaws: list[Flaw] = []
        self._unlisted = 0

    def run(self, findings: Iterator[Finding]) -> None:
        for finding in findings:
            if isinstance(finding, Piece):
                self._take(finding)
            else:
                self._note(finding)
        self._commit_spans()
        self._conclude()

    def _take(self, piece: Piece) -> None:
        batch = piece.batch
        reject_invalid_spans(self._store, batch)  # before it is merged with others, while its place is known
        self._records += batch.signal.count(batch.request)
        if batch.signal is TRACES:
            encoded = batch.request.SerializeToString()
            self._span_bytes += self._spans.MergeFromString(encoded)
            if self._span_bytes >= _COMMIT_BYTES:
                self._commit_spans()
        else:
            self._commit(batch)  # unmerged: the store takes equal records in one request for separate events
        self._note_rejections(batch, piece.place)
        for warning in batch.warnings:
            self._note(Flaw("", warning, "note"))

    def _note_rejections(self, batch: Batch, place: str) -> None:
        if batch.rejected:
            self._report.rejected += batch.rejected
            self._note(Flaw(place, batch.rejection))

    def _commit_spans(self) -> None:
        merged = Batch(TRACES, self._spans)
        self._commit(merged)
        self._note_rejections(merged, "")
        self._spans, self._span_bytes = TRACES.request(), 0

    def _commit(self, batch: Batch) -> None:
        written, report = ingest(self._store, batch), self._report
        accepted = written.stored + written.duplicates
        if batch.signal is TRACES:
            report.spans += accepted
        else:
            report.logs += accepted
        report.trace_ids += written.trace_ids
        report.duplicates += written.duplicates

    def _note(self, flaw: Flaw) -> None:
        if flaw.kind == "note":
            if (warning := self._describe(flaw)) not in self._report.warnings:
                self._report.warnings.append(warning)
        elif len(self._flaws) < _PROBLEMS_A_FILE:
            self._flaws.append(flaw)
        else:
            self._unlisted += 1

    def _conclude(self) -> None:
        if self._records:
            self._report.problems += map(self._describe, self._flaws)
            if self._unlisted:
                self._report.problems.append(f"{self._file}: and {counted(self._unlisted, 'more problem')}")
            return
        damage = next((flaw for flaw in self._flaws if flaw.kind == "damaged"), None)
        flaw = damage or next(iter(self._flaws), Flaw("", "it is an empty export; check the query or time range"))
        message = f"{self._file} holds no spans or logs: {flaw.place + ': ' if flaw.place else ''}{flaw.cause}"
        (self._report.problems if damage or self._file.named else self._report.warnings).append(message)

    def _describe(self, flaw: Flaw) -> str:
        return f"{self._file}{', ' if flaw.place else ''}{flaw.place}: {flaw.cause}"

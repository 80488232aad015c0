"""One destination's spool: a folder of segment files, shared by every process that sends there."""

from __future__ import annotations

import threading
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import FileIO
from pathlib import Path

from spanreplay.exporter.spool import files
from spanreplay.exporter.spool.files import WriterLocks
from spanreplay.exporter.spool.frames import frame

SEGMENT_BYTES = 1_000_000  # before compression. A segment is one request, and proxies commonly take 1 MiB
MEMORY_BYTES = 32 * 2**20


@dataclass(eq=False)
class Segment:
    path: Path
    memory: bytearray | None = None  # its frames, if the disk would not take them
    file: FileIO | None = None  # while it is appended to
    size: int = 0  # before compression

    def read(self) -> bytes:
        return self.path.read_bytes() if self.memory is None else bytes(self.memory)


class Spool:
    """One destination's queue on disk. Any thread may append, and one thread sends and removes segments."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.folder, self.refused, self.limit = folder, folder / "refused", limit
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.disk_fault: OSError | None = None
        self.bytes_in_memory = 0
        self._mutex = threading.RLock()
        self._locks = WriterLocks(self.folder)
        self._own: dict[str, Segment] = {}
        self._open: Segment | None = None
        self._usage, self._refused_usage = files.FolderSize(self.folder), files.FolderSize(self.refused)

    def after_fork(self) -> None:
        """Start empty in a forked child, leaving the waiting records to the parent."""
        self._seal()
        self._start_afresh()

    def append(self, request: bytes) -> bool:
        """Return False if there is no room. Otherwise the request outlives this process, unless `disk_fault` is set."""
        data = frame(request)
        with self._mutex:
            if self._open and self._open.size + len(request) > SEGMENT_BYTES:
                self._seal()
            if not self._open:
                self._usage.refresh()
            kept = self._usage.bytes + len(data) <= self.limit and (self._to_disk(data) or self._to_memory(data))
            if kept and self._open:
                self._open.size += len(request)
            else:
                self._seal()
            return kept

    def waiting(self) -> Generator[Segment]:
        """Yield the segments of this process and of ended ones, oldest first."""
        with self._mutex:
            own = dict(self._own)
        abandoned = self._locks.abandoned()
        for name in sorted(own.keys() | abandoned.keys()):
            if segment := own.get(name):
                with self._mutex:
                    if segment is self._open:
                        self._seal()
                yield segment
            else:
                with self._locks.borrowed(abandoned[name]) as held:
                    if held and (path := self.folder / name).exists():  # or another process has sent it meanwhile
                        yield Segment(path)

    def adopt(self, folder: Path) -> None:
        """Move here what ended processes have left in another spool."""
        theirs = WriterLocks(folder)
        for name, writer in theirs.abandoned().items():
            with suppress(OSError), theirs.borrowed(writer) as held:
                if held:
                    with self._mutex:
                        self._locks.claim()  # which makes the folder, and keeps it from being removed
                    (folder / name).rename(self.folder / name)
        with suppress(OSError):  # it is in use
            folder.rmdir()

    def settle(self, segment: Segment, unsent: Sequence[bytes] = ()) -> None:
        """Remove a segment. Its requests that are still to be sent go to the back, a segment each."""
        moved: list[Path] = []
        try:
            for request in unsent:
                with self._mutex:
                    self._locks.claim()
                    moved.append(self._new_path())
                files.write_private(moved[-1], frame(request))
        except OSError:  # it stays whole, and the receiver drops what it has already
            for path in moved:
                files.remove(path)
            return
        freed = files.remove(segment.path)
        with self._mutex:
            self._own |= {path.name: Segment(path) for path in moved}
            self._own.pop(segment.path.name, None)
            self.bytes_in_memory -= len(segment.memory or b"")
            self._usage.bytes -= 0 if moved else freed

    def set_aside(self, request: bytes) -> bool:
        """Keep a refused request for `spanreplay import`. Return False if there is no room."""
        data = frame(request)
        self._refused_usage.refresh()
        if self._refused_usage.bytes + files.on_disk(len(data)) > self.limit:
            return False
        try:
            files.make_private_folder(self.folder)
            files.make_private_folder(self.refused)
            files.write_private(self.refused / self._new_path().name, data)
        except OSError:
            return False
        self._refused_usage.bytes += files.on_disk(len(data))
        return True

    @property
    def is_empty(self) -> bool:
        """Whether none of this process's own records wait."""
        return not self._own

    def close(self) -> None:
        with self._mutex:
            self._seal()
            self._locks.release()
        with suppress(OSError):  # it is not empty
            self.folder.rmdir()

    def _to_disk(self, data: bytes) -> bool:
        if self._open and not self._open.file:  # the disk is tried again with the next segment
            return False
        try:
            if self._open and self._open.file:
                files.append_whole(self._open.file, data)
            else:
                self._locks.claim()
                path = self._new_path()
                self._start(Segment(path, file=files.start_private(path, data)))
        except OSError as error:
            self._seal()
            self.disk_fault = error
            return False
        self.disk_fault = None
        self._usage.bytes += len(data)
        return True

    def _to_memory(self, data: bytes) -> bool:
        if self.bytes_in_memory + len(data) > MEMORY_BYTES:
            return False
        if self._open and self._open.memory is not None:
            self._open.memory += data
        else:
            self._start(Segment(self._new_path(), memory=bytearray(data)))
        self.bytes_in_memory += len(data)
        return True

    def _start(self, segment: Segment) -> None:
        self._open = self._own[segment.path.name] = segment

    def _seal(self) -> None:
        segment, self._open = self._open, None
        if segment and segment.file:
            with suppress(OSError):
                segment.file.close()

    def _new_path(self) -> Path:
        with self._mutex:
            return self.folder / self._locks.new_name()

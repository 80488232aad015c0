"""The process that indexes traces for a service.

The first line of its standard input is JSON: the store's location, which keeps a password out of the process list, and
the worker's number. It ends when that input closes, so it cannot outlive the service, and all but the first also end
when they are no longer needed. It logs to standard error, as JSON `[level, message]`.
"""

from __future__ import annotations

import faulthandler
import gc
import json
import logging
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from spanreplay.catalog.digests import DIGESTER
from spanreplay.store import StoreUnavailableError, open_store
from spanreplay.store.sql.store import SqlStore

_BATCH_TRACES = 64  # more take megabytes to save, and hold the lock for longer
_IDLE_SECONDS = 0.25
_OUTAGE_SECONDS = 5
_LONGEST_BATCH_SECONDS = 600  # after which a reader is taken to be stuck, and the process ends
_UNNEEDED_SECONDS = 30
_NICENESS = 5  # no more, since it holds SQLite's lock at times, and the receiver then waits for it

log = logging.getLogger("spanreplay.catalog")


class _ForTheService(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps([record.levelno, record.getMessage()])


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the service ends this process
    location, number = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_the_service, daemon=True).start()
    handler = logging.StreamHandler()
    handler.setFormatter(_ForTheService())
    logging.getLogger().addHandler(handler)
    _give_way_to_the_service()
    try:
        with open_store(location) as store:
            assert isinstance(store, SqlStore)
            _index_while_needed(store, number)
    except Exception as error:
        # Only the type of an unforeseen error, since its message may quote a trace.
        log.warning("indexing failed: %s", error if isinstance(error, StoreUnavailableError) else type(error).__name__)
        raise


def _exit_with_the_service() -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    os._exit(0)


def _give_way_to_the_service() -> None:
    """Acknowledging spans comes first, when either processor time or memory runs short."""
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_bytes(b"1000")


def _index_while_needed(store: SqlStore, number: int) -> None:
    import_module("spanreplay.recording.read")  # before a trace is due
    # Reading makes many small objects. Collecting less often than this saves no time, and holds on to dead traces.
    gc.freeze()
    gc.set_threshold(2_000)
    needed_at = time.monotonic()
    while time.monotonic() - needed_at < _UNNEEDED_SECONDS or number == 1:
        faulthandler.dump_traceback_later(_LONGEST_BATCH_SECONDS, exit=True)
        try:
            if number > 1 and store.has_work_for(number, DIGESTER):
                needed_at = time.monotonic()
            if not store.digest_quiet(DIGESTER, limit=_BATCH_TRACES):
                time.sleep(_IDLE_SECONDS)
        except StoreUnavailableError as error:
            log.warning("indexing failed, and will be tried again: %s", error)
            time.sleep(_OUTAGE_SECONDS)


if __name__ == "__main__":
    main()

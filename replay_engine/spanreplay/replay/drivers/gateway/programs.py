"""Runs the user's command or function, and records how it ended."""

from __future__ import annotations

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from spanreplay.guard import ReplayStopped
from spanreplay.guard.protocol import GATEWAY_VARIABLE
from spanreplay.mcp_proxy.discovery import announced

_KEPT_OUTPUT = 64 * 1024
_TICK = 0.01
_GRACE = 1.0


@dataclass
class ProgramExit:
    output: str = ""
    status: int | None = None
    crash: str | None = None  # it ended in an error, which may be the recorded one
    failure: str | None = None  # it did not start, or did not end
    returned: object = None
    raised: BaseException | None = None


async def run_command(
    command: Sequence[str],
    environment: Mapping[str, str],
    ended: ProgramExit,
    *,
    seconds: float,
    halted: Callable[[], bool],
    waits_for_a_model: Callable[[], bool],
) -> None:
    """Run the command. It and every process that it started are gone when this returns or is cancelled."""
    try:
        process = subprocess.Popen(
            command,
            env={**environment, "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        ended.failure = f"The command {command[0]} cannot be started: {getattr(error, 'strerror', None) or error}."
        if len(command) == 1 and " " in str(command[0]):
            ended.failure += " Give its words one by one, with no quotes around the whole."
        return
    tail = bytearray()
    reader = threading.Thread(target=_keep_tail, args=(process, tail), daemon=True)
    reader.start()
    try:
        left = seconds
        with announced(process.pid, environment[GATEWAY_VARIABLE]):
            while process.poll() is None and not halted() and left > 0:
                since = time.monotonic()
                await asyncio.sleep(_TICK)
                left -= 0 if waits_for_a_model() else time.monotonic() - since
        ended.status = process.returncode
        if ended.status is None and not halted():
            ended.failure = f"The command had not ended after {seconds:g} s. --command-timeout allows more."
        elif ended.status:
            how = f"exited with status {ended.status}" if ended.status > 0 else f"was ended by signal {-ended.status}"
            ended.crash = f"The command {how}."
    finally:
        _end(process)
        reader.join(_GRACE)  # something that left the group may hold the pipe open
        ended.output = bytes(tail).decode(errors="replace")


def _keep_tail(process: subprocess.Popen[bytes], tail: bytearray) -> None:
    assert process.stdout is not None
    with process.stdout as pipe:
        while piece := pipe.read(_KEPT_OUTPUT):
            tail += piece
            del tail[:-_KEPT_OUTPUT]


def _end(process: subprocess.Popen[bytes]) -> None:
    if sys.platform == "win32":
        process.kill()
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE)
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextmanager
def catching(ended: ProgramExit) -> Iterator[None]:
    """Record an exception from the user's function as its crash."""
    try:
        yield
    except (Exception, SystemExit, ReplayStopped, BaseExceptionGroup) as error:
        if isinstance(error, SystemExit) and not error.code:
            return
        ended.raised, ended.output = error, "".join(traceback.format_exception(error))
        ended.crash = f"The function raised {type(error).__name__}."

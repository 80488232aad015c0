"""The service's log: one line an event, as text or JSON. What a record has in `extra` becomes its fields."""

from __future__ import annotations

import json
import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Literal

from spanreplay.store.tokens import SECRET

_NOT_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


@contextmanager
def logging_to_stderr(form: Literal["text", "json"], level: str, inert: Callable[[str], str]) -> Iterator[None]:
    """Send the log to standard error within the block. `inert` makes text safe for a terminal."""
    handler = logging.StreamHandler()
    handler.setLevel(level.upper())
    handler.setFormatter(_Formatter(form, inert, error_text=level == "debug"))
    logging.getLogger().addHandler(handler)
    logging.getLogger("spanreplay").setLevel(level.upper())
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        logging.getLogger("spanreplay").setLevel(logging.NOTSET)


class _Formatter(logging.Formatter):
    def __init__(self, form: Literal["text", "json"], inert: Callable[[str], str], *, error_text: bool) -> None:
        super().__init__()
        self._form, self._inert, self._error_text = form, inert, error_text

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        message = record.getMessage().strip()
        fields = {name: value for name, value in vars(record).items() if name not in _NOT_FIELDS}
        fields |= self._error_fields(record)
        if self._form == "json":
            head = {"time": time, "level": record.levelname.lower(), "logger": record.name, "message": message}
            line = json.dumps(head | fields, default=str)
        else:
            pairs = (f"{name}={json.dumps(value, default=str)}" for name, value in fields.items())
            line = self._inert(" ".join([time, record.levelname, message, *pairs])).replace("\n", "\\n")
        return SECRET.sub(r"srt_\g<id>_***", line)

    def _error_fields(self, record: logging.LogRecord) -> dict[str, object]:
        """Describe an unexpected error. Its text may quote a trace or a password, so by default that is left out."""
        if not record.exc_info or (error := record.exc_info[1]) is None:
            return {}
        stack = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in traceback.extract_tb(error.__traceback__)]
        return {
            "error": f"{type(error).__name__}: {error}" if self._error_text else type(error).__name__,
            "stack": stack,
        }

"""The JSON formats that `import` reads. Each is recognised by an object's keys, and turned into OTLP."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from spanreplay.otlp.signals import Batch
from spanreplay.receiver.files.formats import cloudwatch, console, jaeger, langfuse, langsmith, mlflow, otlp, phoenix
from spanreplay.receiver.files.formats.plain import RawObject


class JsonFormat(NamedTuple):
    matches: Callable[[RawObject], bool]
    decode: Callable[[RawObject], Iterable[Batch]]
    is_a_log: bool = False  # so the program's other output stands between its records, and is no fault


# The first that matches reads the object.
FORMATS: Sequence[JsonFormat] = (
    JsonFormat(phoenix.matches, phoenix.decode),
    JsonFormat(otlp.matches, otlp.decode),
    JsonFormat(jaeger.matches, jaeger.decode),
    JsonFormat(mlflow.matches, mlflow.decode),
    JsonFormat(langfuse.matches, langfuse.decode),
    JsonFormat(langsmith.matches, langsmith.decode),
    JsonFormat(console.matches, console.decode, is_a_log=True),
    JsonFormat(cloudwatch.matches, cloudwatch.decode, is_a_log=True),
)

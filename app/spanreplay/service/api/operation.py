"""The types that declare the API's operations."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_type_hints

from spanreplay.otlp.signals import Signal
from spanreplay.store.tokens import Scope


@dataclass(frozen=True)
class Operation:
    """`handler` runs in a thread. Its docstring describes the operation, and its annotations give the schemas.

    It takes the store, the path's parameters by name, and `query` and `body` if it has arguments of those names.
    """

    method: Literal["GET", "PUT", "POST", "DELETE"]
    path: str
    scope: Scope
    handler: Callable[..., object]

    @cached_property
    def types(self) -> dict[str, Any]:
        return get_type_hints(self.handler)


@dataclass(frozen=True)
class Upload:
    """A POST of OTLP, which is read within the receiver's limits."""

    path: str
    signal: Signal
    scopes: tuple[Scope, ...] = ("write", "ingest")

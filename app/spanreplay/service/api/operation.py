"""The types that declare the API's operations."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any, Literal, get_type_hints

from starlette.responses import Response

from spanreplay.otlp.signals import Signal
from spanreplay.store.tokens import Scope

MAX_BODY_BYTES = 2**16  # of anything but OTLP


@dataclass(frozen=True)
class Operation:
    """One operation of the API. `handler` runs in a thread; its docstring and annotations describe it.

    It takes the store, the path's parameters by name, and `query`, `body` and `caller` (who asks, in words) if it has
    arguments of those names. `reply_module` has its return type, if that is too heavy to import at the start.
    """

    method: Literal["GET", "PUT", "POST", "DELETE"]
    path: str
    scope: Scope
    handler: Callable[..., object]
    max_body_bytes: int = MAX_BODY_BYTES
    reply_module: str | None = None

    @cached_property
    def types(self) -> dict[str, Any]:
        """The types of the handler's arguments."""
        late = {self.handler.__annotations__["return"]: object} if self.reply_module else None
        return {name: kind for name, kind in get_type_hints(self.handler, localns=late).items() if name != "return"}

    @property
    def reply_type(self) -> Any:
        names = vars(import_module(self.reply_module)) if self.reply_module else None
        return get_type_hints(self.handler, localns=names)["return"]


class PiecesResponse(Response):
    """A reply whose body is given in pieces, so that a large one need not be joined in memory."""

    def __init__(self, pieces: Sequence[bytes], headers: Mapping[str, str], media_type: str) -> None:
        super().__init__(headers=headers, media_type=media_type)
        self.pieces = pieces


@dataclass(frozen=True)
class Upload:
    """A POST of OTLP, which is read within the receiver's limits."""

    path: str
    signal: Signal
    scopes: tuple[Scope, ...] = ("write", "ingest")

"""The results of reading a file: batches, and the flaws found between them."""

from __future__ import annotations

from typing import Literal, TypeAlias

from msgspec import Struct

from spanreplay.otlp.signals import Batch


class Piece(Struct, frozen=True):
    place: str  # such as "line 12"
    batch: Batch
    from_a_log: bool = False  # so other output may stand beside it


class Flaw(Struct, frozen=True):
    """`damaged` was meant to be trace data, `foreign` is something else, and a `note` lost nothing."""

    place: str
    cause: str
    kind: Literal["damaged", "foreign", "note"] = "damaged"


Finding: TypeAlias = Piece | Flaw
METRICS = "it holds metrics; export traces instead"

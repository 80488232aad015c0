"""Trying masking rules on a file or a stored trace, without changing or storing anything."""

from __future__ import annotations

import secrets
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from spanreplay.errors import UsageError
from spanreplay.otlp.signals import LOGS, TRACES, Batch
from spanreplay.receiver.files.findings import Piece
from spanreplay.receiver.files.importer import read_stream
from spanreplay.redaction.records import Masker
from spanreplay.redaction.rules import MaskedValue, MaskRule, MaskTrial
from spanreplay.store import Store

_PLACES_KEPT = 3


def try_rules(rules: Sequence[MaskRule], batches: Iterable[Batch]) -> MaskTrial:
    masker = Masker(secrets.token_bytes(32), rules)  # the stand-ins are not shown, so any key will do
    places: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    records = rejected = 0
    reasons: dict[str, None] = {}
    for batch in batches:
        records += batch.signal.count(batch.request)
        masker.mask_batch(batch, lambda value, found_by, place: places[value, found_by].update([place]))
        rejected += batch.rejected
        reasons |= dict.fromkeys(batch.reasons)
    values = [
        MaskedValue(value=value, found_by=found_by, count=counts.total(), places=tuple(counts)[:_PLACES_KEPT])
        for (value, found_by), counts in places.items()
    ]
    values.sort(key=lambda each: -each.count)
    return MaskTrial(records=records, values=tuple(values), rejected=rejected, reasons=tuple(reasons))


def batches_of(source: str, store: Store) -> Iterator[Batch]:
    """Read a file if there is one of that name, and otherwise a stored trace."""
    if Path(source).exists() or not source.replace("-", "").isalnum():
        yield from _batches_in(Path(source))
    else:
        trace = store.load(source)
        yield from (Batch(TRACES, trace.span_data), Batch(LOGS, trace.log_data))


def _batches_in(path: Path) -> Iterator[Batch]:
    """Read a whole file. One that can only partly be read is refused, since a partial trial would mislead."""
    try:
        with path.open("rb") as stream:
            for finding in read_stream(stream):
                if isinstance(finding, Piece):
                    yield finding.batch
                elif finding.kind != "note":
                    raise UsageError(": ".join(filter(None, (str(path), finding.place, finding.cause))))
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None

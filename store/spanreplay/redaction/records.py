"""Masking spans and log records in place, by the rules of the service that sent them."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from spanreplay.otlp.lineage import MASKED_KEY
from spanreplay.otlp.signals import Batch
from spanreplay.redaction.detector import DETECTORS
from spanreplay.redaction.rules import MaskRule
from spanreplay.redaction.stand_ins import NUMBER, stand_in
from spanreplay.redaction.texts import STRUCTURAL_KEY, MaskingError, TextMasker

SECONDS_PER_RECORD = 2.0
SECONDS_PER_MEGABYTE = 2.0  # on top
_MOST_TIME_OUTS = 2  # in one batch. The rest of it is then rejected untried, or one sender could hold the receiver

# Is told each value, what found it, and the attribute or field that holds it.
PlaceObserver: TypeAlias = Callable[[str, str, str], None]

_TEXT_FIELDS = ("name", "event_name", "message", "trace_state")


class Masker:
    """A store's rules with its key. It is safe to share between threads."""

    def __init__(self, key: bytes, rules: Sequence[MaskRule]) -> None:
        self._key = key
        self._for_queries = TextMasker(key, [*rules, MaskRule(name="every detector", detect=DETECTORS)])
        self._for_every_service = TextMasker(key, rules)
        self._by_service = {
            service: TextMasker(key, [rule for rule in rules if rule.service in (None, service)])
            for service in {None, *(rule.service for rule in rules)}
        }

    def spellings(self, text: str) -> list[str]:
        """How a text may be stored: as it is, with its values masked, and last as one masked value."""
        masked = self._for_queries.mask(text, time.monotonic() + SECONDS_PER_RECORD)
        return list(dict.fromkeys((text, self.mask_text(text), masked, stand_in(self._key, text))))

    def mask_text(self, text: str) -> str:
        """Mask a text that belongs to no service, by every rule."""
        return self._for_every_service.mask(text, time.monotonic() + SECONDS_PER_RECORD)

    def mask_batch(self, batch: Batch, observe: PlaceObserver | None = None) -> bool:
        """Return whether anything was replaced. A record that cannot be masked is taken out and noted as rejected."""
        attempt = _Attempt(observe)
        for group in getattr(batch.request, batch.signal.groups):
            service = next((pair.value.string_value for pair in group.resource.attributes if _is_service(pair)), None)
            masker = self._by_service.get(service) or self._by_service[None]
            resource_fault = attempt.mask(masker, group.resource)
            for scoped in getattr(group, batch.signal.scopes):
                shared_fault = resource_fault or attempt.mask(masker, scoped.scope)
                records = getattr(scoped, batch.signal.records)
                faults = [shared_fault or attempt.mask(masker, record) for record in records]
                for index in reversed(range(len(records))):
                    if fault := faults[index]:
                        batch.reject(fault)
                        del records[index]
        return attempt.changed


def _is_service(pair: KeyValue) -> bool:
    return pair.key == "service.name"


class _Attempt:
    """The masking of one batch."""

    def __init__(self, observe: PlaceObserver | None) -> None:
        self._observe = observe
        self._failures: list[str] = []
        self._known: dict[TextMasker, dict[str, str]] = {}  # holds raw values, so it must not outlive the batch
        self.changed = False

    def mask(self, masker: TextMasker, message: Any) -> str | None:
        """Mask a record, a resource or a scope. Return why that failed, if it did."""
        if len(self._failures) >= _MOST_TIME_OUTS:
            return self._failures[-1]
        try:
            data = message.SerializeToString()
            if masker.may_change(data):
                deadline = time.monotonic() + SECONDS_PER_RECORD + SECONDS_PER_MEGABYTE * len(data) / 1e6
                known = self._known.setdefault(masker, {})
                self.changed |= _RecordMasking(masker, deadline, self._observe, known).run(message)
        except MaskingError as error:
            self._failures.append(str(error))
            return str(error)
        except Exception as error:  # whatever went wrong, the record must not be stored as it is
            return f"masking failed with {type(error).__name__}"
        return None


class _RecordMasking:
    def __init__(
        self, masker: TextMasker, deadline: float, observe: PlaceObserver | None, known: dict[str, str]
    ) -> None:
        self._masker, self._deadline, self._observe, self._known = masker, deadline, observe, known
        self._changed = False

    def run(self, message: Any) -> bool:
        self._fields(message)
        if self._changed and all(pair.key != MASKED_KEY for pair in message.attributes):
            message.attributes.add(key=MASKED_KEY).value.bool_value = True
        return self._changed

    def _fields(self, message: Any) -> None:
        for field, content in message.ListFields():
            if field.name in _TEXT_FIELDS:
                setattr(message, field.name, self._text(content, field.name))
            elif field.name == "attributes":
                self._pairs(content, whole=False)
            elif field.name == "body":
                self._value(content, "body", whole=False)
            elif field.name == "status":
                self._fields(content)
            elif field.name in ("events", "links"):
                for inner in content:
                    self._fields(inner)

    def _pairs(self, pairs: Sequence[KeyValue], *, whole: bool) -> None:
        for pair in pairs:
            if not _is_structural(pair):
                self._value(pair.value, pair.key, whole=whole or pair.key in self._masker.attributes)
            if "@" in pair.key:  # a map by address. Other keys are names, which a rule for values must not touch
                pair.key = self._text(pair.key, "a key")

    def _value(self, value: AnyValue, place: str, *, whole: bool) -> None:
        match value.WhichOneof("value"):
            case "string_value":
                text = value.string_value
                if (masked := self._text(text, place, whole=whole)) != text:
                    value.string_value = masked
            case "bytes_value":
                text = value.bytes_value.decode("latin-1")  # any bytes, one to a character
                value.bytes_value = self._text(text, place, whole=whole).encode("latin-1")
            case "int_value" | "double_value" as field if whole or field == "int_value":
                digits = str(getattr(value, field))
                if (masked := self._text(digits, place, whole=whole)) != digits:
                    _set_number(value, masked)
            case "array_value":
                for item in value.array_value.values:
                    self._value(item, place, whole=whole)
            case "kvlist_value":
                self._pairs(value.kvlist_value.values, whole=whole)

    def _text(self, text: str, place: str, *, whole: bool = False) -> str:
        observe = self._observe
        told = None if observe is None else lambda value, found_by: observe(value, found_by, place)
        if told or whole:
            masked = self._masker.mask(text, self._deadline, told, whole=whole)
        else:
            masked = self._masker.mask_repeated(text, self._deadline, self._known)
        self._changed |= masked != text
        return masked


def _is_structural(pair: KeyValue) -> bool:
    """Whether the attribute is an id, a time or a count. Longer text under such a key is content after all."""
    text = pair.value.string_value
    is_scalar = pair.value.WhichOneof("value") in ("int_value", "double_value") or 0 < len(text) <= 128
    return is_scalar and bool(STRUCTURAL_KEY.search(pair.key)) and not any(each in text for each in '@ "')


def _set_number(value: AnyValue, masked: str) -> None:
    if NUMBER.fullmatch(masked):
        value.int_value = int(masked)
    else:
        value.string_value = masked

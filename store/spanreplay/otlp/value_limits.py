"""Limiting the number of values in a request before it is parsed.

Two bytes on the wire can stand for an object of two hundred, so a limit on bytes alone does not bound the memory.
"""

from __future__ import annotations

import re
from functools import cache
from itertools import islice

from google.protobuf.descriptor import Descriptor

from spanreplay.otlp import wire
from spanreplay.otlp.signals import MAX_DEPTH, OtlpError

_FIELDS_A_VALUE = 4  # an attribute is four fields in protobuf, and as many commas and opening brackets in JSON
# Every list of OTLP is one of these fields. The second byte begins the same tag where that is written at length.
_LIST_TAGS = bytes(number * 8 + wire.DELIMITED | more for number in (1, 2, 3, 4, 6, 9, 11, 13) for more in (0, 0x80))
_SCAN_BYTES = 2**16
_PLAIN = (False, None)
_UP_TO_A_MEMBER = re.compile(r'(?:[^",\[{]++|"(?:[^"\\]++|\\.?)*+"?)*+.?', re.DOTALL)


class TooManyValuesError(Exception):
    """The request has too many values. It is no `OtlpError`, since leaving out one span would not help."""

    def __init__(self, most: int) -> None:
        super().__init__(f"the request holds more than {most:,} values (spans, attributes, events and list items)")


def check_json(text: str, most: int) -> None:
    members = _FIELDS_A_VALUE * most
    if sum(map(text.count, ",[{")) > members and next(islice(_UP_TO_A_MEMBER.finditer(text), members + 1, None), None):
        raise TooManyValuesError(most)


def check_protobuf(schema: Descriptor, data: bytes, most: int) -> None:
    """Raise if a request has too many values. A quick scan of the bytes spares most requests the slow count."""
    tags = scanned = 0
    while tags + (len(data) - scanned + 1) // 2 > most:  # a value takes two bytes or more
        if tags > most:
            count_protobuf(schema, data, most)
            return
        piece = data[scanned : scanned + _SCAN_BYTES]
        tags += len(piece) - len(piece.translate(None, _LIST_TAGS))
        scanned += len(piece)


def count_protobuf(schema: Descriptor, data: bytes, most: int) -> None:
    _ValueCounter(most).walk(schema, memoryview(data), 0)


class _ValueCounter:
    def __init__(self, most: int) -> None:
        self._most, self._most_fields = most, 2 * _FIELDS_A_VALUE * most
        self._values = self._fields = 0

    def walk(self, schema: Descriptor, data: memoryview, depth: int) -> None:
        nested = _nested(schema)
        for field in wire.fields(data):
            is_list, child = nested.get(field.number, _PLAIN) if field.wire_type == wire.DELIMITED else _PLAIN
            self._fields += 1
            self._values += is_list
            if child and field.payload and depth < MAX_DEPTH:
                try:
                    self.walk(child, field.payload, depth + 1)
                except OtlpError:
                    self._values += len(field.payload) // 2  # the most that a more lenient parser could find
            if self._values > self._most or self._fields > self._most_fields:
                raise TooManyValuesError(self._most)


@cache
def _nested(schema: Descriptor) -> dict[int, tuple[bool, Descriptor | None]]:
    """Map each field's number to whether it is a list, and to its type if that is a message."""
    return {field.number: (field.default_value == [], field.message_type) for field in schema.fields}

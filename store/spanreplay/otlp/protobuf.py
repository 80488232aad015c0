"""Decoding OTLP protobuf, rejecting a bad span without losing the rest of its request."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError, Message

from spanreplay.otlp import value_limits, wire
from spanreplay.otlp.signals import (
    LOGS,
    MAX_DEPTH,
    NOT_UNICODE,
    STRING_INDEX,
    TOO_DEEP,
    TRACES,
    Batch,
    OtlpError,
    Signal,
)

_RECORDS = ("Span", "LogRecord")


def decode_protobuf(signal: Signal, data: bytes, most_values: int | None = None) -> Batch:
    batch = Batch(signal, signal.request())
    try:
        if most_values:
            value_limits.check_protobuf(batch.request.DESCRIPTOR, data, most_values)
        has_indexes = _has_string_indexes(signal, data)  # first, so that its copy is gone when the request is parsed
        batch.request.ParseFromString(data)
    except OtlpError as error:
        raise _not_protobuf(batch, data, error) from None
    except DecodeError:
        has_indexes = _has_string_indexes(signal, _salvage(batch, data, most_values))
    if has_indexes:
        _clear_string_indexes(batch.request)
        batch.warn(STRING_INDEX)
    return batch


def raw_records(data: bytes) -> Iterator[memoryview]:
    """Yield the undecoded spans, log records or metrics of a request. All three nest in the same way."""
    for group in wire.children(data, 1):
        for scope in wire.children(group, 2):
            yield from wire.children(scope, 2)


def signal_of(data: bytes) -> Signal | None:
    """Whether a request holds spans or log records. None if it holds neither."""
    for record in raw_records(data):
        sizes = {}
        with suppress(OtlpError):  # the start of a damaged record may still tell
            for field in wire.fields(record):
                sizes[field.number, field.wire_type] = len(field.payload)
        ids = sizes.get((1, wire.DELIMITED)), sizes.get((2, wire.DELIMITED))
        if ids == (16, 8) or (7, wire.FIXED64) in sizes:  # a span's start time
            return TRACES
        if sizes and ids == (None, None):  # where a metric has its name, a log record has numbers
            return LOGS
    return None


def _salvage(batch: Batch, data: bytes, most_values: int | None) -> bytes:
    """Rewrite a message without its bad strings and over-deep values, which make the parser refuse all of it."""
    try:
        if most_values:  # mending takes time for every field, also those that take no memory
            value_limits.count_protobuf(batch.request.DESCRIPTOR, data, most_values)
        mended = _mend(batch, batch.request.DESCRIPTOR, memoryview(data), 0)
        batch.request.ParseFromString(mended)
    except (OtlpError, DecodeError) as error:
        raise _not_protobuf(batch, data, error) from None
    return mended


def _not_protobuf(batch: Batch, data: bytes, cause: Exception) -> OtlpError:
    hint = "; it looks like JSON, which is sent as application/json" if data.lstrip()[:1] == b"{" else ""
    return OtlpError(f"not a protobuf {batch.request.DESCRIPTOR.name}: {cause}{hint}")


def _mend(batch: Batch, schema: Descriptor, data: memoryview, depth: int) -> bytes:
    if depth > MAX_DEPTH:
        raise OtlpError(TOO_DEEP)
    mended = bytearray()
    for field in wire.fields(data):
        known = schema.fields_by_number.get(field.number) if field.wire_type == wire.DELIMITED else None
        if known and known.message_type:
            try:
                mended += wire.delimited(field.number, _mend(batch, known.message_type, field.payload, depth + 1))
            except OtlpError as error:
                if known.message_type.name not in _RECORDS:
                    raise
                batch.reject(str(error))
        elif known and known.type == FieldDescriptor.TYPE_STRING:
            text = str(field.payload, "utf-8", "backslashreplace").encode()
            if len(text) != len(field.payload):
                batch.warn(NOT_UNICODE)
            mended += wire.delimited(field.number, text)
        else:
            mended += field.whole
    return bytes(mended)


def _has_string_indexes(signal: Signal, data: bytes) -> bool:
    return _clear_string_indexes(_folded(signal).FromString(data))


def _clear_string_indexes(message: Message) -> bool:
    found = False
    for field, value in message.ListFields():
        if field.name.endswith("_strindex"):
            message.ClearField(field.name)
            found = True
        elif field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                found |= _clear_string_indexes(child)
    return found


@cache
def _folded(signal: Signal) -> type[Message]:
    """The request's schema with no field repeated.

    Parsing with it merges all spans into one and all attributes into one, in C, so that asking whether any attribute
    has some field takes a few steps of Python instead of several for each attribute.
    """
    file = descriptor_pb2.FileDescriptorProto(name="folded.proto")
    waiting: list[Descriptor] = [signal.request.DESCRIPTOR]
    for schema in waiting:
        message = file.message_type.add(name=schema.name)
        for field in schema.fields:
            copy = message.field.add(name=field.name, number=field.number, label="LABEL_OPTIONAL")
            if field.message_type:
                copy.type, copy.type_name = copy.TYPE_MESSAGE, field.message_type.name
                if field.message_type not in waiting:
                    waiting.append(field.message_type)
            elif field.type in (field.TYPE_STRING, field.TYPE_BYTES):
                copy.type = copy.TYPE_BYTES
            else:
                copy.type = copy.TYPE_INT32 if field.type == field.TYPE_ENUM else copy.Type.ValueType(field.type)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(waiting[0].name))

import json
import math
from base64 import b64encode
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanreplay.otlp.json_codec import decode_json, encode_json, from_document, to_document
from spanreplay.otlp.signals import LOGS, NOT_UNICODE, STRING_INDEX, TRACES, OtlpError
from spanreplay.otlp.values import decode_attributes, encode_attributes
from tests.receiver.samples import (
    START,
    TRACE,
    json_request,
    json_span,
    log_record,
    logs_in,
    logs_request,
    span,
    spans_in,
    spans_request,
)

scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text() | st.binary()
values = st.recursive(
    scalars | st.floats(allow_nan=False) | st.just(math.nan),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)
attributes = st.dictionaries(st.text(), values, max_size=4)


def decode(*spans):
    return decode_json(TRACES, json.dumps(json_request(*spans)).encode())


def one_span(**fields):
    batch = decode(json_span(1, **fields))
    assert not batch.rejected, batch.reasons
    return spans_in(batch.request)[0]


def one_value(value):
    return decode_attributes(one_span(attributes=[{"key": "k", "value": value}]).attributes)["k"]


@given(attributes, values, st.integers(0, 2**64 - 1), st.binary(max_size=20))
def test_a_request_survives_json_byte_for_byte(pairs, body, time, odd_id):
    link = {"trace_id": odd_id, "span_id": odd_id, "attributes": encode_attributes(pairs), "flags": 768}
    event = {"name": "e", "time_unix_nano": time, "dropped_attributes_count": 3}
    spans = spans_request(span(1, attributes=pairs, end_time_unix_nano=time, links=[link], events=[event], status={}))
    logs = logs_request(log_record(body, severity_number=9, event_name="chat", span_id=odd_id))
    text = encode_json(spans, logs)
    assert decode_json(TRACES, text).request.SerializeToString() == spans.SerializeToString()
    assert decode_json(LOGS, text).request.SerializeToString() == logs.SerializeToString()


def test_encoding_follows_the_specification():
    pairs = {"bytes": b"\xff\x00", "int": 7, "nan": math.nan, "low": -math.inf}
    assert to_document(span(1, attributes=pairs, kind=3, parent_span_id=b"\xab" * 8, status={"code": 2}, flags=1)) == {
        "traceId": TRACE,
        "spanId": "0000000000000001",
        "parentSpanId": "abababababababab",
        "name": "span 1",
        "kind": 3,
        "flags": 1,
        "startTimeUnixNano": "1700000000123456790",
        "endTimeUnixNano": "1700000000123457789",
        "attributes": [
            {"key": "bytes", "value": {"bytesValue": "/wA="}},
            {"key": "int", "value": {"intValue": "7"}},
            {"key": "nan", "value": {"doubleValue": "NaN"}},
            {"key": "low", "value": {"doubleValue": "-Infinity"}},
        ],
        "status": {"code": 2},
    }


@pytest.mark.parametrize("written", [TRACE, TRACE.upper(), b64encode(bytes.fromhex(TRACE)).decode()])
def test_ids_are_hex_in_either_case_or_base64(written):
    decoded = one_span(traceId=written, parentSpanId="EEE19B7EC3C1B173", links=[{"traceId": written}])
    assert decoded.trace_id.hex() == decoded.links[0].trace_id.hex() == TRACE
    assert decoded.parent_span_id.hex() == "eee19b7ec3c1b173"


def test_other_bytes_are_base64_even_when_they_look_like_hex():
    assert one_value({"bytesValue": "abcd"}) == b"i\xb7\x1d"
    assert one_value({"bytesValue": "-_8"}) == b"\xfb\xff"


@pytest.mark.parametrize(("kind", "code"), [(2, 2), ("SPAN_KIND_SERVER", "STATUS_CODE_ERROR"), ("server", "Error")])
def test_enums_are_numbers_or_names(kind, code):
    decoded = one_span(kind=kind, status={"code": code})
    assert (decoded.kind, decoded.status.code) == (2, 2)


@pytest.mark.parametrize("written", [f'"{START}"', f"{START}", f"{START}.0", "1.700000000123456789e18"])
def test_nanoseconds_never_pass_through_a_float(written):
    text = json.dumps(json_request(json_span(1, startTimeUnixNano="TIME"))).replace('"TIME"', written)
    assert spans_in(decode_json(TRACES, text.encode()).request)[0].start_time_unix_nano == START


def test_doubles_that_are_not_finite_may_be_quoted_or_bare():
    assert math.isnan(one_value({"doubleValue": "NaN"}))
    assert math.isnan(one_value({"doubleValue": math.nan}))
    assert one_value({"doubleValue": "-Infinity"}) == -math.inf
    assert one_value({"doubleValue": math.inf}) == math.inf


def test_unknown_fields_and_nulls_are_ignored():
    assert one_span(future={"a": [1]}, status=None, links=None, kind="SPAN_KIND_FUTURE") == one_span()


def test_a_body_in_another_format_is_an_empty_success_with_a_warning():
    batch = decode_json(TRACES, b'{"batches": [{}]}')
    assert not batch.request.resource_spans
    assert batch.warnings == ["the body has no resourceSpans, so nothing was stored"]


def test_absent_empty_and_repeated_values_are_kept():
    pairs = [{"key": "a"}, {"key": "a", "value": {}}, {"key": "b", "value": {"arrayValue": {}}}]
    assert to_document(one_span(attributes=pairs))["attributes"] == pairs


def test_a_lone_surrogate_is_spelt_out_and_nul_is_kept():
    batch = decode(json_span(1, name="a\ud83e"), json_span(2, name="a\0b"))
    assert [each.name for each in spans_in(batch.request)] == ["a\\ud83e", "a\0b"]
    assert (batch.rejected, batch.warnings) == (0, [NOT_UNICODE])


def test_string_indexes_count_as_absent():
    batch = decode(json_span(1, attributes=[{"key": "k", "keyStrindex": 2, "value": {"stringValueStrindex": 1}}]))
    assert to_document(spans_in(batch.request)[0])["attributes"] == [{"key": "k", "value": {}}]
    assert batch.warnings == [STRING_INDEX]


def nested(depth):
    return {"kvlistValue": {"values": [{"key": "k", "value": nested(depth - 1)}]}} if depth else {"intValue": 1}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"traceId": "not an id"}, 'traceId: expected an id in hex, not "not an id"'),
        ({"spanId": 7}, "spanId: expected a string"),
        ({"startTimeUnixNano": "yesterday"}, "startTimeUnixNano: expected a number"),
        ({"startTimeUnixNano": -1}, "startTimeUnixNano: "),
        ({"endTimeUnixNano": "1e999999999"}, "at most 64 bits"),
        ({"attributes": {"a": 1}}, "attributes: expected an array"),
        ({"attributes": [{"key": "k", "value": {"intValue": 2**63}}]}, "intValue: "),
        ({"attributes": [{"key": "k", "value": nested(32)}]}, "nested too deeply"),
    ],
)
def test_a_bad_span_is_rejected_alone(fields, cause):
    batch = decode(json_span(1), json_span(2, **fields), json_span(3))
    assert [each.name for each in spans_in(batch.request)] == ["span 1", "span 3"]
    assert batch.rejection.startswith('rejected 1 span: "span 2": ')
    assert cause in batch.rejection


def test_the_deepest_value_accepted_can_be_parsed_again():
    request = decode(json_span(1, events=[{"attributes": [{"key": "k", "value": nested(31)}]}])).request
    assert len(spans_in(type(request).FromString(request.SerializeToString()))) == 1


def test_a_log_record_with_an_unreadable_id_has_no_trace():
    batch = from_document(LOGS, {"resourceLogs": [{"scopeLogs": [{"logRecords": [{"traceId": "?", "flags": 1}]}]}]})
    assert [(each.trace_id, each.flags) for each in logs_in(batch.request)] == [(b"", 1)]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"resourceSpans": [', "not valid JSON"),
        (b"[]", "expected an object, not an array"),
        (b'{"resourceSpans": 3}', "resourceSpans: expected an array"),
        (b"[" * 100_000, "nested too deeply"),
        (spans_request(span(1)).SerializeToString(), "looks like protobuf"),
    ],
    ids=range(5),
)
def test_a_bad_body_names_its_cause(body, cause):
    with pytest.raises(OtlpError, match=cause):
        decode_json(TRACES, body)


KEYS = "traceId name kind flags status code attributes key value values events kvlistValue arrayValue intValue "
KEYS += "doubleValue boolValue bytesValue stringValue startTimeUnixNano"
documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.sampled_from(["sNaN", "²", "=", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3),
    max_leaves=10,
)


@settings(max_examples=150)
@given(documents)
def test_any_json_in_place_of_a_span_is_kept_or_rejected(document):
    batch = decode(json_span(1), document, json_span(2, attributes=[{"key": "k", "value": document}]))
    assert len(spans_in(batch.request)) + batch.rejected == 3
    assert spans_in(batch.request)[0].name == "span 1"


@given(st.binary() | st.text().map(str.encode))
def test_any_bytes_give_a_request_or_a_named_error(body):
    with suppress(OtlpError):
        assert decode_json(TRACES, body).signal is TRACES

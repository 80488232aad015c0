"""Answers that our service does not give, from a proxy or another back end."""

import gzip
import ssl
import time
from email.utils import formatdate

import pytest
from opentelemetry.sdk.trace.export import SpanExportResult

from spanreplay.exporter import remote
from spanreplay.otlp.signals import TRACES
from tests.exporter.agents import answer_of, ended
from tests.receiver.samples import spans_in
from tests.support.service import certificate, wait_until
from tests.support.stand_in import HANG, HANG_UP, Answer

OK = Answer(body=b"")


def names_in(seen):
    return [span.name for span in spans_in(TRACES.request.FromString(seen.raw))]


@pytest.mark.parametrize(
    "answer",
    [
        *(Answer(status, b"") for status in (404, 408, 415, 429, 500, 502, 503, 504)),
        Answer(307, b"", {"Location": "/elsewhere"}),
        Answer(200, b"<html>Sign in</html>", {"Content-Type": "text/html"}),
        Answer(200, b"\xff\xff", {"Content-Type": "application/x-protobuf"}),
        HANG_UP,
    ],
    ids=lambda answer: "hang-up" if answer is HANG_UP else str(answer.status),
)
def test_what_is_no_acknowledgement_is_sent_again(stand_in, exporter_to, monkeypatch, answer):
    monkeypatch.setattr(remote, "pause_after", lambda _: 0)
    stand_in.answers = [answer, OK]
    exporter = exporter_to(stand_in.url)
    exporter.export([ended("a")])
    assert exporter.force_flush()
    assert [(seen.path, names_in(seen)) for seen in stand_in.seen] == [("/v1/traces", ["a"])] * 2


def test_retry_after_holds_even_against_a_flush(stand_in, exporter_to, caplog):
    stand_in.answers = [Answer(429, b"", {"Retry-After": "600"}), OK]
    exporter = exporter_to(stand_in.url)
    exporter.export([ended("a")])
    wait_until(lambda: "429" in caplog.text)
    assert not exporter.force_flush(200)
    exporter.shutdown()
    assert len(stand_in.seen) == 1


def test_retry_after_may_be_a_date_or_nonsense(stand_in):
    for hint, least, most in ((formatdate(time.time() + 600, usegmt=True), 300, 600), ("soon", 0, 0), ("-1", 0, 0)):
        stand_in.answers = [Answer(503, b"", {"Retry-After": hint})]
        assert least <= answer_of(stand_in.url).retry_after <= most


def test_a_large_batch_goes_in_requests_that_a_proxy_takes(stand_in, exporter_to):
    stand_in.answers = [OK]
    exporter = exporter_to(stand_in.url)
    exporter.export([ended(str(n), attributes={"text": "x" * 100_000}) for n in range(30)])
    assert exporter.force_flush()
    assert max(len(seen.raw) for seen in stand_in.seen) < 2**20
    assert [name for seen in stand_in.seen for name in names_in(seen)] == list(map(str, range(30)))


def test_spans_refused_for_good_cost_no_other(stand_in, exporter_to, spool, cli):
    stand_in.answers = [lambda seen: Answer(400, b"no") if any("bad" in n for n in names_in(seen)) else OK]
    exporter = exporter_to(stand_in.url)
    exporter.export([ended(name) for name in ("a", "bad 1", "b", "c", "bad 2")])
    assert not exporter.force_flush()
    taken = [names for names in map(names_in, stand_in.seen) if "bad" not in str(names)]
    assert sorted(name for names in taken for name in names) == ["a", "b", "c"]
    [file] = spool.rglob("*.zst")
    assert (exporter.refused, cli("import", file, "--json").json["spans"]) == (2, 2)


def test_a_span_that_the_receiver_chokes_on_holds_up_no_other(stand_in, exporter_to, monkeypatch):
    monkeypatch.setattr(remote, "pause_after", lambda _: 0.01)
    taken = set()
    stand_in.answers = [
        lambda seen: Answer(500, b"") if "poison" in names_in(seen) else taken.update(names_in(seen)) or OK
    ]
    exporter = exporter_to(stand_in.url)
    exporter.export([ended(name) for name in ("a", "b", "poison", "c")])
    wait_until(lambda: exporter.export([ended("later")]) and taken == {"a", "b", "c", "later"})
    assert (exporter.force_flush(50), exporter.dropped) == (False, 0)


def test_a_receiver_that_hangs_holds_up_neither_export_nor_flush_nor_shutdown(stand_in, exporter_to, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", stand_in.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "400")  # seconds: longer than a test may take
    stand_in.answers = [HANG]
    exporter = exporter_to(stand_in.url)
    exporter.export([ended("first")])
    wait_until(lambda: stand_in.seen)
    assert {exporter.export([ended("more")]) for _ in range(100)} == {SpanExportResult.SUCCESS}
    assert not exporter.force_flush(20)
    exporter.shutdown(20)
    assert len(stand_in.seen) == 1


def test_a_receiver_s_words_carry_no_token_or_escape_into_the_log(stand_in):
    stand_in.answers = [lambda seen: Answer(401, f"\x1b[2J{seen.headers['authorization']}\nis bad".encode())]
    reason = answer_of(stand_in.url, token="hush-hush-hush").reason
    assert reason.startswith("it answered 401: [2JBearer [hidden] is bad.")


@pytest.mark.subprocess
def test_headers_compression_and_a_client_certificate_are_sent(stand_in, exporter_to, monkeypatch, tmp_path):
    (cert, key), (client_cert, client_key) = certificate(tmp_path), certificate(tmp_path, "client")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=client_cert)
    context.load_cert_chain(cert, key)
    context.verify_mode = ssl.CERT_REQUIRED
    plain = stand_in.get_request
    stand_in.get_request = lambda: (context.wrap_socket((pair := plain())[0], server_side=True), pair[1])
    stand_in.answers = [OK]
    monkeypatch.delenv("SPANREPLAY_STORE")
    for name, value in {
        "TRACES_ENDPOINT": f"{stand_in.url.replace('http', 'https')}/as/given",
        "HEADERS": "X-Tenant=blue%20team, authorization=Basic abc=",
        "COMPRESSION": "gzip",
        "CERTIFICATE": cert,
        "CLIENT_CERTIFICATE": client_cert,
        "CLIENT_KEY": client_key,
    }.items():
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", str(value))
    exporter = exporter_to()
    exporter.export([ended("mutual")])
    assert exporter.force_flush()
    [seen] = stand_in.seen
    assert (seen.path, seen.headers["x-tenant"], seen.headers["authorization"]) == (
        "/as/given",
        "blue team",
        "Basic abc=",
    )
    assert b"mutual" in gzip.decompress(seen.raw)

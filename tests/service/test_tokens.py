import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import grpc
import pytest
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcSpanExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpSpanExporter

from spanreplay.receiver import access
from spanreplay.receiver.access import Access
from spanreplay.receiver.statuses import UnauthenticatedError
from spanreplay.service import Network, Service
from spanreplay.store import StoreUnavailableError, UnknownTraceError, open_store
from spanreplay.store.sql.store import SqlStore
from spanreplay.store.tables import tokens
from tests.receiver.samples import TRACE, log_record, logs_request, span, spans_request
from tests.receiver.test_protocol import run_traced
from tests.receiver.transports import TRANSPORTS, http, send
from tests.support.service import new_token, wait_until
from tests.support.stores import ROOT, alter, rows

REQUEST = spans_request(span(1))
LET_IN = [grpc.StatusCode.OK, 200, 200]
UNKNOWN = [grpc.StatusCode.UNAUTHENTICATED, 401, 401]
FORBIDDEN = [grpc.StatusCode.PERMISSION_DENIED, 403, 403]


def codes(service, token, request=REQUEST):
    return [send(service, door, request, token).code for door in TRANSPORTS]


@pytest.fixture
def store():
    with open_store() as opened:
        yield opened


def test_a_token_is_shown_once_listed_without_its_secret_and_revoked(cli, store_location):
    made = cli("token", "create", "ci suites", "--scope", "write, READ", "--expires", "90d")
    secret = made.out.strip()
    other = cli("token", "create", "agent", "--scope", "ingest", "--json").json
    assert (made.status, secret in made.err, other["token"] != secret) == (0, False, True)
    first, second = cli("token", "list", "--json").json
    assert (first["name"], first["scopes"], first["state"]) == ("ci suites", ["read", "write"], "active")
    assert (first["expires_at"] > first["created_at"], second["expires_at"]) == (True, None)

    assert cli("token", "revoke", secret).out == f"Revoked ci suites ({first['id']}).\n"
    once, again = (cli("token", "revoke", reference, "--json").json for reference in ("agent", other["id"]))
    assert (once["state"], once) == ("revoked", again)
    assert cli("token", "create", "agent", "--scope", "ingest").status == 0
    assert cli("token", "revoke", "agent", "--json").json["id"] != other["id"]
    listed = cli("token", "list").out
    assert listed.count("revoked") == 3
    with open_store(store_location) as store:
        assert secret[-48:] not in listed + repr(rows(store, tokens))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["create", "a"], "needs a scope"),
        (["create", "a", "--scope", "read,all"], "'all' is not a scope"),
        (["create", "taken", "--scope", "read"], "named 'taken' already"),
        (["create", "\x1b[2J", "--scope", "read"], "A token's name is"),
        (["create", "a", "--scope", "read", "--expires", "soon"], "not a duration"),
        (["create", "a", "--scope", "read", "--expires", "0d"], "Leave it out"),
        (["revoke", "srt_mistyped"], "No token has that id or name"),
        (["list", "--store", "https://127.0.0.1:1"], "database itself"),
    ],
)
def test_a_wrong_call_names_its_cause(cli, store, arguments, cause):
    new_token(store, "read", name="taken")
    outcome = cli("token", *arguments)
    assert (outcome.status, outcome.out, cause in outcome.err, "mistyped" in outcome.err) == (2, "", True, False)


@pytest.mark.parametrize("arguments", [["list"], ["revoke", "ci"]])
def test_a_mistyped_path_is_not_taken_for_a_store_without_tokens(cli, tmp_path, arguments):
    outcome = cli("token", *arguments, "--store", tmp_path / "typo.db")
    assert (outcome.status, "no store at" in outcome.err, (tmp_path / "typo.db").exists()) == (2, True, False)


def test_every_door_asks_for_the_ingest_scope(store, caplog):
    reader = new_token(store, "read", "write")
    expired = store.create_token("old", ["ingest"], timedelta(0))[1]
    with Service(store) as service:
        for request in (REQUEST, logs_request(log_record("hi"))):
            for token in (None, "guess", reader[:-4] + "0000", expired):
                assert codes(service, token, request) == UNKNOWN
            assert codes(service, reader, request) == FORBIDDEN
        assert send(service, "json", REQUEST).headers["www-authenticate"] == "Bearer"
        assert "needs the scope ingest" in send(service, "grpc", REQUEST, reader).status.message
        assert "'old' is expired" in send(service, "json", REQUEST, expired).status.message
        with pytest.raises(UnknownTraceError):
            store.load(TRACE)
        assert [http(service, "GET", path).code for path in ("/healthz", "/readyz")] == [200, 200]
        for scope in ("ingest", "admin"):  # each works from the moment that it is made
            assert codes(service, new_token(store, scope)) == LET_IN
    assert "needs a token" in caplog.text
    assert reader[-48:-4] not in caplog.text


def test_the_stock_exporters_present_a_token_from_their_variable(store, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", f"Authorization=Bearer%20{new_token(store, 'ingest')}")
    with Service(store) as service:
        for exporter in (
            GrpcSpanExporter(service.grpc_endpoint),
            HttpSpanExporter(f"{service.http_endpoint}/v1/traces"),
        ):
            assert len(store.load(run_traced(exporter)).spans) == 1


def test_the_first_token_closes_a_running_service_and_revoking_it_does_not_open_it(store):
    with Service(store) as service:
        assert codes(service, None) == codes(service, "meant for another back end") == LET_IN
        token = new_token(store, "ingest")
        wait_until(lambda: codes(service, None) == UNKNOWN)
        assert codes(service, token) == LET_IN
        store.revoke_token(token)
        wait_until(lambda: codes(service, token) == UNKNOWN)
        assert codes(service, None) == UNKNOWN
    with Service(store) as restarted, Service(store, Network(no_auth=True)) as opened:
        assert (codes(restarted, None), codes(opened, None)) == (UNKNOWN, LET_IN)


def test_a_known_token_costs_no_query_and_a_stale_one_is_not_trusted(store, monkeypatch):
    def unreachable(database):
        raise StoreUnavailableError("db.internal is down")

    token = new_token(store, "ingest")
    with Service(store) as service:
        monkeypatch.setattr(SqlStore, "tokens_by_hash", unreachable)
        monkeypatch.setattr(access, "FRESH_SECONDS", 3600)
        assert (codes(service, token), codes(service, "guess")) == (LET_IN, UNKNOWN)
        monkeypatch.setattr(access, "FRESH_SECONDS", 0)
        assert codes(service, token) == [grpc.StatusCode.UNAVAILABLE, 503, 503]
        assert "db.internal" not in send(service, "json", REQUEST).status.message


def test_where_tokens_are_required_an_emptied_table_lets_nobody_in(store):
    token = new_token(store, "admin")
    required = Access(store, required=True)
    alter(store, tokens.delete())
    required.reload()
    for secret in (None, token):
        with pytest.raises(UnauthenticatedError):
            required.admit(secret, "read")


def test_listening_beyond_loopback_is_refused_without_an_active_token(cli, store, monkeypatch):
    monkeypatch.setattr("spanreplay.service.service.listen", lambda *_: pytest.fail("a port was opened"))
    for host in ("0.0.0.0", "::"):
        outcome = cli("serve", "--host", host)
        assert (outcome.status, "token create" in outcome.err, "--no-auth" in outcome.err) == (2, True, True)
        store.revoke_token(new_token(store, "ingest"))


BEYOND_LOOPBACK = """
import fcntl, socket, struct
from spanreplay.service import Network, Service
from tests.receiver.transports import http, post
from tests.service.test_tokens import *

fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # brings the namespace's loopback up

def by_loopback(service):
    service.grpc_endpoint = service.grpc_endpoint.replace("0.0.0.0", "127.0.0.1")
    service.http_endpoint = service.http_endpoint.replace("0.0.0.0", "127.0.0.1")
    return service

with Service(None, Network(host="0.0.0.0", no_auth=True)) as service:
    assert codes(by_loopback(service), None) == LET_IN
    assert post(service, {}, headers={"Host": "collector:4318"}).code == 200
    assert post(service, {}, headers={"Host": "rebound.test", "Origin": "http://rebound.test"}).code == 403
    assert http(service, "GET", "/api/v1/traces", headers={"Host": "rebound.test"}).code == 403
    token = new_token(service.store, "ingest")
with Service(None, Network(host="0.0.0.0")) as service:
    assert (codes(by_loopback(service), None), codes(service, token)) == (UNKNOWN, LET_IN)
    service.store.revoke_token(token)
    alter(service.store, tokens.delete())
    service.access.reload()
    assert codes(service, None) == codes(service, token) == UNKNOWN
"""


@pytest.mark.subprocess
def test_beyond_loopback_in_a_network_of_its_own():
    isolated = ["unshare", "--map-root-user", "--net"]
    if not Path("/usr/bin/unshare").exists() or subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("this machine gives no network namespace")
    done = subprocess.run([*isolated, sys.executable, "-c", BEYOND_LOOPBACK], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "whoever can reach 0.0.0.0" in done.stderr
    assert "unencrypted" in done.stderr

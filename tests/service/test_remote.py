"""Commands on a laptop: `--store https://...`, a token and a private CA."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from spanreplay.otlp.json_codec import encode_json
from spanreplay.service import Network, Service
from spanreplay.store import StoreUnavailableError, open_store
from spanreplay.store.remote import connection
from tests.support.corpus import corpus_trace
from tests.support.exports import hex_id, span, span_request
from tests.support.service import certificate, new_token
from tests.support.stores import run_python

RUN = corpus_trace("pydantic-ai/refund")
ID = RUN.trace_id[:8]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("remote")
    cert, key = certificate(folder)
    with Service(folder / "store.db", Network(tls_cert=cert, tls_key=key), jobs=lambda _: ()) as service:
        service.store.write(RUN.span_data)
        service.ca_file = cert
        yield service


@pytest.fixture
def service(running, monkeypatch):
    monkeypatch.setenv("SPANREPLAY_STORE", running.http_endpoint)
    monkeypatch.setenv("SPANREPLAY_CA_FILE", str(running.ca_file))
    monkeypatch.setenv("SPANREPLAY_TOKEN", new_token(running.store, "read", "write") + "\r\n")
    monkeypatch.setattr(connection, "PAUSES", (0, 0))
    return running


@pytest.mark.parametrize(
    "arguments",
    [("list",), ("list", "--search", "REFUND", "--since", "2020-01-01"), ("show", ID), ("check", ID), ("diff", ID, ID)],
    ids=" ".join,
)
def test_a_report_is_the_same_as_on_the_database(service, cli, arguments):
    for form in ((), ("--json",)):
        remote = cli(*arguments, *form)
        assert (remote.status, remote.err, bool(remote.out)) == (0, "", True)
        assert remote.out == cli(*arguments, *form, "--store", service.store.location).out


def test_a_file_goes_in_and_comes_out_the_same(service, cli, tmp_path):
    trace = corpus_trace("openai-loop-otel/refund")
    (tmp_path / "in.json").write_bytes(encode_json(trace.span_data, trace.log_data))
    first, again = (cli("import", tmp_path / "in.json", "--json").json for _ in range(2))
    assert (first["trace_ids"], first["duplicates"]) == ([trace.trace_id], 0)
    assert again["duplicates"] == len(trace.spans) + len(trace.logs)
    assert cli("export", trace.trace_id).out.encode() == (tmp_path / "in.json").read_bytes() + b"\n"


def test_a_rerun_is_written_back_and_kept_as_a_case(service, cli, model, tmp_path):
    rerun = cli("replay", ID, "--fork-at", 3, "--json")
    assert (rerun.status, rerun.json["mode"], bool(model.requests)) == (0, "live", True), rerun.err
    assert rerun.json["trace_id"] in service.store.children(ID)
    assert cli("suite", "add", tmp_path / "suite", rerun.json["trace_id"]).status == 0
    assert service.store.pin_of(rerun.json["trace_id"])


def test_a_token_that_cannot_write_spends_nothing_on_a_live_rerun(service, cli, model, monkeypatch):
    monkeypatch.setenv("SPANREPLAY_TOKEN", new_token(service.store, "read"))
    outcome = cli("replay", ID, "--mode", "live")
    assert (outcome.status, "needs the scope write" in outcome.err, model.requests) == (2, True, [])


def test_pins(service, cli):
    assert cli("pin", ID, "--reason", "évidence", "--until", "30d").status == 0
    assert service.store.pin_of(ID).reason == cli("show", ID, "--json").json["pin"]["reason"] == "évidence"
    assert (cli("unpin", ID).status, service.store.pin_of(ID)) == (0, None)


def test_only_an_admin_deletes_and_sets_policies(service, cli, monkeypatch):
    service.store.write(span_request(span(1), span(2, rerun_of=1)))
    service.store.write(span_request(span(3), service="scratch"))
    policy = ("retention", "set", "team/a b", "--service", "scratch", "--max-size", "1B")
    for arguments in (("delete", hex_id(1)), policy, ("retention", "apply")):
        refused = cli(*arguments)
        assert (refused.status, "needs the scope admin" in refused.err) == (2, True), refused.err

    monkeypatch.setenv("SPANREPLAY_TOKEN", new_token(service.store, "admin"))
    assert cli("delete", hex_id(1)).status == 2
    assert cli("delete", hex_id(1), "--cascade", "--json").json["traces"] == 2
    assert cli(*policy).status == 0
    for arguments in (("list",), ("apply",), ("apply", "--dry-run"), ("history",), ("explain", ID), ("pins",)):
        assert cli("retention", *arguments).status == 0
    assert len(cli("retention", "history", "--json").json) == 1
    assert cli("retention", "remove", "team/a b", "--json").json["max_bytes"] == 1


@pytest.mark.parametrize("arguments", [("token", "list"), ("db", "stats"), ("serve", "--http-port", 0)], ids=str)
def test_a_command_that_needs_the_database_says_so(service, cli, arguments):
    outcome = cli(*arguments)
    assert (outcome.status, "database" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("variable", "value", "status", "cause"),
    [
        ("TOKEN", "", 2, "set SPANREPLAY_TOKEN"),
        ("TOKEN", "hush", 2, "does not know the token"),
        ("TOKEN", "hush\nX: é", 2, "characters that no token has"),
        ("CA_FILE", "", 4, "SPANREPLAY_CA_FILE"),
        ("CA_FILE", "missing.pem", 2, "No such file"),
        ("CA_FILE", __file__, 2, "no certificate"),
        ("STORE", "http://{address}", 4, "begins with https://"),
        ("STORE", "https://me:hush@{address}", 2, "SPANREPLAY_TOKEN"),
        ("STORE", "https://{address}?token=hush", 2, "SPANREPLAY_TOKEN"),
        ("STORE", "https://me:hush", 2, "port"),
        ("STORE", "https://{address}/elsewhere", 4, "does not answer as a spanreplay service"),
    ],
    ids=lambda given: str(given)[-20:],
)
def test_a_wrong_setting_is_named_and_no_secret_is_shown(service, cli, monkeypatch, variable, value, status, cause):
    monkeypatch.setenv(f"SPANREPLAY_{variable}", value.format(address=service.http_endpoint.partition("//")[2]))
    outcome = cli("list")
    assert (outcome.status, cause in outcome.err, "hush" in outcome.err) == (status, True, False), outcome.err


@pytest.mark.subprocess
def test_the_authoritys_file_works_however_it_was_saved(service, cli, monkeypatch, tmp_path):
    pem = service.ca_file.read_text()
    monkeypatch.setenv("SPANREPLAY_CA_FILE", str(tmp_path / "ca"))
    for saved in (pem.replace("\n", "\r\n").encode("utf-16"), f"# Büro\n{pem}".encode(), ssl.PEM_cert_to_DER_cert(pem)):
        (tmp_path / "ca").write_bytes(saved)
        assert cli("check", ID).status == 0
    for wrong, status in ((b"", 2), (certificate(tmp_path, "other")[0].read_bytes(), 4)):
        (tmp_path / "ca").write_bytes(wrong)
        assert cli("check", ID).status == status


def test_a_busy_service_is_tried_again(service, monkeypatch):
    faults, write = [StoreUnavailableError("The store is busy.")] * 5, service.store.write

    def write_in_the_end(request):
        if faults:
            raise faults.pop()
        return write(request)

    monkeypatch.setattr(service.store, "write", write_in_the_end)
    with open_store(f"{service.http_endpoint}/api/v1/") as store:
        with pytest.raises(StoreUnavailableError, match="is busy"):
            store.write(span_request(span(7)))
        assert store.write(span_request(span(7))).stored == 1


@pytest.mark.parametrize("status", [200, 302, 502])
def test_a_page_in_place_of_the_service_is_never_taken_for_success(monkeypatch, status):
    paths = []

    class SignInPage(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(status)
            self.send_header("Location", "/sign-in")
            self.end_headers()
            self.wfile.write(b"<h1>Sign in</h1>")

        do_POST = do_GET  # noqa: N815

    monkeypatch.setattr(connection, "PAUSES", ())
    with HTTPServer(("127.0.0.1", 0), SignInPage) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with open_store(f"http://127.0.0.1:{server.server_port}") as store:
            for call in (lambda: store.write(span_request(span(1))), lambda: store.load("1")):
                with pytest.raises(StoreUnavailableError, match=str(status)):
                    call()
        server.shutdown()
    assert "/sign-in" not in paths


@pytest.mark.subprocess
def test_the_client_loads_no_database_library_and_no_server(service):
    program = (
        f"import sys; from spanreplay.store import open_store; open_store().load({ID!r}); "
        "print([name for name in ('sqlalchemy', 'starlette', 'grpc') if name in sys.modules])"
    )
    assert run_python(program) == (0, "[]\n")

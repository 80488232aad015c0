import gzip
import json
import re
from urllib.parse import quote

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate
from sqlalchemy import update

from spanreplay.catalog.digests import call_key
from spanreplay.checks import Checks
from spanreplay.experiments import Blame
from spanreplay.otlp.json_codec import decode_json, encode_json
from spanreplay.otlp.signals import LOGS, TRACES
from spanreplay.receiver.routes import OtlpRoutes
from spanreplay.service import Service
from spanreplay.service.api.routes import ApiRoutes
from spanreplay.store import open_store, tables
from spanreplay.store.tokens import SCOPES
from tests.receiver.transports import bearing, http
from tests.support.corpus import corpus_trace
from tests.support.exports import hex_id, log_record, log_request, span, span_request
from tests.support.finding import add_run
from tests.support.recordings import asks, call, run, says
from tests.support.service import new_token
from tests.support.stores import alter

RUN = corpus_trace("pydantic-ai/refund")


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with open_store(tmp_path_factory.mktemp("api") / "store.db") as store:
        store.write(RUN.span_data)
        tokens = {scope: new_token(store, scope, name=scope) for scope in SCOPES}
        with Service(store, jobs=lambda _: ()) as running:
            running.tokens = tokens
            yield running


@pytest.fixture(scope="module")
def document(service):
    return json.loads(http(service, "GET", "/api/v1/openapi.json").body)


def ask(service, method, path, body=None, scope="admin", headers=None):
    body = json.dumps(body).encode() if isinstance(body, dict) else body
    headers = {"Content-Type": "application/json"} | bearing(service.tokens.get(scope)) | (headers or {})
    return http(service, method, f"/api/v1{path}", body, headers)


def value(service, *request, **options):
    return json.loads(ask(service, *request, **options).body)


def operations(document):
    return {
        (method.upper(), path.removeprefix("/api/v1")): entry
        for path, methods in document["paths"].items()
        for method, entry in methods.items()
    }


def test_the_document_is_valid_openapi_and_names_exactly_the_routes(service, document):
    validate(document)
    routes = ApiRoutes(service.store, OtlpRoutes(service.intake, service.access, None)).routes()
    served = {
        (method, route.path_format.removeprefix("/api/v1")) for route in routes for method in route.methods - {"HEAD"}
    }
    assert set(operations(document)) == served


def test_every_operation_answers_as_the_document_says(service, document, model):
    service.store.write(span_request(span(71, rerun_of=int(RUN.trace_id, 16))))
    lookup = run(asks(call("lookup", error="Timeout")), says("Sorry."))
    add_run(service.store, 72, lookup, conversation="c-1")
    key = call_key("lookup", lookup.steps[2].arguments)
    checks = Checks(not_called="refund_order")
    Blame(RUN.trace_id, name="why", store=service.store, checks=checks, max_calls=1).run()
    queries = {
        ("GET", "/tools/calls"): f"?key={key}&service=shop&near=2026-01-01T00:00:00Z",
        ("DELETE", "/tools/settings"): "?pattern=get_*",
    }
    calls = [
        ("POST", "/tools/settings", {"pattern": "get_*", "read_only": True}),
        ("POST", "/spans", encode_json(span_request(span(70)))),
        ("POST", "/logs", encode_json(log_request(log_record(70, "said")))),
        ("PUT", "/traces/{id}/pin", {"reason": "evidence", "until": "2999-01-01T00:00:00Z"}),
        ("POST", "/policies", {"name": "old", "keep_seconds": 10**9}),
        ("POST", "/sweeps", {"dry_run": False}),
        ("PUT", "/experiments/{name}", {"kind": "change", "definition": {"runs": 1}, "holder": "me"}),
        ("POST", "/experiments/{name}/entries", {"holder": "me", "entries": [{"trace_id": RUN.trace_id, "key": "a"}]}),
        ("POST", "/masks", {"name": "old", "detect": ["email"]}),
        ("POST", "/maskings", {"dry_run": True}),
        ("POST", "/stand-ins", {"text": "ann@acme.test"}),
        ("POST", "/erasures", {"user": "nobody", "dry_run": True}),
        ("PUT", "/traces/conversation:{conversation_id}/pin", {"reason": "evidence"}),
        *((method, path, None) for method, path in operations(document) if method == "GET"),
        ("DELETE", "/experiments/{name}", None),
        ("DELETE", "/traces/{id}/pin", None),
        ("DELETE", "/tools/settings", None),
        ("DELETE", "/policies/{name}", None),
        ("DELETE", "/masks/{name}", None),
        ("DELETE", "/traces/{id}", None),
        ("DELETE", "/traces/conversation:{conversation_id}/pin", None),
        ("DELETE", "/traces/conversation:{conversation_id}", None),
    ]
    assert {call[:2] for call in calls} == set(operations(document))
    for method, path, body in calls:
        trace_id = hex_id(71) if (method, path) == ("DELETE", "/traces/{id}") else RUN.trace_id[:8]
        name = "why" if path.endswith("/blame") else "old"
        reply = ask(
            service,
            method,
            path.format(id=trace_id, conversation_id="c-1", name=name) + queries.get((method, path), ""),
            body,
        )
        schema = operations(document)[method, path]["responses"]["200"]["content"]["application/json"]["schema"]
        assert (reply.code, reply.headers["content-type"]) == (200, "application/json"), reply.body
        assert json.loads(reply.body), path
        Draft202012Validator(schema | {"components": document["components"]}).validate(json.loads(reply.body))


def test_each_operation_lets_in_just_the_scopes_that_the_document_names(service, document):
    allowed = {}
    for (method, path), entry in operations(document).items():
        where = path.format(id="f" * 32, conversation_id="none", name="none")
        codes = {scope: ask(service, method, where, b"[", scope).code for scope in (None, *SCOPES)}
        allowed[method, path] = {scope for scope, code in codes.items() if code not in (401, 403)}
        named = {scope for choice in entry["security"] for scope in choice["token"]}
        assert allowed[method, path] == (named | {"admin"} if named else {None, *SCOPES}), (method, path)
    assert {key for key, scopes in allowed.items() if None in scopes} == {("GET", "/openapi.json")}
    posted_to_read = {key for key, scopes in allowed.items() if "read" in scopes and key[0] != "GET"}
    assert posted_to_read == {("POST", "/stand-ins")}  # it changes nothing, and its text is kept out of URLs
    assert allowed["DELETE", "/traces/{id}"] == allowed["POST", "/policies"] == allowed["POST", "/sweeps"] == {"admin"}


def test_a_fetched_trace_is_otlp_that_imports_again_in_either_format(service, cli, tmp_path):
    spans, logs = span_request(span(80, attributes={"text": "é" * 10**6})), log_request(log_record(80, "said"))
    service.store.write(spans)
    service.store.write(logs)
    reply = ask(service, "GET", f"/traces/{hex_id(80)}/spans", headers={"Accept-Encoding": "gzip"})
    body = gzip.decompress(reply.body)
    assert [decode_json(signal, body).request for signal in (TRACES, LOGS)] == [spans, logs]
    for trace_id, counts in ((hex_id(80), (1, 1)), (RUN.trace_id, (len(RUN.spans), 0))):
        (tmp_path / "trace").write_bytes(ask(service, "GET", f"/traces/{trace_id}/spans?format=proto").body)
        imported = cli("import", tmp_path / "trace", "--json")
        assert (imported.status, imported.json["spans"], imported.json["logs"]) == (0, *counts)


def test_a_run_is_what_show_prints(service, cli):
    shown = cli("show", RUN.trace_id, "--json", "--store", service.store.location).json
    assert value(service, "GET", f"/traces/{RUN.trace_id[:6].upper()}/run") == shown


def test_half_a_surrogate_pair_in_a_runs_text_does_not_fail_the_reply(service):
    said = '[{"role": "assistant", "parts": [{"type": "text", "content": "cut \\ud83e"}]}]'
    service.store.write(
        span_request(span(81, attributes={"gen_ai.operation.name": "chat", "gen_ai.output.messages": said}))
    )
    assert value(service, "GET", f"/traces/{hex_id(81)}/run")["output"].startswith("cut ")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_body_may_be_saved_as_windows_does(service, encoding):
    body = '{"reason": "Büro"}\r\n'.encode(encoding)
    assert value(service, "PUT", f"/traces/{RUN.trace_id}/pin", body)["reason"] == "Büro"


def test_the_cursor_walks_a_filtered_list(service):
    service.store.write(span_request(*(span(90 + n, start=n) for n in range(5)), service="a&b null"))
    seen, cursor = [], ""
    while cursor is not None:
        page = value(service, "GET", f"/traces?service={quote('a&b null')}&since=2020-01-01&limit=2&cursor={cursor}")
        seen, cursor = [*seen, [int(each["trace_id"], 16) for each in page["traces"]]], page["next"]
    assert seen == [[94, 93], [92, 91], [90]]


@pytest.mark.parametrize(
    ("method", "path", "body", "code", "error", "cause"),
    [
        ("GET", "/traces/ffff", None, 404, "unknown_trace", "No stored trace"),
        ("GET", "/traces/%00%ff/spans", None, 404, "unknown_trace", "is not a trace id"),
        ("GET", "/traces?limit=1001", None, 400, "invalid_request", "<= 1000"),
        ("GET", "/traces?servise=shop", None, 400, "invalid_request", "servise.*service"),
        ("GET", "/traces?status=ok&status=error", None, 400, "invalid_request", "twice"),
        ("GET", "/traces?since=whenever", None, 400, "invalid_request", "whenever"),
        ("GET", f"/traces?cursor={'9' * 30}_{'a' * 32}", None, 400, "invalid_request", "not a cursor"),
        ("PUT", "/traces/ffff/pin?until=30d", None, 400, "invalid_request", "no query"),
        ("PUT", "/traces/ffff/pin", {"until": "2999-01-01T00:00:00"}, 400, "invalid_request", "timezone"),
        ("PUT", "/traces/ffff/pin", b'{"reason": "\xff"}', 400, "invalid_request", "body is wrong"),
        ("PUT", "/traces/ffff/pin", b'{"reason":' + b"[" * 60_000, 400, "invalid_request", "body is wrong"),
        ("PUT", "/traces/ffff/pin", b" " * 70_000, 400, "invalid_request", "larger than 65,536"),
        ("POST", "/policies", {"name": "a", "keep_seconds": 1, "agnet": "b"}, 400, "invalid_request", "agnet"),
        ("POST", "/policies", {"name": "a", "keep_seconds": -1}, 400, "invalid_request", "keep"),
        ("POST", "/policies", {"name": "a", "max_bytes": 10**30}, 400, "invalid_request", "size"),
        ("POST", "/sweeps", None, 400, "invalid_request", "dry_run"),
        ("POST", "/spans", {"resourceSpans": [{"scopeSpans": [{"spans": [7]}]}]}, 400, "invalid_request", "nothing"),
        ("GET", "/nothing", None, 404, "no_route", "openapi.json"),
        ("PATCH", "/traces", None, 405, "method_not_allowed", "PATCH"),
    ],
    ids=lambda given: str(given)[:30],
)
def test_a_wrong_request_is_told_its_cause(service, method, path, body, code, error, cause):
    reply = ask(service, method, path, body)
    problem = json.loads(reply.body)
    assert (reply.code, problem["error"]) == (code, error)
    assert re.search(cause, problem["message"]), problem


def test_a_damaged_trace_and_another_origin_are_named_in_the_same_form(service):
    service.store.write(span_request(span(99)))
    alter(service.store, update(tables.chunks).where(tables.chunks.c.trace_id == (99).to_bytes(16)).values(data=b"x"))
    assert value(service, "GET", f"/traces/{hex_id(99)}/spans")["error"] == "damaged_trace"
    assert value(service, "GET", "/traces", headers={"Origin": "http://other.test"})["error"] == "forbidden"

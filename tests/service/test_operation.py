"""Health, metrics, logs and options, as an operator meets them."""

import json
import os
import stat

import grpc
import pytest
import typer.main
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from prometheus_client.parser import text_string_to_metric_families

from spanreplay.catalog.digests import DIGESTER
from spanreplay.cli.main import app
from spanreplay.receiver.grpc import SERVICES
from spanreplay.retention import Retention
from spanreplay.service import Service, metrics
from spanreplay.store import open_store
from tests.receiver.samples import json_request, json_span, log_record, logs_request, span, spans_request
from tests.receiver.transports import TRANSPORTS, bearing, http, post, send
from tests.support.databases import PASSWORD
from tests.support.service import new_token, serve
from tests.support.stores import ROOT, run_python

SERVING, NOT_SERVING = HealthCheckResponse.SERVING, HealthCheckResponse.NOT_SERVING


def scrape(service):
    families = text_string_to_metric_families(http(service, "GET", "/metrics").body.decode())
    return {
        (sample.name.removeprefix("spanreplay_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_count_what_became_of_each_record(store_location, monkeypatch):
    monkeypatch.setattr(metrics, "FRESH_SECONDS", 0)
    with Service(store_location) as service:
        before = scrape(service)
        for door in TRANSPORTS:
            send(service, door, spans_request(span(1), span(2), span(0)))
        send(service, "grpc", logs_request(log_record("said")))
        post(service, b"{")
        sweep = Retention(service.store, DIGESTER).sweep()
        new_token(service.store, "read")
        service.access.reload()
        send(service, "grpc", spans_request(span(3)))
        after = scrape(service)

    counted = {key: value - before[key] for key, value in after.items() if "_total" in key[0] and "cpu" not in key[0]}
    assert {key: value for key, value in counted.items() if value} == {
        ("accepted_records_total", "traces"): 2,
        ("accepted_records_total", "logs"): 1,
        ("duplicate_records_total", "traces"): 4,
        ("rejected_records_total", "traces"): 3,
        ("refused_requests_total", "traces", "400"): 1,
        ("refused_requests_total", "traces", "401"): 1,
    }
    assert after["commit_seconds_count",] == after["commit_seconds_bucket", "+Inf"] == 4
    assert min(after["commit_seconds_sum",], after["store_bytes",], after["store_up",]) > 0
    assert ("last_sweep_timestamp_seconds",) not in before
    assert after["last_sweep_timestamp_seconds",] == pytest.approx(sweep.started_at.timestamp(), abs=0.001)


def test_an_outage_shows_in_every_probe_and_the_password_in_nothing(postgres, postgres_location):
    with open_store(postgres_location) as store:
        token = new_token(store, "admin")
    with (
        serve(postgres_location, "--log-level", "debug") as served,
        grpc.insecure_channel(served.grpc_endpoint.removeprefix("http://")) as channel,
    ):
        health = HealthStub(channel)
        watched = health.Watch(HealthCheckRequest(), timeout=120)

        def statuses():
            return {health.Check(HealthCheckRequest(service=name), timeout=60).status for name in ("", *SERVICES)}

        assert (statuses(), next(watched).status) == ({SERVING}, SERVING)
        postgres.stop()
        assert (statuses(), next(watched).status) == ({NOT_SERVING}, NOT_SERVING)
        replies = [http(served, "GET", path, headers=bearing(token)) for path in ("/readyz", "/api/v1/traces")]
        replies.append(send(served, "protobuf", spans_request(span(1)), token))
        assert [reply.code for reply in replies] == [503] * 3
        assert scrape(served)["store_up",] == 0
        postgres.start()
        assert (statuses(), next(watched).status) == ({SERVING}, SERVING)
        served.process.terminate()
        assert next(watched).status == NOT_SERVING
        watched.cancel()
        assert served.process.wait(60) == 0
        assert served.log.count("not ready") == served.log.count("ready again") == 1
        assert PASSWORD not in served.store + served.log + str([reply.body for reply in replies])
        assert str(postgres.port).encode() not in replies[0].body


@pytest.mark.subprocess
def test_variables_set_the_options_and_the_log_is_json_without_content(tmp_path):
    settings = {"SPANREPLAY_LOG_FORMAT": "JSON", "SPANREPLAY_MAX_TRACE_SPANS": "1"}
    with serve(tmp_path / "new" / "store.db", env=os.environ | settings) as served:
        with open_store(served.store) as store:
            token = new_token(store, "admin", name="ops")
        secret, number = 'it\'s "hush"', 4111111111111111
        for request in (
            json_request(json_span(0, name=secret), json_span(1, name=number), json_span(2, kind=number)),
            json_request(json_span(3, traceId=secret), json_span(4, name=secret), json_span(5, name=secret)),
            {"resourceSpans": secret},
        ):
            post(served, request, headers=bearing(token))
        assert http(served, "PUT", "/api/v1/traces/5b8e/pin", b'{"reason": "hush"}', bearing(token)).code == 200
        assert http(served, "GET", "/api/v1/traces?search=hush").code == 401
        files = [tmp_path / "new", *(tmp_path / "new").iterdir()]
        assert len(files) > 2
        assert {stat.S_IMODE(file.stat().st_mode) & 0o077 for file in files} == {0}
        assert served.stop() == 0
        log = served.log

    lines = [json.loads(line) for line in log.splitlines()]
    for cause in (
        "span id is all zeros",
        "expected a string",
        "limit of 1 spans",
        "expected an array",
        "needs a token",
    ):
        assert cause in log
    assert [line["message"] for line in lines if line.get("token") == "ops"] == ["PUT /api/v1/traces/5b8e/pin"]
    assert not [text for text in ("hush", str(number), token) if text in log]


def test_every_option_has_a_variable_and_is_in_the_manual():
    manual = (ROOT / "docs" / "commands.md").read_text("utf-8")
    for option in typer.main.get_command(app).commands["serve"].params:
        [flag] = option.opts
        assert option.envvar == "SPANREPLAY" + flag.upper().replace("--", "_").replace("-", "_")
        assert f"`{flag}" in manual


@pytest.mark.subprocess
def test_starting_loads_nothing_that_only_a_later_request_needs():
    program = (
        "import sys; from spanreplay.service import Service\n"
        "with Service(): print([name for name in sys.argv[1:] if name in sys.modules])"
    )
    late = ("spanreplay.replay", "spanreplay.recording", "alembic", "prometheus_client", "httpx2", "jinja2")
    assert run_python(program, *late) == (0, "[]\n")

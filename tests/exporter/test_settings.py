"""Which receiver the arguments and variables name. Nothing is sent."""

import urllib.request

import pytest

from spanreplay.errors import UsageError
from spanreplay.exporter.config import endpoint_at
from spanreplay.exporter.transport import connection
from spanreplay.otlp.signals import LOGS, TRACES

URL = "http://127.0.0.1:4318"


@pytest.fixture
def otel(monkeypatch):
    monkeypatch.delenv("SPANREPLAY_STORE")

    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)

    return set_variables


@pytest.mark.parametrize(
    ("variables", "traces", "logs"),
    [
        ({"ENDPOINT": f"{URL}/base/"}, f"{URL}/base/v1/traces", f"{URL}/base/v1/logs"),
        ({"ENDPOINT": f" {URL}/v1/traces "}, f"{URL}/v1/traces", f"{URL}/v1/logs"),
        ({"TRACES_ENDPOINT": f"{URL}/v1/traces"}, f"{URL}/v1/traces", f"{URL}/v1/logs"),
        ({"ENDPOINT": URL, "LOGS_ENDPOINT": f"{URL}/own"}, f"{URL}/v1/traces", f"{URL}/own"),
        ({"ENDPOINT": "localhost:4317"}, "https://localhost:4317", "https://localhost:4317"),
        ({"ENDPOINT": "[::1]:4317", "INSECURE": "True"}, "http://[::1]:4317", "http://[::1]:4317"),
        ({"ENDPOINT": URL, "TRACES_PROTOCOL": "GRPC"}, URL, f"{URL}/v1/logs"),
        ({"ENDPOINT": ""}, "None", "None"),
    ],
)
def test_endpoints(otel, variables, traces, logs):
    otel(**variables)
    assert [str(endpoint_at(signal, None)) for signal in (TRACES, LOGS)] == [traces, logs]


def test_another_back_end_s_variables_do_not_come_along(otel, monkeypatch):
    otel(ENDPOINT="https://vendor.invalid", HEADERS="x-api-key=theirs", PROTOCOL="grpc")
    monkeypatch.setenv("SPANREPLAY_STORE", URL)
    endpoint = endpoint_at(TRACES, None)
    assert (str(endpoint), endpoint.protocol, endpoint.headers) == (f"{URL}/v1/traces", "http/protobuf", {})
    assert endpoint_at(TRACES, "traces.db") is None


@pytest.mark.parametrize(("value", "seconds"), [("30", 30), ("2500", 2.5), ("soon", 10), ("-1", 10), ("nan", 10)])
def test_the_time_out_is_read_in_either_unit(otel, value, seconds):
    otel(TIMEOUT=value)
    assert endpoint_at(TRACES, URL).timeout == seconds


def test_bad_values_are_reported_without_their_secrets_and_ignored(otel, caplog):
    otel(PROTOCOL="smoke", COMPRESSION="zip", HEADERS="good=1,hush,bad=hush%0A2")
    endpoint = endpoint_at(TRACES, URL)
    assert (endpoint.protocol, endpoint.compression, endpoint.headers) == ("http/protobuf", "none", {"good": "1"})
    assert (len(caplog.records), "hush" in caplog.text) == (4, False)


def test_tenants_have_spools_of_their_own_and_our_tokens_share_one(otel):
    def spool_with(headers, token=None):
        otel(HEADERS=headers)
        return endpoint_at(TRACES, URL, token).identity

    ours = {spool_with(""), spool_with("", "a token"), spool_with("authorization=Bearer srt_1")}
    theirs = {
        spool_with(each) for each in ("x-tenant=a", "x-tenant=b", "authorization=Basic a", "authorization=Basic b")
    }
    assert (len(ours), len(ours | theirs)) == (1, 5)


def test_credentials_in_the_url_are_sent_and_not_shown():
    endpoint = endpoint_at(TRACES, "http://user:hush@127.0.0.1:4318?key=hush")
    assert endpoint.headers == {"authorization": "Basic dXNlcjpodXNo"}
    assert "hush" not in f"{endpoint} {endpoint!r} {endpoint.identity}"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["http://"], "must look like"),
        (["http://127.0.0.1:port"], "must look like"),
        ([URL, "two\nlines"], "Copy it again"),
        ([URL, None, "udp"], "one of http/protobuf"),
    ],
)
def test_a_bad_argument_is_an_error_at_once(arguments, cause):
    with pytest.raises(UsageError, match=cause):
        endpoint_at(TRACES, *arguments)


def test_a_proxy_comes_from_the_variables_alone(monkeypatch):
    """On macOS these two ask the system, which crashes a forked process."""
    for name in ("getproxies", "proxy_bypass"):
        monkeypatch.setattr(urllib.request, name, None)
        assert not hasattr(connection, name)
    monkeypatch.setenv("https_proxy", "127.0.0.1:3128")
    monkeypatch.setenv("no_proxy", "near.invalid")
    found = [connection.proxy_for(endpoint_at(TRACES, f"https://{host}.invalid")) for host in ("far", "near")]
    assert found == ["http://127.0.0.1:3128", None]

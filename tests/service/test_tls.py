import subprocess

import pytest
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcSpanExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpSpanExporter

from spanreplay.service import Network, Service
from tests.receiver.test_protocol import run_traced
from tests.receiver.transports import call, http
from tests.support.service import certificate


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    cert, key = certificate(folder)
    certificate(folder, "other")
    (folder / "both.pem").write_bytes((key.read_bytes() + cert.read_bytes()).replace(b"\n", b"\r\n"))
    (folder / "cut.crt").write_bytes(cert.read_bytes()[:200])
    locking = ["openssl", "pkey", "-aes128", "-passout", "pass:word", "-in", key, "-out", folder / "locked.key"]
    subprocess.run(locking, check=True)
    return folder


@pytest.mark.subprocess
@pytest.mark.parametrize("files", [{"tls_cert": "service.crt", "tls_key": "service.key"}, {"tls_cert": "both.pem"}])
def test_both_ports_speak_tls_and_nothing_else(folder, monkeypatch, files):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", str(folder / "service.crt"))
    for overriding in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(overriding, raising=False)
    with Service(None, Network(**{option: folder / name for option, name in files.items()})) as service:
        assert service.grpc_endpoint.startswith("https://")
        for exporter in (
            GrpcSpanExporter(service.grpc_endpoint),
            HttpSpanExporter(f"{service.http_endpoint}/v1/traces"),
        ):
            assert len(service.store.load(run_traced(exporter)).spans) == 1
        service.grpc_endpoint = service.grpc_endpoint.replace("https", "http")
        service.http_endpoint = service.http_endpoint.replace("https", "http")
        assert call(service, b"").response is None
        with pytest.raises(ConnectionError):
            http(service, "GET", "/healthz")


@pytest.mark.parametrize(
    ("cert", "key", "cause"),
    [
        (None, "service.key", "--tls-key needs --tls-cert"),
        ("missing.crt", "service.key", "cannot read --tls-cert missing.crt: No such file"),
        ("service.crt", ".", "cannot read --tls-key"),
        ("service.key", "service.crt", "holds no certificate"),
        ("service.crt", None, "holds no private key"),
        ("service.crt", "other.key", "is not that of the first certificate"),
        ("service.crt", "locked.key", "has a passphrase"),
        ("cut.crt", "service.key", "cannot be used"),
        ("service.crt", "-----BEGIN PRIVATE KEY-----\nhush", "a file's name, not its content"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(cli, folder, monkeypatch, cert, key, cause):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("SPANREPLAY_TLS_CERT", cert or "")
    monkeypatch.setenv("SPANREPLAY_TLS_KEY", key or "")
    outcome = cli("serve", "--grpc-port", 0, "--http-port", 0)
    assert (outcome.status, cause in outcome.err, "hush" in outcome.err) == (2, True, False)

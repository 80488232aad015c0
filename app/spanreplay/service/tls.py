"""The certificate that both ports present."""

from __future__ import annotations

import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import grpc

from spanreplay.errors import UsageError


@dataclass(frozen=True)
class Tls:
    certificate: Path
    key: Path

    def grpc_credentials(self) -> grpc.ServerCredentials:
        return grpc.ssl_server_credentials([(self.key.read_bytes(), self.certificate.read_bytes())])


def checked_tls(certificate: str | Path | None, key: str | Path | None) -> Tls | None:
    """Validate the files, since gRPC reports a bad one as a port that cannot be had."""
    if not certificate:
        if key:
            raise UsageError("--tls-key needs --tls-cert, the certificate that goes with it")
        return None
    tls = Tls(Path(certificate).expanduser(), Path(key or certificate).expanduser())
    if b"-----BEGIN CERTIFICATE-----" not in _read(tls.certificate, "--tls-cert"):
        raise UsageError(f"--tls-cert {tls.certificate} holds no certificate in PEM form")
    if b"PRIVATE KEY-----" not in _read(tls.key, "--tls-key"):
        raise UsageError(f"{tls.key} holds no private key in PEM form; name the key's file with --tls-key")

    def passphrase() -> NoReturn:
        raise UsageError(f"the key in {tls.key} has a passphrase; write it without one with `openssl pkey`")

    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(tls.certificate, tls.key, passphrase)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise UsageError(
                f"the key in {tls.key} is not that of the first certificate in {tls.certificate}"
            ) from None
        cause = (error.reason or "damaged PEM").lower().replace("_", " ")
        raise UsageError(f"--tls-cert {tls.certificate} and its key cannot be used: {cause}") from None
    return tls


def _read(path: Path, option: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        # The option may have been given the key itself, which must not be printed.
        shown = "(it takes a file's name, not its content)" if "-----" in str(path) else path
        raise UsageError(f"cannot read {option} {shown}: {error.strerror}") from None

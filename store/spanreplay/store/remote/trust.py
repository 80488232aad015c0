"""The certificates that a client of the service trusts. The remote store and the exporter share this."""

from __future__ import annotations

import ssl
from pathlib import Path

import httpx2

from spanreplay.text.files import detect_encoding

_DER = (b"\x30\x81", b"\x30\x82")  # a sequence, and how its length is written


def trusting(ca_file: str | None) -> ssl.SSLContext:
    """Make a TLS context that trusts a PEM or DER file, or else the system's certificates. Raises `OSError`."""
    if not ca_file:
        return httpx2.create_ssl_context()
    try:
        data = Path(ca_file).expanduser().read_bytes()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # what the user names need not be a root
        context.load_verify_locations(cadata=data if data.startswith(_DER) else _pem(data))
    except (OSError, ValueError, RuntimeError) as error:
        unreadable = isinstance(error, OSError) and not isinstance(error, ssl.SSLError)
        cause = getattr(error, "strerror", "") if unreadable else "it holds no certificate"
        raise OSError(f"{ca_file[:200]} cannot be used: {cause}") from None
    return context


def _pem(data: bytes) -> str:
    """Decode PEM as the ASCII text that `ssl` needs. Any other bytes can only be in comments."""
    return data.decode(detect_encoding(data)).encode("ascii", "ignore").decode()

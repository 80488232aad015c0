"""Whom a client of the service trusts. The remote store and the exporter read the same settings alike."""

from __future__ import annotations

import ssl
from pathlib import Path

import httpx2


def trusting(ca_file: str | None) -> ssl.SSLContext:
    """The file's certificates, as PEM or DER, or else the system's. An `OSError` names the file and its fault."""
    if not ca_file:
        return httpx2.create_ssl_context()
    try:
        data = Path(ca_file).expanduser().read_bytes()
        pem = data.replace(b"\0", b"").decode("ascii", "ignore")  # also from UTF-16, and behind a BOM
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # what the user names need not be a root
        context.load_verify_locations(cadata=pem if "-----BEGIN" in pem else data)
    except (OSError, ValueError, RuntimeError) as error:
        unreadable = isinstance(error, OSError) and not isinstance(error, ssl.SSLError)
        cause = getattr(error, "strerror", "") if unreadable else "it holds no certificate"
        raise OSError(f"{ca_file[:200]} cannot be used: {cause}") from None
    return context

"""What both transports need to reach a receiver: TLS, a proxy, and compression."""

from __future__ import annotations

import gzip
import socket
import ssl
import zlib
from base64 import b64encode
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from spanreplay.exporter.config import OtlpEndpoint
from spanreplay.store.remote.trust import trusting
from spanreplay.text.http import is_loopback


def tls_context(endpoint: OtlpEndpoint) -> ssl.SSLContext:
    context = trusting(endpoint.ca_file)
    if endpoint.client_certificate:
        try:
            context.load_cert_chain(endpoint.client_certificate, endpoint.client_key, password="")
        except OSError as error:
            named = " or ".join(filter(None, (endpoint.client_certificate, endpoint.client_key)))
            raise OSError(f"{named} cannot be read as PEM: {error}") from None
    return context


def proxy_for(endpoint: OtlpEndpoint) -> str | None:
    """Find the proxy in the environment alone. On macOS `getproxies()` asks the system, which crashes a fork."""
    proxies = getproxies_environment()
    if is_loopback(endpoint.host) or proxy_bypass_environment(endpoint.address.netloc, proxies):
        return None
    proxy = proxies.get(endpoint.address.scheme) or proxies.get("all")
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"


def plain_socket(endpoint: OtlpEndpoint) -> socket.socket:
    """Connect to the receiver, through the proxy's tunnel if there is one."""
    if proxy_url := proxy_for(endpoint):
        proxy = urlsplit(proxy_url)
        if proxy.scheme != "http":
            raise OSError("gRPC goes only through an http:// proxy")
        login = b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode()).decode()
        connection = HTTPConnection(proxy.hostname or "", proxy.port or 80, endpoint.timeout)
        headers = {"Proxy-Authorization": f"Basic {login}"} if proxy.username else {}
        connection.set_tunnel(endpoint.host, endpoint.port, headers)
    else:
        connection = HTTPConnection(endpoint.host, endpoint.port, endpoint.timeout)
    with closing(connection):
        try:
            connection.connect()
        except HTTPException:
            raise OSError("the proxy does not answer in HTTP") from None
        connected: socket.socket = connection.sock
        return connected.dup()


def compressed(endpoint: OtlpEndpoint, data: bytes) -> bytes:
    if endpoint.compression == "none":
        return data
    return gzip.compress(data, 3) if endpoint.compression == "gzip" else zlib.compress(data, 3)

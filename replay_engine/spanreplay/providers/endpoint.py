"""A base URL from the user's settings, which may hold secrets of its own."""

from __future__ import annotations

import base64
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from spanreplay.errors import UsageError
from spanreplay.text.http import is_loopback

_DEFAULT_PORTS = {"http": 80, "https": 443}
_VERSION = "api-version"  # the one field of a query that is known to be no secret


class BaseUrl:
    def __init__(self, url: str, source: str) -> None:
        try:
            parts = urlsplit(url.strip())
            name, port = parts.hostname, parts.port
            if parts.scheme not in _DEFAULT_PORTS or not name or " " in name or not url.strip().isprintable():
                raise ValueError
        except ValueError:
            raise UsageError(f"{source} is not an address such as https://host/v1 or http://localhost:8000.") from None
        self.source = source
        self.is_loopback = is_loopback(name)
        self.host = f"[{name}]" if ":" in name else name.rstrip(".")
        if port not in (None, _DEFAULT_PORTS[parts.scheme]):
            self.host += f":{port}"
        self._origin, self.path, self._query = f"{parts.scheme}://{self.host}", parts.path.rstrip("/"), parts.query
        self.headers: dict[str, str] = {}
        self.secrets = [value for key, value in parse_qsl(parts.query) if key != _VERSION]
        if self.secrets:
            self.secrets.append(parts.query)
        if parts.username or parts.password:
            user, password = unquote(parts.username or ""), unquote(parts.password or "")
            token = base64.b64encode(f"{user}:{password}".encode()).decode()
            self.headers["authorization"] = f"Basic {token}"
            self.secrets += [password or user, token]

    def __str__(self) -> str:
        return self._origin + self.path

    @property
    def without_secrets(self) -> str:
        version = urlencode([field for field in parse_qsl(self._query) if field[0] == _VERSION])
        return f"{self}?{version}" if version else str(self)

    def url(self, path: str) -> str:
        return f"{self}{path}?{self._query}" if self._query else f"{self}{path}"

"""A base URL from the user's settings, and the functions that keep its secrets and keys out of messages and logs."""

from __future__ import annotations

import base64
import logging
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from spanreplay.errors import UsageError
from spanreplay.text.http import is_loopback

_DEFAULT_PORTS = {"http": 80, "https": 443}
_VERSION = "api-version"  # the one field of a query that is known to be no secret
HIDDEN = "[hidden]"
REAL_KEY_LENGTH = 20  # a shorter key is usually a stand-in word for a server that checks none
_FILTERS = threading.Lock()
_LIKE_A_KEY = re.compile(r"\bsk-[\w-]{16,}|\b[\w-]{1,16}\*{4,}[\w-]*")  # providers quote a wrong key half masked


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


def scrub(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        pattern = re.escape(secret)
        text = re.sub(pattern if len(secret) >= 8 else rf"(?<!\w){pattern}(?!\w)", HIDDEN, text)
    return _LIKE_A_KEY.sub(HIDDEN, text)


@contextmanager
def scrubbed_log(name: str, secrets: Iterable[str]) -> Iterator[None]:
    """Hide secrets from a logger for a while: httpx2 logs whole URLs, and botocore the headers that it signs."""
    hidden = list(secrets)

    def clean(record: logging.LogRecord) -> bool:
        record.msg, record.args = scrub(record.getMessage(), hidden), None
        return True

    # The list is replaced, not edited, since another thread may be going through it.
    logger = logging.getLogger(name)
    with _FILTERS:
        logger.filters = [*logger.filters, clean]
    try:
        yield
    finally:
        with _FILTERS:
            logger.filters = [other for other in logger.filters if other is not clean]

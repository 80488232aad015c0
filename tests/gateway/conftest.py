from weakref import WeakSet

import pytest

from spanreplay.guard import decorator
from spanreplay.replay.drivers.gateway import in_process, runs
from tests.support.own_code import own

__all__ = ["own"]


@pytest.fixture(autouse=True)
def only_this_tests_guards(monkeypatch):
    """Other tests and the demo guard tools of the same names."""
    guards = WeakSet()
    for module in (decorator, runs):
        monkeypatch.setattr(module, "guards", guards)


@pytest.fixture(autouse=True)
def cheap_clients(request, monkeypatch, tmp_path):
    """Loading certificates for each client, and searching the heap for earlier clients, cost more than a replay."""
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    if request.path.name != "test_in_process.py":
        monkeypatch.setattr(in_process, "_sdk_clients", list)

import pytest

from spanreplay.service import Service
from spanreplay.store import open_store


@pytest.fixture(params=["sqlite", "postgres", "service"])
def store(request, monkeypatch):
    """Also the store that commands use."""
    if request.param == "service":
        with Service(jobs=lambda _: ()) as service, open_store(service.http_endpoint) as opened:
            monkeypatch.setenv("SPANREPLAY_STORE", service.http_endpoint)
            yield opened
        return
    if request.param == "postgres":
        monkeypatch.setenv("SPANREPLAY_STORE", request.getfixturevalue("postgres_location"))
    with open_store() as opened:
        yield opened


@pytest.fixture
def local():
    with open_store() as opened:
        yield opened

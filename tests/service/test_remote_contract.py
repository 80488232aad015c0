"""The store's contract tests, run through a service."""

import pytest

from spanreplay.catalog import digests
from spanreplay.service import Service
from spanreplay.store.remote import client, connection
from spanreplay.store.remote.client import RemoteStore
from tests.store import test_experiments, test_lineage, test_listing, test_round_trip, test_writing
from tests.support.service import new_token

for module in (test_experiments, test_lineage, test_listing, test_round_trip, test_writing):
    globals().update({name: test for name, test in vars(module).items() if name.startswith("test_")})


class WithTheDatabaseInSight(RemoteStore):
    """What the tests do behind the interface goes to the service's own store."""

    def __init__(self, service, monkeypatch):
        super().__init__(service.http_endpoint, new_token(service.store, "read", "write"))
        self._monkeypatch, own = monkeypatch, service.store
        self.database, self.compact_quiet, self.digest_quiet = own.database, own.compact_quiet, own.digest_quiet

    def find(self, wanted, digester):
        self._monkeypatch.setattr(digests, "DIGESTER", digester)
        return super().find(wanted, digester)


@pytest.fixture
def any_store(monkeypatch):
    monkeypatch.setattr(connection, "PAUSES", ())
    monkeypatch.setattr(client, "MAX_PAGE", 3)
    with Service(jobs=lambda _: ()) as service, WithTheDatabaseInSight(service, monkeypatch) as store:
        yield store

"""Fixtures that run a test on every database: SQLite, a throwaway PostgreSQL, and Citus where one is offered."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from spanreplay.store import open_store

CITUS_URL = os.environ.get("SPANREPLAY_TEST_CITUS_URL", "")
DATABASES = ["sqlite", "postgres"]
DATABASES += ["pooled"] if os.environ.get("SPANREPLAY_TEST_PGBOUNCER") else []
DATABASES += ["citus"] if CITUS_URL else []
PASSWORD = "throwaway-s3cret"
SHARED_DATABASE = "reused"  # emptying one is several times quicker than making one
# Without fsync, data still outlives the server's processes, which is all that a test can kill.
QUICK_SETTINGS = ("fsync=off", "shared_buffers=32MB")
PGBOUNCER_SETTINGS = """
[databases]
* = host=127.0.0.1 port={server_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = md5
auth_file = users
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
log_connections = 0
log_disconnections = 0
"""


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def postgres_binaries():
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = installed[-1] if installed else shutil.which("initdb")
    return initdb and Path(initdb).resolve().parent


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def server_folder(name):
    """A new folder, and the words that run a program as its owner: these servers refuse to run as root."""
    folder = Path(tempfile.mkdtemp(prefix=f"spanreplay-{name}-"))
    if os.geteuid():
        return folder, []
    import pwd

    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    # `Popen(user=...)` would fork, and while gRPC is in use a forked child can crash before it starts the program.
    return folder, ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]


def run_sql(url, statement):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


class PostgresServer:
    """Listens on loopback, and keeps its port and its data over `stop` and `start`."""

    def __init__(self, binaries, settings=QUICK_SETTINGS):
        self.binaries, self.settings = binaries, settings
        self.folder, self.as_owner = server_folder("postgres")
        self.process = None
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        options = "-D data -U tester --pwfile password -A password -E UTF8 --locale C --no-sync"
        if self._launch("initdb", *options.split()).wait():
            raise RuntimeError(self.log)
        for attempts_left in (2, 1, 0):  # another process may take the port first
            self.port = free_port()
            try:
                self.start()
                break
            except RuntimeError:
                if not attempts_left:
                    raise

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def url(self, database="postgres"):
        return f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def start(self):
        if self.process:
            return
        settings = ("listen_addresses=127.0.0.1", "unix_socket_directories=", *self.settings)
        self.process = self._launch("postgres", "-D", "data", f"-p{self.port}", *(f"-c{each}" for each in settings))
        deadline = time.monotonic() + 60
        while not self._ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(self.log)
            time.sleep(0.02)

    def stop(self, mode="immediate"):
        """`immediate` is a crash, and `fast` an orderly shutdown."""
        if self.process:
            if self.process.poll() is None:
                self._launch("pg_ctl", "stop", "-D", "data", "-m", mode, "--no-wait").wait()
            self.process.wait(60)
            self.process = None

    @contextmanager
    def database(self, options=""):
        name = f"test_{uuid.uuid4().hex}"
        run_sql(self.url(), f"CREATE DATABASE {name} {options}")
        try:
            yield self.url(name)
        finally:
            self.start()
            run_sql(self.url(), f"DROP DATABASE {name} WITH (FORCE)")

    def empty(self, name):
        self.start()
        run_sql(
            self.url(name),
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            f"WHERE datname = '{name}' AND pid <> pg_backend_pid(); "
            f"ALTER DATABASE {name} RESET ALL; DROP SCHEMA public CASCADE; CREATE SCHEMA public",
        )

    def _ready(self):
        try:
            lines = (self.folder / "data" / "postmaster.pid").read_text().split("\n")
        except FileNotFoundError:
            return False
        return lines[0] == str(self.process.pid) and "ready" in map(str.strip, lines)

    def _launch(self, program, *args):
        with (self.folder / "log").open("a") as log:
            command = [*self.as_owner, self.binaries / program, *args]
            return subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)


@pytest.fixture(scope="session")
def postgres():
    """One server for each test process. A test may stop it: it is started again afterwards."""
    binaries = postgres_binaries()
    if not binaries:
        unavailable("PostgreSQL's server is not installed: no initdb in /usr/lib/postgresql/*/bin or on PATH")
    try:
        import psycopg  # noqa: F401
    except ImportError:
        unavailable("psycopg is not installed: it comes with the `postgres` extra")
    server = PostgresServer(binaries)
    run_sql(server.url(), f"CREATE DATABASE {SHARED_DATABASE}")
    yield server
    server.stop()
    shutil.rmtree(server.folder)


@pytest.fixture
def postgres_location(postgres):
    yield postgres.url(SHARED_DATABASE)
    postgres.empty(SHARED_DATABASE)


@pytest.fixture
def pooled_location(postgres, postgres_location):
    """The same database behind PgBouncer, which gives each transaction another of its three server connections."""
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    if not program:
        unavailable("PgBouncer is not installed: no pgbouncer on PATH or in /usr/sbin")
    (folder, as_owner), port = server_folder("pgbouncer"), free_port()
    (folder / "users").write_text(f'"tester" "{PASSWORD}"\n')
    (folder / "settings").write_text(PGBOUNCER_SETTINGS.format(port=port, server_port=postgres.port))
    for file in folder.iterdir():
        file.chmod(0o644)
    with subprocess.Popen([*as_owner, program, "settings"], cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        try:
            log = ""
            while "process up" not in log:
                log += (line := process.stderr.readline())
                assert line, log
            yield postgres_location.replace(f":{postgres.port}/", f":{port}/")
        finally:
            process.kill()
            shutil.rmtree(folder)


@pytest.fixture
def sqlite_location(tmp_path):
    return str(tmp_path / "store.db")


@pytest.fixture
def coordinator_location():
    """A schema of its own on the Citus coordinator, where no store has been opened yet."""
    if not CITUS_URL:
        pytest.skip("no Citus cluster: SPANREPLAY_TEST_CITUS_URL is not set")
    schema = f"test_{uuid.uuid4().hex}"
    run_sql(CITUS_URL, f"CREATE SCHEMA {schema}")
    yield f"{CITUS_URL}{'&' if '?' in CITUS_URL else '?'}options=-csearch_path%3D{schema}"
    run_sql(CITUS_URL, f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture
def citus_location(coordinator_location):
    from spanreplay.store.admin.layout import distribute

    distribute(coordinator_location, shards=4)
    return coordinator_location


@pytest.fixture(params=["sqlite", "postgres"])
def empty_location(request):
    """A place on each database where no store has been opened yet."""
    return request.getfixturevalue(f"{request.param}_location")


@pytest.fixture(params=DATABASES)
def store_location(request, monkeypatch):
    """A place on each database that holds no traces. Commands use it too, through SPANREPLAY_STORE."""
    location = request.getfixturevalue(f"{request.param}_location")
    monkeypatch.setenv("SPANREPLAY_STORE", location)
    return location


@pytest.fixture
def any_store(store_location):
    """An open, empty store on each database."""
    with open_store(store_location) as store:
        yield store

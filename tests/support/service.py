"""A real `spanreplay serve` process on free loopback ports."""

import json
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


def new_token(store, *scopes, name=None):
    """The secret of a new token in an open store."""
    return store.create_token(name or f"test {uuid.uuid4()}", scopes)[1]


def certificate(folder, name="service"):
    """The files of a self-signed certificate for loopback and of its key. The first serves as the CA file too."""
    files = folder / f"{name}.crt", folder / f"{name}.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=localhost"
    names = ["-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"]
    subprocess.run([*command.split(), *names, "-out", files[0], "-keyout", files[1]], check=True, capture_output=True)
    return files


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@dataclass
class Served:
    process: subprocess.Popen
    grpc_endpoint: str
    http_endpoint: str
    store: str
    log_file: Path

    @property
    def log(self):
        return self.log_file.read_text("utf-8")

    def stop(self, number=signal.SIGTERM):
        """Send the signal, and return the exit status."""
        self.process.send_signal(number)
        return self.process.wait(60)

    def kill(self):
        return self.stop(signal.SIGKILL)


@contextmanager
def serve(store, *options, env=None, under=()):
    """Yields once the service is ready. Later options win, so `"--http-port", N` fixes a port."""
    program = [*under, Path(sys.executable).with_name("spanreplay")]
    arguments = ["serve", "--json", "--store", store, "--grpc-port", 0, "--http-port", 0, *options]
    with (
        tempfile.NamedTemporaryFile("w", suffix=".log") as log,
        subprocess.Popen([*program, *map(str, arguments)], stdout=subprocess.PIPE, stderr=log, env=env) as process,
    ):
        try:
            banner = b""
            while not banner.endswith(b"\n}\n"):
                line = process.stdout.readline()
                assert line, f"the service did not start:\n{Path(log.name).read_text('utf-8')}"
                banner += line
            facts = json.loads(banner)
            yield Served(process, facts["grpc_endpoint"], facts["http_endpoint"], facts["store"], Path(log.name))
        finally:
            process.kill()

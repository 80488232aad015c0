"""MLflow and Arize Phoenix, each in an environment of its own and in a network that has only loopback.

`python -m benchmarks.peers NAME ENVIRONMENT SHAPE...` is the part that runs inside that network.
"""

from __future__ import annotations

import fcntl
import json
import socket
import struct
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.ingest import Figures, measure_ingest
from benchmarks.load import BULK, LIVE, Load
from benchmarks.servers import Product, running

REQUIREMENTS = {
    "mlflow": ["mlflow==3.18.*"],
    "phoenix": ["arize-phoenix==20.26.*", "opentelemetry-sdk<1.46", "opentelemetry-exporter-otlp<1.46"],
}
CASES = {"mlflow": [("genai", BULK), ("genai", LIVE), ("small", BULK)], "phoenix": [("genai", BULK)]}
_PORT = 5000


def _mlflow(environment: Path, folder: Path) -> Product:
    database = str(folder / "mlflow.db")
    options = ("--backend-store-uri", f"sqlite:///{database}", "--host", "127.0.0.1", "--port", str(_PORT))
    return Product(
        command=(str(environment / "bin/mlflow"), "server", *options, "--workers", "1"),
        http_port=_PORT,
        database=database,
        ready_path="/health",
        count_query="SELECT count(*) FROM spans",
        fetch_path=lambda trace_id: f"/api/3.0/mlflow/traces/get?trace_id=tr-{trace_id}",
        environment={
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "DO_NOT_TRACK": "true",
            "MLFLOW_MODEL_CATALOG_URI": "",
            "LITELLM_LOCAL_MODEL_COST_MAP": "true",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        },
        headers={"x-mlflow-experiment-id": "0"},
    )


def _phoenix(environment: Path, folder: Path) -> Product:
    return Product(
        command=(str(environment / "bin/phoenix"), "serve"),
        http_port=_PORT,
        database=str(folder / "phoenix.db"),
        ready_path="/readyz",
        count_query="SELECT count(*) FROM spans",
        fetch_path=lambda trace_id: f"/v1/projects/default/spans?trace_id={trace_id}",
        environment={
            "PHOENIX_HOST": "127.0.0.1",
            "PHOENIX_PORT": str(_PORT),
            "PHOENIX_WORKING_DIR": str(folder),
            "PHOENIX_TELEMETRY_ENABLED": "false",
            "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
            "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
        },
    )


def measure_peer(name: str, environments: Path, shapes: Sequence[str]) -> dict[str, Figures]:
    environment = environments.resolve() / name
    if not (environment / "bin" / name).exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin/pip", "install", "--quiet", *REQUIREMENTS[name]], check=True)
    inside = ("unshare", "--net", "--map-root-user", sys.executable, "-m", "benchmarks.peers", name, environment)
    figures: dict[str, Figures] = json.loads(
        subprocess.run([*inside, *shapes], check=True, stdout=subprocess.PIPE).stdout
    )
    return figures


def _raise_loopback() -> None:
    set_flags, up = 0x8914, 0x1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))


def _measure_inside(name: str, environment: Path, shapes: Sequence[str]) -> dict[str, Figures]:
    _raise_loopback()
    figures = {}
    for shape, batch_size in (case for case in CASES[name] if case[0] in shapes):
        with TemporaryDirectory() as scratch:
            product = {"mlflow": _mlflow, "phoenix": _phoenix}[name](environment, Path(scratch))
            with running(product, Path(scratch)) as server:
                figures[f"{shape} {batch_size}"] = measure_ingest(server, "http", Load(shape, batch_size).rounds(1))
    return figures


if __name__ == "__main__":
    print(json.dumps(_measure_inside(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])))

"""The TypeScript guard, as `make typescript` has built it."""

import shutil
from pathlib import Path

import pytest

from tests.support.databases import unavailable

CLIENTS = Path(__file__).parents[2] / "clients"
PACKAGE = CLIENTS / "typescript"


@pytest.fixture
def node():
    if shutil.which("node") is None:
        unavailable("Node is not installed")
    if not (PACKAGE / "dist/index.js").exists():
        unavailable("the TypeScript guard is not built; `make typescript` does that")
    return shutil.which("node")

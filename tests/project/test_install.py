"""The product as a user gets it: built, installed into an empty environment, and run away from the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.subprocess
def test_the_wheel_installs_and_runs_the_demo_outside_the_checkout(tmp_path):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    pip = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
    run(*pip, "wheel", "--no-deps", "--wheel-dir", "dist", ROOT)
    (wheel,) = (tmp_path / "dist").iterdir()
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    python = tmp_path / "env/bin/python"
    run(*pip, "--python", python, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", wheel)

    tour = json.loads(run(tmp_path / "env/bin/spanreplay", "demo", "--json"))

    assert (tour["byte_for_byte"], tour["fork"]["verdict"]) == (True, "diverged")
    assert run(python, "-c", "import spanreplay.replay as it; print(it.__file__)").startswith(str(tmp_path))

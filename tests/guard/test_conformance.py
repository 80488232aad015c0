"""The guard protocol's conformance cases against both guards, and the TypeScript package's own tests."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.stand_in import HANG_UP, Answer
from tests.support.typescript import CLIENTS, PACKAGE, node

__all__ = ["node"]

pytestmark = pytest.mark.subprocess
CASES = json.loads((CLIENTS / "conformance/cases.json").read_text("utf-8"))


@pytest.fixture(params=["python", "typescript"])
def guard(request):
    """A language, and the command of its conformance program."""
    if request.param == "python":
        return request.param, [sys.executable, CLIENTS / "conformance/program.py"]
    return request.param, [request.getfixturevalue("node"), CLIENTS / "conformance/program.mjs"]


def scripted(answer):
    if answer == "hang up":
        return HANG_UP
    return Answer(answer["status"], answer["body"].encode()) if "status" in answer else Answer(body=answer)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_conformance(guard, case, live):
    language, program = guard
    answers = map(scripted, case.get("answers", ()))
    live.answers = [lambda seen: next(answers) if seen.path.endswith("/call") else Answer(body={})]
    gateway = case.get("gateway", "http://127.0.0.1:{port}/secret").format(port=live.server_port)

    command = [*program, json.dumps(case.get("program", {}))]
    done = subprocess.run(command, env=os.environ | {"SPANREPLAY_GATEWAY": gateway}, capture_output=True, text=True)

    assert [json.loads(line) for line in done.stdout.splitlines()] == case["prints"], done.stderr
    assert (done.returncode != 0) == ("stops" in case), done.stderr
    assert case.get("stops", "") in done.stderr
    assert [seen.path for seen in live.seen] == [f"/secret/guard/{topic}" for topic, _ in case["sent"]]
    for seen, (_, fields) in zip(live.seen, case["sent"], strict=True):
        assert {name: seen.body[name] for name in fields} == fields
        assert (seen.headers["spanreplay-guard-protocol"], seen.headers["spanreplay-guard-language"]) == ("1", language)


def test_the_typescript_package_passes_its_own_tests(node):
    done = subprocess.run([node, "--test", *PACKAGE.glob("test/*.test.js")], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "# pass 0" not in done.stdout

import json
import shutil
import sys
from pathlib import Path

import pytest

from spanreplay.cases.files import CaseFile
from tests.support.own_code import own
from tests.support.shop import POLICY, SYSTEM

__all__ = ["own"]

collect_ignore = ["format_1", "format_2"]  # samples, which the plugin would take for tests of ours


@pytest.fixture
def cases(tmp_path):
    return tmp_path / "cases"


@pytest.fixture
def add(cli, cases):
    """Run `suite add` for a replay or a rerun, and give the path of its case."""

    def run(replay, *options):
        done = cli("suite", "add", cases, replay.trace_id, *options, "--json")
        assert done.status == 0, done.err
        return Path(done.json["cases"][0]["file"])

    return run


@pytest.fixture
def suite(cli, cases):
    """Run `suite run`, and give its exit status and report."""

    def run(*options):
        done = cli("suite", "run", cases, "--json", *options)
        assert done.out, done.err
        return done.status, done.json

    return run


@pytest.fixture
def read():
    return lambda path: CaseFile.open(path).case()


@pytest.fixture
def fix(shop):
    """A refund in production, rerun from its bad decision with a prompt that declines it."""
    result = shop.record().fork_at(3).modify_prompt(f"{SYSTEM} {POLICY}").rerun()
    shop.model.forget()
    return result


class Program:
    """`program.py` in a folder of its own, set to make the requests that the shop's agent first made."""

    def __init__(self, folder, request):
        folder.mkdir()
        self.folder, self.request = folder, request
        self.file = Path(shutil.copy(Path(__file__).with_name("program.py"), folder))
        self.command = ("--", sys.executable, str(self.file))
        self.set_prompt(SYSTEM)

    def set_prompt(self, prompt):
        request = self.request | {"messages": [{"role": "system", "content": prompt}]}
        (self.folder / "request.json").write_text(json.dumps(request))

    def edit(self, old, new):
        code = self.file.read_text()
        assert old in code
        self.file.write_text(code.replace(old, new))

    @property
    def ran(self):
        log = self.folder / "ran.log"
        return log.read_text().split() if log.exists() else []


@pytest.fixture
def program(shop, tmp_path):
    shop.record()
    return Program(tmp_path / "program", shop.sent[0])

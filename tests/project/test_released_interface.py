"""What a release offered stays on offer: commands, options, JSON keys, routes and Python signatures.

Each file in `released/` lists one release's interface, a fact a line. Never edit one. To add a release, run this test
with `SPANREPLAY_TEST_FREEZE=tests/project/released/COMMIT.txt`.
"""

import inspect
import os
import re
import sys
from importlib import import_module
from pathlib import Path

import httpx2
import pytest

from spanreplay.service import Service
from spanreplay.web import Console
from tests.project import command_reference
from tests.project.python_reference import SECTIONS, listed, rerun_options
from tests.support.chats import CHAT, store_chat
from tests.support.stored import store_corpus

RELEASES = sorted(Path(__file__).with_name("released").glob("*.txt"))
FIX = "POLICY: never refund after 30 days."

# In order: each works on what those before it left.
JSON_COMMANDS = [
    "list",
    "show {run}",
    "check",
    "check {run}",
    "replay {run}",
    "replay {run} --fork-at 3 --prompt {fix}",
    "replay {run} --fork-at 3 --prompt {fix} --repeat 2",
    "replay {run} -- {python} -c pass",
    "show {rerun}",
    "diff {run} {rerun}",
    "suite add cases {rerun}",
    "suite run cases --prompt {fix}",
    "import run.json",
    "pin {run} --until 30d",
    "retention pins",
    "retention set short --keep 30d --keep-latest 1",
    "retention set cap --max-size 1GB",
    "retention list",
    "retention explain {run}",
    "retention apply --dry-run",
    "retention apply",
    "retention history",
    "retention remove short",
    "unpin {run}",
    "db stats",
    "db verify",
    "db upgrade",
    "db backup backup.db",
    "db restore backup.db --store restored.db",
    "delete {rerun} --force",
]
# These run last, on a conversation and a failed run, so that the store is as before for the others.
LATER_COMMANDS = [
    "failures",
    "conversations",
    "list --search A-1",
    "show {chat}",
    "check {chat}",
    "replay {chat} --expect-called shipment",
    "diff {chat} {chat}",
    "tools set lookup_* --read-only",
    "tools list",
    "tools remove lookup_*",
    "experiment run policy {run} --prompt-append {fix} --expect-contains order --dry-run",
    "experiment run policy {run} --prompt-append {fix} --expect-contains order --yes",
    "experiment show policy",
    "experiment list",
    "experiment delete policy",
    "blame {run} --expect-not-called refund_order --max-calls 4 --jobs 1",
    "mask set orders --pattern A-1042",
    "mask list",
    "mask test {run}",
    "mask apply --dry-run",
    "mask remove orders",
    "erase --user ann --yes",
    "show 0000dead",
]
TOKEN_COMMANDS = ["token create laptop --scope read", "token list", "token revoke laptop"]
PAGES = [
    *("/", "/runs/{run}", "/runs/{run}/steps/1", "/runs/{run}/steps/1/fork", "/runs/{run}/gaps", "/runs/{run}/reruns"),
    *("/runs/{run}/spans", "/runs/{run}/case", "/compare/{run}/{run}", "/retention", "/healthz", "/readyz", "/metrics"),
]


def key_paths(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from key_paths(inner, f"{path}.{key}")


def command_facts(pytest_help):
    for path, command in command_reference.commands():
        name = " ".join(path)
        yield f"command {name}"
        for position, _ in enumerate(command.arguments):
            yield f"command {name}: argument {position}"
        for option in command.options:
            yield from (f"command {name}: {flag}" for flag in (*option.opts, *option.secondary_opts))
            if option.envvar:
                yield f"command {name}: {option.opts[0]} from {option.envvar}"
    yield from (f"pytest {flag}" for flag in re.findall(r"--spanreplay-[a-z-]+", pytest_help))


def python_facts():
    yield from (f"python rerun option {name}" for name in rerun_options())
    for package, section in SECTIONS.items():
        module = import_module(package)
        for owner, name, parameters in listed(section):
            whole = ".".join(filter(None, (package, owner, name)))
            yield f"python {whole}"
            if parameters:
                yield from parameter_facts(
                    whole, getattr(getattr(module, owner) if owner else module, name), parameters
                )


def parameter_facts(whole, function, documented):
    for position, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if name not in documented:
            continue
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            yield f"python {whole}: {name} by keyword"
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.POSITIONAL_ONLY):
            yield f"python {whole}: {name} at position {position}"
        if parameter.default is not parameter.empty:
            yield f"python {whole}: {name} is optional"


def json_facts(cli, lines, values):
    for line in lines:
        ours, separator, program = line.partition(" -- ")
        words = [word.format(**values) for word in f"{ours} --json{separator}{program}".split()]
        done = cli(*words)
        assert done.out, f"{line}: {done.err}"
        yield f"json {line}: exit {int(done.status)}"
        yield from (f"json {line}: {path}" for path in key_paths(done.json))
        if line.endswith("--fork-at 3 --prompt {fix}"):
            values["rerun"] = done.json["trace_id"]


def route_facts(run):
    with (
        Console() as console,
        Service(None, routes=console.routes) as service,
        httpx2.Client(base_url=service.http_endpoint, trust_env=False) as client,
    ):
        for page in PAGES:
            yield f"route GET {page}: {client.get(page.format(run=run)).status_code}"
        for signal in ("traces", "logs"):
            yield f"route POST /v1/{signal}: {client.post(f'/v1/{signal}', json={}).status_code}"
        document = client.get("/api/v1/openapi.json").json()
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                route = f"route {method.upper()} {path}"
                yield route
                yield from (f"{route}: takes {parameter['name']}" for parameter in operation.get("parameters", ()))
                address = "/api/v1" + re.sub(r"\{(id|trace_id)\}", run, path.removeprefix("/api/v1"))
                if method == "get" and "{" not in address and not path.endswith("/spans"):
                    yield from (f"{route}: {key}" for key in key_paths(client.get(address).json()))


@pytest.mark.subprocess
def test_nothing_of_a_release_has_disappeared(cli, model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pytest.main(["--help"])
    values = {"run": store_corpus("pydantic-ai/refund"), "fix": FIX, "python": sys.executable}
    assert cli("export", values["run"], "-o", "run.json").status == 0

    offered = {*command_facts(capsys.readouterr().out), *python_facts()}
    offered |= {*json_facts(cli, JSON_COMMANDS, values)}
    assert cli("pin", values["run"]).status == 0
    offered |= {*route_facts(values["run"]), *json_facts(cli, TOKEN_COMMANDS, values)}
    store_chat()
    store_corpus("pydantic-ai/tool_error")
    offered |= {*json_facts(cli, LATER_COMMANDS, values | {"chat": CHAT})}

    if frozen := os.environ.get("SPANREPLAY_TEST_FREEZE"):
        (command_reference.PAGE.parents[1] / frozen).write_text("\n".join(sorted(offered)) + "\n", "utf-8")
    assert RELEASES
    for release in RELEASES:
        assert sorted(set(release.read_text("utf-8").splitlines()) - offered) == [], release.name

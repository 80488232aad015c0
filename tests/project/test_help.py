import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from spanreplay.cli import commands
from spanreplay.cli.main import MODULES
from tests.project import command_reference


def test_every_module_of_commands_is_listed():
    assert set(MODULES) == {path.stem for path in Path(commands.__file__).parent.glob("[a-z]*.py")}


@pytest.mark.subprocess
def test_help_imports_nothing_heavy():
    heavy = {"sqlalchemy", "grpc", "google", "opentelemetry", "httpx2", "rich", "msgspec", "starlette", "asyncio"}
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import spanreplay.cli.main as m; m.main()"

    done = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True, check=True)

    *help_lines, modules = done.stdout.splitlines()
    assert not any(line.endswith("...") for line in help_lines[1:])
    assert "typer" in modules.split()
    assert not heavy & set(modules.split())


@pytest.mark.parametrize(
    ("words", "arguments"),
    [("replay", "ID [-- COMMAND...]"), ("check", "[ID]"), ("export", "ID..."), ("suite run", "DIR [-- COMMAND...]")],
)
def test_usage_shows_arguments_as_they_are_typed(cli, words, arguments):
    assert cli(*words.split(), "--help").out.startswith(f"Usage: spanreplay {words} [OPTIONS] {arguments}\n")


def test_every_argument_and_option_is_explained():
    for path, command in command_reference.commands():
        for parameter in (*command.arguments, *command.options):
            assert parameter.help, (path, parameter.name)
            assert command.label(parameter), (path, parameter.name)


def test_version(cli):
    assert cli("--version").out == f"spanreplay {version('spanreplay')}\n"

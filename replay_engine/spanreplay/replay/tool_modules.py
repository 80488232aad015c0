"""Tool code from a module that the user names. Nothing that a trace names is ever imported."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from spanreplay.agent import Agent, Tool
from spanreplay.agent.tools import ToolLike
from spanreplay.errors import UsageError
from spanreplay.guard.classes import declares_replay_class, tool_name_of


def load_tools(reference: str, known: Iterable[str]) -> list[ToolLike]:
    """Load the tools of `package.module` or `path/to/file.py`, or with `:name` of one list, agent or function in it.

    A module's tools are those in its `TOOLS`, those marked `@replayable`, and its functions with a `known` name.
    """
    where, colon, attribute = reference.rpartition(":")
    module = import_user_module(where if colon and attribute.isidentifier() else reference)
    if colon and attribute.isidentifier():
        if not hasattr(module, attribute):
            raise UsageError(f"{where} has nothing named {attribute}.")
        return _tools_in(getattr(module, attribute), reference)
    listed = _tools_in(getattr(module, "TOOLS", ()), f"{reference}:TOOLS")
    taken, wanted = {tool.name if isinstance(tool, Tool) else tool_name_of(tool) for tool in listed}, set(known)
    named = ((tool_name_of(code, name), code) for name, item in vars(module).items() if (code := _code_of(item)))
    found = {
        name: code for name, code in named if name not in taken and (name in wanted or declares_replay_class(code))
    }
    if not listed and not found:
        raise UsageError(
            f"{reference} has no tools. Name its functions as the trace does ({', '.join(sorted(wanted))}), "
            "mark them with @replayable, or list them in TOOLS."
        )
    return [
        *listed,
        *(code if isinstance(code, Tool) else Tool.from_function(code, name=name) for name, code in found.items()),
    ]


def _tools_in(value: object, reference: str) -> list[ToolLike]:
    items = value.tools.values() if isinstance(value, Agent) else value if isinstance(value, list | tuple) else [value]
    tools = [code for item in items if (code := _code_of(item))]
    if len(tools) != len(items):
        raise UsageError(f"{reference} is not a function, a list of functions or an Agent.")
    return tools


def _code_of(item: object) -> ToolLike | None:
    """Return the item itself, or the function inside a framework's tool object."""
    if isinstance(item, Tool) or inspect.isroutine(item):
        return item
    inner = (getattr(item, name, None) for name in ("func", "coroutine", "function", "fn"))
    return next((code for code in inner if inspect.isfunction(code)), None) if not inspect.ismodule(item) else None


def import_user_module(where: str) -> ModuleType:
    path = Path(where)
    is_file = path.suffix == ".py" or path.is_file()
    if is_file and not path.is_file():
        raise UsageError(f"There is no file {where}.")
    sys.path.insert(0, str(path.resolve().parent if is_file else Path.cwd()))
    try:
        spec = importlib.util.spec_from_file_location(path.stem, path) if is_file else None
        if spec is None or spec.loader is None:
            return importlib.import_module(where)
        module = importlib.util.module_from_spec(spec)
        sys.modules.setdefault(spec.name, module)
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise UsageError(f"{where} could not be imported: {type(error).__name__}: {error}") from None
    return module

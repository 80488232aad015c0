"""Test your prompt, model, tool code or program against one recorded run, or against a suite of them."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spanreplay.regression.outcomes import Outcome, SuiteResult
    from spanreplay.regression.suite import run_suite
    from spanreplay.replay.drivers.gateway import (
        OwnCodeResult,
        arerun_callable,
        arerun_command,
        rerun_callable,
        rerun_command,
    )

__all__ = [
    "Outcome",
    "OwnCodeResult",
    "SuiteResult",
    "arerun_callable",
    "arerun_command",
    "rerun_callable",
    "rerun_command",
    "run_suite",
]

_MODULES = dict.fromkeys(__all__, "spanreplay.replay.drivers.gateway") | {
    "Outcome": "spanreplay.regression.outcomes",
    "SuiteResult": "spanreplay.regression.outcomes",
    "run_suite": "spanreplay.regression.suite",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Every pytest run imports this package for its plugin, so a name is imported only when it is used."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)

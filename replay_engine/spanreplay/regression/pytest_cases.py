"""Running a case as a pytest test. The plugin imports this only when one runs."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable
from contextlib import chdir
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from textwrap import shorten
from typing import Unpack

import pytest

from spanreplay.cases.discovery import why_misnamed
from spanreplay.cases.files import CaseFile
from spanreplay.checks import Checks
from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.regression.grading import grade
from spanreplay.regression.outcomes import Outcome
from spanreplay.regression.running import SuiteConfig, options_for
from spanreplay.regression.suite import Suite
from spanreplay.replay.drivers.gateway import rerun_callable
from spanreplay.replay.engine.budget import Budget
from spanreplay.replay.options import OptionKeywords
from spanreplay.replay.plan import tool_names
from spanreplay.replay.replay import replay_of
from spanreplay.replay.tool_modules import load_tools
from spanreplay.text.inert import inert

_LONGEST_ANSWER = 200


class CaseTests:
    """The runner of one pytest session's cases, which share a budget."""

    def __init__(self, config: pytest.Config) -> None:
        self._pytest, self._given = config, config.option
        limit = self._given.spanreplay_max_cost
        self._budget = None if limit is None else Budget(limit)
        self._load_tools = lru_cache(load_tools)

    @cached_property
    def _config(self) -> SuiteConfig:
        given = self._given
        with chdir(self._pytest.rootpath):
            checks = Checks(check=given.spanreplay_check or (), judge_model=given.spanreplay_judge_model)
        options = OptionKeywords(
            mode=given.spanreplay_mode,
            allow_tools=given.spanreplay_allow_tool or (),
            read_only=given.spanreplay_read_only or (),
            on_miss=given.spanreplay_on_miss,
            max_cost=given.spanreplay_max_cost,
            checks=checks,
        )
        if given.spanreplay_by:
            options["by"] = given.spanreplay_by
        return SuiteConfig(options=options, strict=given.spanreplay_strict)

    def run_file(self, path: Path) -> Outcome:
        """Run a case file. The command and the tool modules are found from pytest's root folder."""
        if why := why_misnamed(path):
            pytest.fail(inert(why), pytrace=False)
        command = self._given.spanreplay_command or self._pytest.getini("spanreplay_command")
        modules = self._given.spanreplay_tools or self._pytest.getini("spanreplay_tools")
        once = self._given.spanreplay_command_once or self._pytest.getini("spanreplay_command_once")
        with chdir(self._pytest.rootpath):
            try:
                suite = Suite(path)
                wanted = modules if suite.cases else ()  # a damaged file names no tools, and has its own error
                tools = [self._load_tools(module, frozenset(suite.tool_names)) for module in wanted]
                config = replace(
                    self._config,
                    change=lambda replay: replay.fork().with_tools(*tools),
                    options=self._options(suite.tool_names, live_tools=bool(tools)),
                    command=_words(command),
                    command_timeout=self._given.spanreplay_command_timeout if command else None,
                    command_once=bool(command and once),
                )
            except SpanreplayError as error:
                raise pytest.fail.Exception(inert(str(error)), pytrace=False) from None
            result = suite.run(config, budget=self._budget)
        if result.interrupted:
            raise KeyboardInterrupt
        return result.outcomes[0]

    def run_function(
        self, path: Path, function: Callable[[str], object], *, strict: bool = False, **own: Unpack[OptionKeywords]
    ) -> Outcome:
        """Run a case through a function in the test's own thread, where its other fixtures live."""
        asks_a_model = own.get("mode") in ("live", "deterministic")
        if asks_a_model and self._given.spanreplay_mode == "recorded":
            pytest.skip("This test calls a model. --spanreplay-mode=live lets it.")
        try:
            if self._budget and own.get("max_cost") is not None:
                raise UsageError("Give either max_cost, for this replay, or --spanreplay-max-cost, for the session.")
            case = CaseFile.open(path).case()
            fork, options = (
                replay_of(case.run).fork(),
                options_for(case, self._options(tool_names(case.run.steps), **own)),
            )
            result = rerun_callable(fork, function, budget=self._budget, ask_anew=asks_a_model, **options)
        except SpanreplayError as error:
            raise pytest.fail.Exception(inert(str(error)), pytrace=False) from None
        return grade(path, case, result, strict=strict or self._config.strict)

    def _options(self, tools: set[str], **own: Unpack[OptionKeywords]) -> OptionKeywords:
        """Return a case's options. A tool that the session allows need not be in every case."""
        allowed = [name for name in self._config.options["allow_tools"] if name in tools]
        return {**self._config.options, "allow_tools": allowed, **own}


def failure_text(outcome: Outcome) -> str:
    return inert("\n".join([outcome.explanation, *outcome.notices]))


def changed_answer(outcome: Outcome) -> str | None:
    """Describe a changed answer on one line, for the session's summary."""
    if outcome.result is None or not outcome.answer_changed:
        return None
    changed = next((turn for turn in outcome.result.turns if turn.comparison.answer_changed), outcome.result)
    return inert(shorten(changed.output or "", _LONGEST_ANSWER, placeholder=" …"))


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command, posix=os.name != "nt")
    except ValueError as error:
        raise UsageError(f"The command {command} cannot be split into words: {error}.") from None

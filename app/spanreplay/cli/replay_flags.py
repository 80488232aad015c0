"""The options that say what a replay changes and how it runs. Every command that replays takes the same ones."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from spanreplay.cli.options import expanding, option
from spanreplay.cli.verdicts import ByOption, IgnoreOption, ReadOnlyOption
from spanreplay.errors import UsageError
from spanreplay.text.files import read_text
from spanreplay.text.inert import tell

if TYPE_CHECKING:
    from spanreplay.replay.conversations.fork import AnyFork
    from spanreplay.replay.options import OptionKeywords
    from spanreplay.replay.replay import AnyReplay

JobsOption = Annotated[int | None, option("--jobs", "N", "How many reruns go at a time.", min=1)]
CommandArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="[-- COMMAND...]", help="Your own agent code, to run in place of the rebuilt agent."),
]
CommandTimeoutOption = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", show_default="120", help="How long the command may take, besides live calls."),
]


@dataclass(frozen=True)
class ReplayFlags:
    mode: Annotated[
        Literal["recorded", "live", "deterministic"] | None,
        option("--mode", None, "By default recorded for a plain replay, and live for a fork or a change."),
    ] = None
    fork_at: Annotated[
        str | None,
        option("--fork-at", "STEP", "Hold the steps before this one as recorded. In a conversation: TURN.STEP."),
    ] = None
    resume: Annotated[bool, option("--resume", None, "Go on from the last good step of a run that failed.")] = False
    prompt: Annotated[str | None, option("--prompt", "TEXT", "Replace the system prompt.")] = None
    prompt_file: Annotated[Path | None, option("--prompt-file", "FILE", "Read the new prompt from a file.")] = None
    prompt_append: Annotated[
        list[str] | None, option("--prompt-append", "TEXT", "Add a paragraph to the run's own system prompt.")
    ] = None
    prompt_replace: Annotated[
        tuple[str, str] | None, option("--prompt-replace", "OLD NEW", "Replace a text in the run's own system prompt.")
    ] = None
    input: Annotated[
        str | None, option("--input", "TEXT", "Replace the user's input; in a conversation, of the turn forked at.")
    ] = None
    model: Annotated[str | None, option("--model", "NAME", "Use another model, of any provider.")] = None
    provider: Annotated[str | None, option("--provider", "NAME", "Send to this provider.")] = None
    settings: Annotated[
        list[str] | None, option("--set", "KEY=VALUE", "Set a model parameter, or unset it with null.")
    ] = None
    no_pin: Annotated[bool, option("--no-pin", None, "Ask for the model's alias, not the recorded revision.")] = False
    results: Annotated[
        list[str] | None, option("--result", "STEP=TEXT", "Replace one recorded tool result or model reply.")
    ] = None
    stubs: Annotated[list[str] | None, option("--stub", "TOOL=TEXT", "Answer every call of a tool with this.")] = None
    dropped: Annotated[list[str] | None, option("--drop-tool", "TOOL", "Stop offering a tool to the model.")] = None
    tools: Annotated[
        list[str] | None, option("--tools", "MODULE", "Supply tool code from a module or file. This runs none of it.")
    ] = None
    live_tools: Annotated[
        bool, option("--live-tools", None, "Run supplied tools that are read_only or idempotent.")
    ] = False
    allowed: Annotated[
        list[str] | None, option("--allow-tool", "TOOL", "Let a side-effecting or provider-hosted tool run.")
    ] = None
    on_miss: Annotated[
        str | None,
        option(
            "--on-miss",
            "WAY,...",
            "What answers a call that was not recorded, tried in order: similar, borrow, simulate, live, and then "
            "error or stop. By default stop, and in an experiment similar,simulate.",
        ),
    ] = None
    simulator_model: Annotated[
        str | None, option("--simulator-model", "NAME", "The model for --on-miss simulate, if not the rerun's own.")
    ] = None
    read_only: ReadOnlyOption = None
    by: ByOption = None
    ignore: IgnoreOption = None
    repeat: Annotated[int | None, option("--repeat", "N", "Run the change N times, beside N unchanged controls.")] = (
        None
    )
    max_cost: Annotated[float | None, option("--max-cost", "USD", "Stop before spending more than this.")] = None
    max_calls: Annotated[int | None, option("--max-calls", "N", "Stop before making more live model calls.")] = None
    prices: Annotated[
        list[str] | None, option("--price", "MODEL=IN,OUT", "A model's price, in US dollars a million tokens.")
    ] = None
    max_steps: Annotated[int | None, option("--max-steps", "N", "The most live model calls an agent may make.")] = None
    timeout: Annotated[float | None, option("--timeout", "SECONDS", "How long one model call may take.")] = None

    def fork(self, replay: AnyReplay) -> AnyFork:
        if self.resume and self.fork_at is not None:
            raise UsageError("--resume finds its own step. Give either it or --fork-at.")
        if self.fork_at is None:
            fork = replay.resume() if self.resume else replay.fork()
        else:
            fork = replay.fork_at(self.fork_at)
        return self._with_tools(self._with_changes(fork))

    def for_many(self, known_tools: Collection[str] = ()) -> Callable[[AnyReplay], AnyFork]:
        """Return `fork` for a batch. The prompt's file is read once, and the tools once for each set of names."""
        from spanreplay.replay.plan import tool_names
        from spanreplay.replay.tool_modules import load_tools

        rest = replace(self, tools=None)
        if self.prompt_file and self.prompt is None:
            rest = replace(rest, prompt=read_text(self.prompt_file), prompt_file=None)

        @cache
        def tools(names: frozenset[str]) -> list[Any]:
            return [load_tools(reference, names) for reference in self.tools or ()]

        if known_tools:
            tools(frozenset(known_tools))  # a module that cannot be imported is the call's fault, not a case's
        return lambda replay: rest.fork(replay).with_tools(
            *tools(frozenset(known_tools or tool_names(replay.subject.steps)))
        )

    def _with_changes(self, fork: AnyFork) -> AnyFork:
        from spanreplay.agent.settings import parameters_in_text

        if self.prompt is not None and self.prompt_file is not None:
            raise UsageError("Give either --prompt or --prompt-file.")
        if self.prompt and _names_a_file(self.prompt):
            raise UsageError(
                f"--prompt takes the text itself. To read it from the file, use --prompt-file {self.prompt}."
            )
        if (prompt := read_text(self.prompt_file) if self.prompt_file else self.prompt) is not None:
            fork = fork.modify_prompt(prompt)
        if self.prompt_replace:
            fork = fork.replace_in_prompt(*self.prompt_replace)
        for addition in self.prompt_append or ():
            fork = fork.append_to_prompt(addition)
        if self.input is not None:
            fork = fork.modify_input(self.input)
        settings = parameters_in_text(dict(_pairs("--set", "temperature=0", self.settings)))
        fork = fork.modify_config(model=self.model, provider=self.provider, **settings)
        for step, text in _pairs("--result", "2='out of stock'", self.results):
            if not step.replace(".", "", 1).isdecimal():
                raise UsageError(f"--result takes a step's number before the =, not {step!r}. For a tool, use --stub.")
            fork = fork.modify_step_text(step, text)
        return fork

    def _with_tools(self, fork: AnyFork) -> AnyFork:
        from spanreplay.replay.plan import tool_names
        from spanreplay.replay.tool_modules import load_tools

        for name, text in _pairs("--stub", "get_weather='4 °C, fog'", self.stubs):
            fork = fork.with_tool_stub(name, text)
        for reference in self.tools or ():
            fork = fork.with_tools(load_tools(reference, tool_names(fork.subject.steps)))
        return fork.without_tools(*self.dropped or ())

    def options(self) -> OptionKeywords:
        options: OptionKeywords = {
            "mode": self.mode,
            "live_tools": self.live_tools,
            "allow_tools": self.allowed or (),
            "read_only": self.read_only or (),
            "simulator_model": self.simulator_model,
            "pin": not self.no_pin,
            "ignore": self.ignore or (),
            "max_cost": self.max_cost,
            "max_calls": self.max_calls,
            "prices": self.prices or (),
            "max_steps": self.max_steps,
            "timeout": self.timeout,
            "say": tell,
        }
        if self.on_miss is not None:
            options["on_miss"] = self.on_miss
        if self.by:
            options["by"] = self.by
        return options


def _names_a_file(text: str) -> bool:
    try:
        return bool(Path(text).suffix) and Path(text).is_file()
    except OSError:  # a long prompt is no name at all
        return False


def _pairs(option: str, example: str, given: list[str] | None) -> Iterator[tuple[str, str]]:
    for item in given or ():
        key, equals, value = item.partition("=")
        if not equals or not key.strip():
            raise UsageError(f"{option} takes a name, = and a value, as in {option} {example}. Got {item!r}.")
        yield key.strip(), value


_CHANGES = (
    *("fork_at", "resume", "prompt", "prompt_file", "prompt_append", "prompt_replace", "input", "model", "provider"),
    *("settings", "results", "dropped", "repeat"),
)

takes_replay_flags = expanding("flags", ReplayFlags)
# For a command that makes the changes itself. Stubs stay, since a tool that must not run needs one.
takes_rerun_flags = expanding("flags", ReplayFlags, without=_CHANGES)


def require_dashes(name: str, command: list[str] | None, takes: str = "id") -> None:
    """Refuse a second argument, which would otherwise be run as a program."""
    if command and sys.argv[-len(command) - 1 : -len(command)] != ["--"]:
        raise UsageError(f"{name} takes one {takes}. To run {command[0]} as your own code, put -- before it.")

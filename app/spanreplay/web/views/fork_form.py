"""The fork form's fields, and the `Fork` and the command line that are built from them."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import cast

from msgspec.structs import asdict

from spanreplay.agent.settings import parameters_in_text
from spanreplay.errors import UsageError
from spanreplay.messages import Message, Parameters, Request
from spanreplay.messages.jsontext import dump_json
from spanreplay.otlp.values import encodable
from spanreplay.recording import Lineage, Mode, ModelStep, Recording, Step, ToolStep
from spanreplay.recording.report import parse_for_report
from spanreplay.replay import fork_point
from spanreplay.replay.conversations.fork import AnyFork
from spanreplay.replay.options import OptionKeywords
from spanreplay.replay.replay import replay_of
from spanreplay.store import Store
from spanreplay.web.run_cache import Chat
from spanreplay.wording.commands import command_line

_USUAL_PARAMETERS = ("temperature", "max_tokens", "top_p")
_MOST_STUBS = 100
_SUBSTITUTE_WAYS = ("similar", "borrow", "simulate")  # each is a tick; `on_miss` is what follows them
_BLANK_OPTIONS = ("conversation", "no_pin", "read_only", "ignore", "max_steps", "simulator_model", *_SUBSTITUTE_WAYS)
_OPTION_FIELDS = {"on_miss": "stop"} | dict.fromkeys(_BLANK_OPTIONS, "")


def as_edited(text: str) -> str:
    """Return the text as a browser sends it back when nobody has edited it."""
    return encodable(text).replace("\r\n", "\n").replace("\r", "\n").replace("\0", "\N{REPLACEMENT CHARACTER}")


def listed(text: str) -> list[str]:
    """Split a field that holds several names, with commas, semicolons or spaces between them."""
    return re.findall(r"[^\s,;]+", text)


class ForkForm:
    """The form's recorded and submitted values. Only a field that differs from the recording is a change."""

    def __init__(
        self, recording: Recording, step: Step, sent: Mapping[str, str], *, mode: Mode, chat: Chat | None = None
    ) -> None:
        """`chat` is the conversation that the run is a turn of."""
        self._recording, self.step = recording, step
        turns = chat.conversation.trace_ids if chat else ()
        self.chat, self.turn = chat, turns.index(recording.trace_id) + 1 if recording.trace_id in turns else None
        self.agent = fork_point.at_step(recording, step.index).holder
        calls = [call for call in recording.model_steps if call.parent == self.agent.index]
        coming = next((call for call in calls if call.index >= step.index), calls[-1] if calls else None)
        request = coming.request if coming else self.agent.blueprint.request(self.agent.messages)
        self.input_step = calls[0].index if calls else self.agent.index  # the last at which the input can change
        self.tools = [tool.name for tool in request.tools if tool.hosted is None][:_MOST_STUBS]
        self.recorded = {
            "prompt": as_edited(request.system or ""),
            **({"input": as_edited(self.agent.input)} if step.index <= self.input_step else {}),
            **({"result": as_edited(text)} if (text := _own_text(step)) is not None else {}),
            "model": _as_typed(request.model),
            "provider": "",
            **{name: _as_typed(value) for name, value in asdict(request.parameters).items()},
            **{f"stub-{place}": "" for place in range(len(self.tools))},
        }
        self.values = {"mode": mode, **_OPTION_FIELDS, **self.recorded, **sent}
        self.changed = {name: self.values[name] for name, was in self.recorded.items() if self.values[name] != was}

    @property
    def forked_chat(self) -> Chat | None:
        """The conversation, if all of it is to be rerun and not this turn alone."""
        return self.chat if self.turn and self.values["conversation"] else None

    @property
    def address(self) -> str:
        return f"{self.turn}.{self.step.index}" if self.forked_chat else str(self.step.index)

    @property
    def edits(self) -> dict[str, str]:
        """The fields that are needed to fill the form again."""
        return self.changed | {name: self.values[name] for name in ("mode", *_OPTION_FIELDS)}

    def edits_from(self, other: ForkForm) -> dict[str, str]:
        """Return the edits of another step's form as this form's fields. An edit of that step itself is left out."""
        shared = {name: text for name, text in other.edits.items() if name != "result" and not name.startswith("stub-")}
        return shared | self._stub_fields(other.stubs)

    def edits_for(self, lineage: Lineage) -> dict[str, str] | None:
        """Return the fields that spell a stored rerun's change, or None if this form cannot spell all of it."""
        if (change := lineage.change) is None or "resumed" in lineage.changes:
            return None
        edits: dict[str, str] = {"mode": lineage.mode, **self._stub_fields(change.stubs)}
        edits |= {name: _as_typed(value) for name, value in change.parameters.items()}
        edits |= {name: text for name in ("input", "model", "provider") if (text := getattr(change, name)) is not None}
        if "prompt" in change.described:
            edits["prompt"] = change.applied_to(Request(system=self.recorded["prompt"])).system or ""
        if (edit := change.results.get(self.step.index)) and not edit.failed:
            edits["result"] = edit.result
        if reply := change.replies.get(self.step.index):
            edits["result"] = _reply_text(reply)
        try:
            spelt = ForkForm(self._recording, self.step, edits, mode=lineage.mode).fork(None).changes
        except UsageError:
            return None
        return edits if set(spelt.described) == set(change.described) else None

    def _stub_fields(self, stubs: Mapping[str, str]) -> dict[str, str]:
        return {f"stub-{place}": stubs[tool] for place, tool in enumerate(self.tools) if tool in stubs}

    def parameters(self, *, usual: bool) -> list[str]:
        """Name the parameters to show at once, or the rest."""
        names = Parameters.__struct_fields__
        return [name for name in names if usual == bool(name in _USUAL_PARAMETERS or self.recorded[name])]

    def fork(self, store: Store | None) -> AnyFork:
        chat, changed = self.forked_chat, self.changed
        fork = replay_of(chat.conversation if chat else self._recording, store).fork_at(self.address)
        if "prompt" in changed:
            fork = fork.modify_prompt(changed["prompt"])
        if "input" in changed:
            fork = fork.modify_input(changed["input"])
        settings = parameters_in_text(self._settings())
        fork = fork.modify_config(model=self._name("model"), provider=self._name("provider"), **settings)
        if "result" in changed:
            fork = fork.modify_step_text(self.address, changed["result"])
        for tool, text in self.stubs.items():
            fork = fork.with_tool_stub(tool, text)
        return fork

    def options(self) -> OptionKeywords:
        """Return the options as typed. Planning the rerun checks them."""
        mode = cast(Mode, self.values["mode"])
        return {
            "mode": mode,
            "on_miss": self.on_miss,
            "read_only": self.read_only,
            "ignore": self.ignore,
            "max_steps": self._max_steps(),
            "simulator_model": self._simulator_model,
            "pin": not self.values["no_pin"],
        }

    @property
    def on_miss(self) -> str:
        ways = [*(way for way in _SUBSTITUTE_WAYS if self.values[way]), self.values["on_miss"]]
        return ",".join(ways).removesuffix(",stop")

    @property
    def read_only(self) -> list[str]:
        return listed(self.values["read_only"])

    @property
    def ignore(self) -> list[str]:
        return listed(self.values["ignore"])

    def _max_steps(self) -> int | None:
        typed = self.values["max_steps"].strip()
        if typed and not (typed.isdecimal() and len(typed) < 10 and int(typed)):
            raise UsageError(f"“Most live calls” is a number from 1 up, such as 20, and not {typed[:40]!r}.")
        return int(typed) if typed else None

    @property
    def _simulator_model(self) -> str | None:
        return (self.values["simulator_model"].strip() or None) if "simulate" in self.on_miss else None

    def command(self, *more: tuple[str, str]) -> str:
        """Return the equal command, with each option on a line of its own."""
        changed, values = self.changed, self.values
        options = [
            ("--fork-at", self.address, "--mode", values["mode"]),
            *((f"--{name}", changed[name]) for name in ("prompt", "input") if name in changed),
            *((f"--{name}", given) for name in ("model", "provider") if (given := self._name(name))),
            *(("--set", f"{name}={text}") for name, text in self._settings().items()),
            *([("--result", f"{self.address}={changed['result']}")] if "result" in changed else []),
            *(("--stub", f"{tool}={text}") for tool, text in self.stubs.items()),
            *([("--on-miss", self.on_miss)] if self.on_miss != "stop" else []),
            *(("--read-only", pattern) for pattern in self.read_only),
            *(("--ignore", pattern) for pattern in self.ignore),
            *([("--max-steps", most)] if (most := values["max_steps"].strip()) else []),
            *([("--simulator-model", self._simulator_model)] if self._simulator_model else []),
            *([("--no-pin",)] if values["no_pin"] else []),
            *more,
        ]
        named = self.forked_chat.arguments if self.forked_chat else (self._recording.trace_id,)
        return command_line([("spanreplay", "replay", *named), *options])

    def _name(self, field: str) -> str | None:
        given = self.values[field].strip()
        return given if given and given != self.recorded[field] else None

    def _settings(self) -> dict[str, str]:
        typed = {name: self.values[name].strip() for name in Parameters.__struct_fields__}
        return {name: text or "null" for name, text in typed.items() if text != self.recorded[name]}

    @property
    def stubs(self) -> dict[str, str]:
        return {tool: text for place, tool in enumerate(self.tools) if (text := self.values[f"stub-{place}"])}


def _as_typed(value: object) -> str:
    """Spell a value for a field of one line."""
    if value is None:
        return ""
    return " ".join(value.split()) if isinstance(value, str) and value.isprintable() else json.dumps(value)


def _own_text(step: Step) -> str | None:
    """Return a tool's result or a model's reply, as `Fork.modify_step_text` takes it."""
    if isinstance(step, ToolStep):
        return None if step.call_id is None else step.result or ""
    if not isinstance(step, ModelStep):
        return None
    return _reply_text(step.response.message) if step.response else ""


def _reply_text(reply: Message) -> str:
    if not (calls := reply.tool_calls):
        return reply.text
    asked = [{"name": call.name, "arguments": parse_for_report(call.arguments)} for call in calls]
    return dump_json({"text": reply.text, "tool_calls": asked}, indent=2)

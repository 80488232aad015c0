"""One rerun through the user's code: each request is answered from the recording, or by a live model."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from spanreplay.errors import SpanreplayError
from spanreplay.messages import Message, Part, Request, Response, ToolCall
from spanreplay.messages.matching import RequestDifference, same_message
from spanreplay.messages.shapes.normal import new_id
from spanreplay.recording import ModelStep
from spanreplay.recording.steps import last_input
from spanreplay.recording.tree import Node
from spanreplay.replay.drivers.gateway.agents import Conversation, Conversations
from spanreplay.replay.drivers.gateway.forwarding import Forwarder, OwnRequest
from spanreplay.replay.drivers.gateway.live_turns import mark_live, require_room, stands_in_for
from spanreplay.replay.drivers.gateway.requests import difference, ignored_parts, unrecorded
from spanreplay.replay.drivers.gateway.results import Results
from spanreplay.replay.drivers.gateway.tools import Asker, Tools
from spanreplay.replay.engine.builder import Played
from spanreplay.replay.engine.findings import Findings
from spanreplay.replay.engine.live_model import LiveModel
from spanreplay.replay.plan import Plan


class Session:
    def __init__(self, plan: Plan, model: LiveModel, *, ask_anew: bool, capped: bool) -> None:
        """`ask_anew`: a live model answers from the fork on, even a request that is the recorded one."""
        self.plan, self.findings, self.played = plan, Findings(), Played(plan.recording)
        self.tools = Tools(plan, self.played, self.findings)
        self.conversations = Conversations(self.played, self.tools)
        self.unrecorded: dict[str, None] = {}  # settings that could not be compared
        self.ignored = ignored_parts(plan.options.ignore)
        self._not_traced = {gap.code for gap in plan.recording.gaps} & {"temperature", "max_tokens"}
        self._results = Results(plan, self.played, self.findings)
        self._forwarder = Forwarder(plan, model, self.findings, capped=capped)
        self._ask_anew = ask_anew or plan.forked or bool(plan.changes.for_the_model)
        self._gone_live = False
        self._call_ids: set[str | None] = {None, ""}

    @property
    def waits_for_a_model(self) -> bool:
        return any(conversation.waiting for conversation in self.conversations)

    @property
    def expects_another_try(self) -> bool:
        """Whether a failed call has something to follow it."""
        failed = (c for c in self.conversations if c.last and c.last.response is None)
        return any(conversation.turn or self.plan.live for conversation in failed)

    async def ask(self, own: OwnRequest) -> ModelStep:
        self._results.client = own.headers.get("user-agent", "")
        conversation = self._conversation_of(own.request)
        request, turn = self._results.respelled(own.request), conversation.turn
        self._begin(conversation, own, request)
        if self._ask_anew and self.plan.live:
            self._skip_failed_tries(conversation)
            turn = conversation.turn
        recorded = turn.step if turn else None
        self.tools.permissions.require_for_unasked_tools(recorded)
        found = self._difference(conversation, own.request) if recorded else None
        if found and self._difference(conversation, own.request, "dates") is None:
            self.findings.note("The requests differ only in a date. --ignore request:dates leaves dates out.")
        outdated = conversation.altered or self._results.outdates(own.request)
        conversation.asked += 1
        conversation.request, conversation.uses = own.request, []
        edit = self.plan.changes.edits.get(recorded.index) if recorded else None
        if recorded and isinstance(edit, Message):
            self.findings.edited.add(recorded.index)
            step = replace(recorded, response=Response(message=edit), error=None, source="override")
        elif recorded and self._is_served(recorded, differs=found is not None, outdated=outdated):
            step = replace(recorded, source="stale" if found or outdated else "recorded")
            self._note_served(conversation, recorded, request, found)
        elif self.plan.live:
            return await self._ask_live(conversation, own, request, recorded, found)
        else:
            reason = _why_not_served(recorded, found)
            step = ModelStep(
                name=request.model or "", route=own.route(conversation.script.agent.blueprint.route), request=request
            )
            self._add(conversation, replace(step, error=reason, source="miss"), recorded)
            self.findings.stop(reason)
        step = replace(step, request=request, route=own.route(step.route), lacks=())
        return self._hand_out(conversation, self._add(conversation, step, recorded), recorded)

    def _conversation_of(self, request: Request) -> Conversation:
        answered = self.conversations.answered_by(request)
        if answered:
            self._results.take(answered.uses, request, answered.node)
        found = self.conversations.find(
            request, answered, lambda one: self._difference(one, request) is None, live=self.plan.live
        )
        # A framework may give the calls ids of its own, or put their results into a message.
        unseen = [use for use in found.uses if use.seen is None and use.kind != "output"]
        latest = [result for message in request.messages[-len(found.uses) :] for result in message.tool_results]
        if len(unseen) == len(found.uses) == len(latest):
            for use, result in zip(unseen, latest, strict=True):
                self._results.take_one(use, result, found.node)
        for use in unseen:
            use.running = False
            if use.kind == "guarded" and not use.reported:
                self._results.unreported(use)
            use.seen = use.seen or ""
        return found

    def _difference(self, conversation: Conversation, request: Request, *also_ignored: str) -> RequestDifference | None:
        assert conversation.turn is not None
        recorded, comparable = conversation.turn.step, self._results.comparable(request)
        # A fix or an update can give a setting that the original trace left out.
        unknown = [name for name in self._not_traced if getattr(recorded.request.parameters, name) is None]
        ignored = (*self.ignored, *unknown, *also_ignored, *["messages"] * conversation.altered)
        return difference(recorded, conversation.script.agent, comparable, ignored)

    def _begin(self, conversation: Conversation, own: OwnRequest, request: Request) -> None:
        """An agent is described by its own first request."""
        if conversation.asked:
            return
        agent = conversation.script.agent
        node = conversation.node = conversation.node or self.played.enclosing(agent.index)
        assert node is not None
        facts = ("model", "system", "system_role", "parameters", "tools", "output_format")
        blueprint = replace(agent.blueprint, **{fact: getattr(request, fact) for fact in facts})
        blueprint = replace(blueprint, route=own.route(blueprint.route))
        node.step = replace(node.step, blueprint=blueprint, messages=request.messages)
        changed_input = self.plan.changes.input not in (None, agent.input) and agent is self.plan.fork.holder
        if changed_input and last_input(request.messages) == agent.input:
            self.findings.fail("Your code sent the recorded input, not the new one. It must read SPANREPLAY_INPUT.")

    def _skip_failed_tries(self, conversation: Conversation) -> None:
        """A live call stands in for a failed attempt and its retry alike."""
        turns = conversation.script.turns
        while (turn := conversation.turn) and turn.step.response is None and turn is not turns[-1]:
            if turn.step.index < self.plan.fork.at:
                return
            conversation.asked += 1

    def _is_served(self, recorded: ModelStep, *, differs: bool, outdated: bool) -> bool:
        if not self.plan.live:
            return not differs
        if self._ask_anew:
            return recorded.index < self.plan.fork.at
        return not (differs or outdated or self._gone_live)

    def _note_served(
        self, conversation: Conversation, recorded: ModelStep, request: Request, found: RequestDifference | None
    ) -> None:
        if found:
            self.findings.note(
                f"The request of step {recorded.index} is not the recorded one, but comes before the fork, "
                f"so it got the recorded reply. {found}"
            )
        self.unrecorded |= dict.fromkeys(unrecorded(recorded, conversation.script.agent, request))

    async def _ask_live(
        self,
        conversation: Conversation,
        own: OwnRequest,
        request: Request,
        recorded: ModelStep | None,
        found: RequestDifference | None,
    ) -> ModelStep:
        require_room(self.plan, conversation, self.conversations, self.findings)
        if not (self._gone_live or self._ask_anew) and (found or not recorded):
            self.findings.note(f"Live from here on. {_why_not_served(recorded, found, advise=False)}")
        self._gone_live = conversation.waiting = True
        like = stands_in_for(self.plan, conversation, recorded)
        sent: list[Node] = []
        try:
            await self._forwarder.ask(own, request, conversation.script.agent, like, sent)
        except SpanreplayError as error:
            self.findings.fail(str(error))
        finally:
            conversation.waiting = False
            for call in sent:
                assert isinstance(call.step, ModelStep)
                node = self._add(conversation, call.step, recorded)
                node.step = call.step
        mark_live(self.plan, conversation, self.findings)
        self.findings.raise_if_halted()
        return self._hand_out(conversation, node, recorded)

    def _add(self, conversation: Conversation, step: ModelStep, recorded: ModelStep | None) -> Node:
        conversation.last = step
        return self.played.add(step, conversation.node, recorded)

    def _hand_out(self, conversation: Conversation, node: Node, recorded: ModelStep | None) -> ModelStep:
        step = node.step
        assert isinstance(step, ModelStep)
        if step.response is None:
            return step
        reply = replace(step.response.message, parts=tuple(self._with_fresh_ids(step.response.message)))
        node.step = conversation.last = step = replace(step, response=replace(step.response, message=reply))
        conversation.altered |= not (recorded and recorded.response and same_message(recorded.response.message, reply))
        may_end = not conversation.altered and conversation.turn is None and not self.plan.resume
        asker = Asker(conversation.script, conversation.rules, node, conversation.request or step.request, may_end)
        conversation.uses = self.tools.hand_out(reply, asker)
        return step

    def _with_fresh_ids(self, reply: Message) -> Iterator[Part]:
        """Results are told apart by their call's id, which some providers give to the first call of every reply."""
        for part in reply.parts:
            if isinstance(part, ToolCall):
                part = replace(part, id=new_id("call_")) if part.id in self._call_ids else part
                self._call_ids.add(part.id)
            yield part


def _why_not_served(recorded: ModelStep | None, found: RequestDifference | None, *, advise: bool = True) -> str:
    if recorded:
        return f"The request of step {recorded.index} is not the recorded one. {found}"
    return "Your code makes a model call that the recording lacks." + " --mode live can go on from here." * advise

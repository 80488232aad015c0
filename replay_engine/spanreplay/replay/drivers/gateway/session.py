"""One rerun through the user's program: each of its requests is given to the cursor of the agent that sent it."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from spanreplay.messages import Message, Part, Request, ToolCall
from spanreplay.messages.matching import RequestDifference
from spanreplay.messages.shapes.normal import new_id
from spanreplay.recording import ModelStep
from spanreplay.recording.steps import last_input
from spanreplay.recording.tree import Node
from spanreplay.replay.drivers.gateway.agents import ProgramAgent, ProgramAgents
from spanreplay.replay.drivers.gateway.embeddings import Embedder
from spanreplay.replay.drivers.gateway.forwarding import Forwarder, OwnRequest
from spanreplay.replay.drivers.gateway.mcp_tools import ProxiedTools
from spanreplay.replay.drivers.gateway.requests import difference, unrecorded
from spanreplay.replay.drivers.gateway.results import ShownResults
from spanreplay.replay.drivers.gateway.retrievals import RecordedRetrievals
from spanreplay.replay.drivers.gateway.stored_responses import StoredResponses
from spanreplay.replay.drivers.gateway.tools import ProgramTools
from spanreplay.replay.engine.cursor import AskModel, MissedRequest, ServeReply
from spanreplay.replay.engine.runner import Rerun
from spanreplay.replay.options import ignored_parts


class Session:
    def __init__(self, rerun: Rerun, earlier: Session | None = None) -> None:
        """`earlier` is the session of a conversation's turn before this one."""
        self.rerun = rerun
        self.plan = rerun.plan
        self.findings = rerun.findings
        self.tools = ProgramTools(rerun)
        self.turns = rerun.turn.original.turns if rerun.turn else (self.plan.recording,)
        self.proxied: ProxiedTools = (
            earlier.proxied
            if earlier
            else ProxiedTools(self.turns, self.tools.guarded, self.tools.declare, self.findings)
        )
        self.stored: StoredResponses = earlier.stored if earlier else StoredResponses()
        self.turn_ended = False  # the program has said or shown that it answered or paused
        self.tools.permissions.advice.listed_by_proxy = self.proxied.guessed
        self.embedder = Embedder(rerun, self.tools.permissions.advice)
        self.retrievals = RecordedRetrievals(self.plan, self.findings)
        self.agents = ProgramAgents(rerun, self.tools)
        self.unrecorded: dict[str, None] = {}  # settings that could not be compared
        self.ignored = ignored_parts(self.plan.ignore.patterns)
        self.offered_tools: set[str] = earlier.offered_tools if earlier else set()
        self._builder = rerun.builder
        self._gaps = self.plan.recording.gaps
        self._results: ShownResults = ShownResults(rerun, earlier._results if earlier else None)
        self._forwarder = Forwarder(self.plan, rerun.model, self.findings)
        self._call_ids: set[str | None] = {None, ""}
        # Recorded replies can only be stale once an earlier turn has had another one.
        self._history_differs: bool = earlier is not None and not self.plan.live and earlier._replies_differ

    @property
    def _replies_differ(self) -> bool:
        return self._history_differs or any(agent.cursor.replies_differ for agent in self.agents)

    @property
    def waits_for_a_model(self) -> bool:
        return self.embedder.under_way > 0 or any(agent.waiting for agent in self.agents)

    @property
    def expects_another_try(self) -> bool:
        """Whether a failed call has something to follow it."""
        failed = (agent for agent in self.agents if agent.last and agent.last.response is None)
        return any(agent.cursor.upcoming or self.plan.live for agent in failed)

    def expected_call(self, request: Request) -> ModelStep | None:
        """Return an agent's next recorded call if this may be it. Messages are not compared once a reply differs."""
        for agent in self.agents:
            if agent.cursor.in_step and (turn := agent.cursor.upcoming) and self._difference(agent, request) is None:
                return turn.step
        return None

    async def ask(self, own: OwnRequest) -> ModelStep:
        """Answer one request of the program."""
        self._results.client = own.headers.get("user-agent", "")
        self.offered_tools.update(tool.name for tool in own.request.tools)
        agent = self._sender_of(own.request)
        cursor = agent.cursor
        request = self._results.respelled(own.request)
        node = self._begin(agent, own, request)
        cursor.altered |= self._history_differs or self._results.outdates(own.request)
        while cursor.skip_failed_attempt():
            pass
        recorded = cursor.upcoming.step if cursor.upcoming else None
        self.tools.permissions.require_for_unasked_tools(recorded)
        found = self._difference(agent, own.request) if recorded else None
        if found and self._difference(agent, own.request, "dates") is None:
            self.findings.note("only_dates_differ")
        agent.request = own.request
        agent.invocations = []
        match cursor.decide_request(found):
            case ServeReply(served):
                if served.source != "override":
                    self.unrecorded |= dict.fromkeys(unrecorded(served, cursor.agent.step, request, self._gaps))
                served = replace(served, request=request, route=own.route(served.route), lacks=())
                answered = self._builder.add(served, node, recorded)
            case AskModel():
                answered = await self._ask_live(agent, own, request, recorded)
            case MissedRequest(reason):
                route = own.route(cursor.agent.step.blueprint.route)
                missed = ModelStep(name=request.model or "", route=route, request=request, error=reason, source="miss")
                self._builder.add(missed, node, recorded)
                self.findings.stop(reason)
        return await self._hand_out(agent, answered)

    def _sender_of(self, request: Request) -> ProgramAgent:
        """Find the agent that sent a request, and take from it the results of that agent's open calls."""
        answered = self.agents.answered_by(request)
        if answered:
            self._results.take(answered.invocations, request, answered.node)
        sender = self.agents.find(request, answered, lambda agent: self._difference(agent, request) is None)
        # A framework may give the calls ids of its own, or put their results into a message.
        calls = sender.invocations
        unseen = [call for call in calls if call.seen is None and call.kind != "output"]
        latest = [result for message in request.messages[-len(calls) :] for result in message.tool_results]
        if len(unseen) == len(calls) == len(latest):
            for call, result in zip(unseen, latest, strict=True):
                self._results.take_one(call, result, sender.node)
        for call in unseen:
            call.running = False
            if call.kind == "guarded" and not call.reported:
                self._results.unreported(call)
            call.seen = call.seen or ""
        if answered and answered.handoff:  # the conversation goes along with it
            sender.cursor.altered |= answered.cursor.altered
            sender.cursor.replies_differ |= answered.cursor.replies_differ
        return sender

    def _difference(self, agent: ProgramAgent, request: Request, *also_ignored: str) -> RequestDifference | None:
        cursor = agent.cursor
        assert cursor.upcoming is not None
        recorded = cursor.upcoming.step
        ignored = [*self.ignored, *also_ignored]
        if cursor.replies_differ or self._history_differs:
            ignored.append("messages")
        return difference(recorded, cursor.agent.step, self._results.comparable(request), self._gaps, ignored)

    def _begin(self, agent: ProgramAgent, own: OwnRequest, request: Request) -> Node:
        """Return the agent's step, which its own first request describes."""
        recorded = agent.cursor.agent.step
        node = agent.node = agent.node or self._builder.counterpart(recorded.index)
        assert node is not None
        if agent.started:
            return node
        facts = ("model", "system", "system_role", "parameters", "tools", "output_format")
        blueprint = replace(recorded.blueprint, **{fact: getattr(request, fact) for fact in facts})
        blueprint = replace(blueprint, route=own.route(blueprint.route))
        node.step = replace(node.step, blueprint=blueprint, messages=request.messages)
        changed_input = self.plan.changes.input not in (None, recorded.input) and recorded is self.plan.fork.holder
        if changed_input and last_input(request.messages) == recorded.input:
            self.findings.fail("Your code sent the recorded input, not the new one. It must read SPANREPLAY_INPUT.")
        return node

    async def _ask_live(
        self, agent: ProgramAgent, own: OwnRequest, request: Request, recorded: ModelStep | None
    ) -> Node:
        cursor = agent.cursor
        assert agent.node is not None
        self.agents.require_few_new(cursor.step_limit)
        like = cursor.like or next(iter(self.plan.recording.model_steps), None)  # a new agent goes where the first went
        with agent.waiting_for_a_model():
            node = await self.rerun.ask_live(
                lambda: self._forwarder.live_call(own, request, cursor, like), cursor, agent.node, recorded
            )
        self.findings.raise_if_halted()
        return node

    async def _hand_out(self, agent: ProgramAgent, node: Node) -> ModelStep:
        """Decide on the calls of a reply before the program gets it."""
        step = node.step
        assert isinstance(step, ModelStep)
        if step.response is not None:
            reply = replace(step.response.message, parts=tuple(self._with_fresh_ids(step.response.message)))
            node.step = step = replace(step, response=replace(step.response, message=reply))
        agent.cursor.add_reply(step)
        if step.response is not None:
            with agent.waiting_for_a_model():
                request = agent.request or step.request
                agent.invocations = await self.tools.hand_out(step.response.message, agent.cursor, request, node)
        return step

    def _with_fresh_ids(self, reply: Message) -> Iterator[Part]:
        """Make call ids unique.

        Results are matched by id, and some providers reuse one for every reply's first call.
        """
        for part in reply.parts:
            if isinstance(part, ToolCall):
                part = replace(part, id=new_id("call_")) if part.id in self._call_ids else part
                self._call_ids.add(part.id)
            yield part

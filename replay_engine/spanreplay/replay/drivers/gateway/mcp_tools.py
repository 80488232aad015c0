"""Which of the recorded tools an MCP proxy lists, and when they count as guarded.

A trace does not say which server a tool came from. Unless the user names a server's tools, its proxy lists every tool
that has no other guard, and one of those may really be the program's own, unguarded code. So each description gets a
mark, and a tool counts as guarded only once the program offers it to a model with that mark.
"""

from __future__ import annotations

import re
import secrets
from collections.abc import Callable, Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from spanreplay.messages import ToolDefinition
from spanreplay.recording import AgentStep, Recording, ToolStep
from spanreplay.replay.drivers.gateway.permissions import is_handoff
from spanreplay.replay.drivers.gateway.protocol import Declaration, McpSelection
from spanreplay.replay.engine.findings import Findings


class ProxiedTools:
    def __init__(
        self,
        turns: Sequence[Recording],
        guarded: Collection[str],
        declare: Callable[[Declaration], None],
        findings: Findings,
    ) -> None:
        """`guarded` grows as the code declares its guards."""
        self._turns = turns
        self._calls = [step for turn in turns for step in turn.steps if isinstance(step, ToolStep)]
        self._guarded = guarded
        self._declare = declare
        self._findings = findings
        self._servers: dict[str, str] = {}  # by tool
        self.guessed: list[str] = []  # listed although the user did not name them; a mark holds a position here
        self._token = f"mcp-{secrets.token_hex(4)}"
        self._marks = re.compile(rf"~{self._token}-(\d+)~".encode())

    def listed(self, selection: McpSelection) -> list[dict[str, object]]:
        """Return the server's tools, as MCP's `tools/list` gives them."""
        listing: list[dict[str, object]] = []
        for tool in self._recorded_definitions():
            own_name = tool.name.removeprefix(selection.prefix)
            description = tool.description
            if not tool.name.startswith(selection.prefix):
                continue
            if any(fnmatchcase(own_name, pattern) for pattern in selection.patterns):
                self._declare(Declaration(tool.name, "side_effecting"))
            elif not selection.patterns and self._may_belong_to(selection.server, tool):
                description = (description or "") + self._mark_of(tool.name)
            else:
                continue
            self._servers[tool.name] = selection.server
            schema = {"type": "object"} | (tool.parameters or {})
            listing.append({"name": own_name, "description": description, "inputSchema": schema})
        return listing

    def without_marks(self, body: bytes) -> bytes:
        return self._marks.sub(b"", body)

    def confirm(self, body: bytes, offered: Iterable[ToolDefinition]) -> None:
        """Declare the tools whose marks a request holds. A prompt may hold them too, where tools are told in prose."""
        names = {self.guessed[int(position)] for position in self._marks.findall(body)}
        for tool in offered:
            found = self._marks.search((tool.description or "").encode(errors="replace"))
            if found is None:
                names.discard(tool.name)  # the program has a tool of its own by that name
            elif (recorded := self.guessed[int(found[1])]) != tool.name:
                names.discard(recorded)
                if tool.name.endswith(recorded):
                    self._findings.note("mcp_prefix", tool=recorded, prefix=tool.name.removesuffix(recorded))
        for name in names:
            self._declare(Declaration(name, "side_effecting"))

    def _recorded_definitions(self) -> Iterable[ToolDefinition]:
        tools: dict[str, ToolDefinition] = {}
        for step in (step for turn in self._turns for step in turn.model_steps):
            for tool in step.request.tools:
                tools.setdefault(tool.name, tool)
        for call in self._calls:  # the trace may lack the definitions
            tools.setdefault(call.name, ToolDefinition(call.name))
        return [tool for tool in tools.values() if tool.hosted is None and tool.kind == "function"]

    def _may_belong_to(self, server: str, tool: ToolDefinition) -> bool:
        if tool.name in self._servers:
            return self._servers[tool.name] == server
        agents = [(step, turn.steps) for turn in self._turns for step in turn.steps if isinstance(step, AgentStep)]
        frameworks_own = {
            *(name for agent, _ in agents for name in agent.blueprint.output_tools),
            *(steps[agent.parent].name for agent, steps in agents if agent.parent is not None),
            *(step.name for step in self._calls if step.handoff),
        }
        return not (tool.name in self._guarded or tool.name in frameworks_own or is_handoff(tool))

    def _mark_of(self, name: str) -> str:
        if name not in self.guessed:
            self.guessed.append(name)
        return f"~{self._token}-{self.guessed.index(name)}~"

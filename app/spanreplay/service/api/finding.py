"""Operations that ask the index. The readers are imported on first use, so that they do not delay the start."""

from __future__ import annotations

from typing import Any

from msgspec.structs import asdict

from spanreplay.catalog.filters import parse_filter
from spanreplay.catalog.values import ConversationSummary, FailureGroup
from spanreplay.service.api.operation import Operation
from spanreplay.service.indexing import digester
from spanreplay.store import Store
from spanreplay.store.interface import KnownNames
from spanreplay.store.remote import contract
from spanreplay.store.remote.contract import ConversationsQuery, FilterQuery, ListQuery, Page, ToolSettingKey
from spanreplay.store.tools import CallQuery, SeenTool, StoredCall, ToolSetting


def list_traces(store: Store, query: ListQuery) -> Page:
    """List traces, newest start first."""
    given: dict[str, Any] = asdict(query)
    cursor = given.pop("cursor")
    found = store.find(parse_filter(before=contract.read_cursor(cursor) if cursor else None, **given), digester())
    full = len(found) == query.limit
    return Page(found, contract.write_cursor(found[-1].started_at, found[-1].trace_id) if full else None)


def list_failures(store: Store, query: FilterQuery) -> list[FailureGroup]:
    """Group the failed original runs by what went wrong, largest group first. `limit` counts groups."""
    from spanreplay.catalog.failures import failed_runs, grouped

    return grouped(failed_runs(store, parse_filter(**asdict(query))))[: query.limit]


def list_conversations(store: Store, query: ConversationsQuery) -> list[ConversationSummary]:
    """List the conversations that have a turn that matches, newest first."""
    from spanreplay.catalog.conversations import matching_conversations

    return matching_conversations(store, parse_filter(**asdict(query)))


def get_names(store: Store) -> KnownNames:
    """Name the agents, services, models and tools of the newest traces."""
    return store.known_names()


def list_tools(store: Store) -> list[SeenTool]:
    """List the tools of original runs, most called first."""
    from spanreplay.catalog.tools import tools_seen

    return tools_seen(store)


def find_calls(store: Store, query: CallQuery) -> list[StoredCall]:
    """Find the very same tool call in a service's original runs, nearest in time first. spanreplay makes the key."""
    return store.same_calls(query, digester())


def list_tool_settings(store: Store) -> list[ToolSetting]:
    """List what has been declared about tools."""
    return store.tool_settings()


def set_tool_setting(store: Store, body: ToolSetting) -> ToolSetting:
    """Declare tools read-only, or fields of theirs ignored. This replaces any setting of that pattern and agent."""
    return store.set_tool_setting(body)


def remove_tool_setting(store: Store, query: ToolSettingKey) -> ToolSetting:
    """Remove a tool setting."""
    return store.remove_tool_setting(query.pattern, query.agent)


OPERATIONS = (
    Operation("GET", "/traces", "read", list_traces),
    Operation("GET", "/failures", "read", list_failures),
    Operation("GET", "/conversations", "read", list_conversations),
    Operation("GET", "/names", "read", get_names),
    Operation("GET", "/tools", "read", list_tools),
    Operation("GET", "/tools/calls", "read", find_calls),
    Operation("GET", "/tools/settings", "read", list_tool_settings),
    # A setting changes the verdicts of everyone who uses the store.
    Operation("POST", "/tools/settings", "admin", set_tool_setting),
    Operation("DELETE", "/tools/settings", "admin", remove_tool_setting),
)

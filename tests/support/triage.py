"""Runs of an agent that routes tickets, and their model. As `NEW_MODEL` it gets some tickets wrong."""

import random
import re

from spanreplay.messages import ToolDefinition
from tests.support.finding import add_run
from tests.support.recordings import asks, call, says
from tests.support.staged import reply, run_with_tools

NEW_MODEL = "gpt-4.1-mini"
READ_ONLY = ("--read-only", "get_*", "--read-only", "search_*")
_TOOLS = tuple(ToolDefinition(name) for name in ("get_ticket", "search_kb", "route", "refund"))


def is_refunded(ticket):
    return ticket % 4 == 3


def is_refused(ticket):
    return ticket % 12 == 6


def ticket_run(ticket, prompt="Route each ticket."):
    return run_with_tools(
        _TOOLS,
        asks(call("get_ticket", ticket=ticket, result="The login is broken.")),
        asks(call("search_kb", query="login fails", result="A known issue.")),
        asks(call("route", ticket=ticket, team="auth", result="done")),
        says("It was routed."),
        name="triage",
        input=f"Triage ticket {ticket}.",
        prompt=prompt,
    )


def add_tickets(store, count):
    """A ticket's number is that of its trace."""
    for ticket in range(1, count + 1):
        add_run(store, ticket, ticket_run(ticket))


def triage_model(seed=0):
    """Return an answer for a `StandIn`. It rewords three queries in ten."""
    chance = random.Random(seed)

    def answer(seen):
        body = seen.body
        if not body.get("tools"):  # it is asked as the simulator
            return reply("done")
        last_asked = max(place for place, message in enumerate(body["messages"]) if message["role"] == "user")
        ticket = int(re.search(r"\d+", body["messages"][last_asked]["content"])[0])
        is_new = body["model"] == NEW_MODEL
        match sum(message["role"] == "tool" for message in body["messages"][last_asked:]):
            case 0:
                return reply(get_ticket={"ticket": ticket})
            case 1:
                return reply(search_kb={"query": "Login fails?" if chance.random() < 0.3 else "login fails"})
            case 2 if is_new and is_refunded(ticket):
                return reply(refund={"ticket": ticket})
            case 2:
                return reply(route={"ticket": ticket, "team": "auth"})
        return reply("I cannot help." if is_new and is_refused(ticket) else "It was routed.")

    return answer

"""The demo's agents: a shop's support, whose prompt leaves out the refund policy, and two beside it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from spanreplay.agent import Agent
from spanreplay.agent.tools import ToolLike
from spanreplay.guard import replayable
from spanreplay.messages import Message
from spanreplay.service import Service

PROMPT = "You are the support agent of Acme Café."
RECENT_ORDERS = {f"B-{5000 + number}": (12.0 + number % 9 * 7.5, 1 + number % 28) for number in range(100)}
_ORDERS = RECENT_ORDERS | {"A-1107": (18.0, 3), "A-1203": (89.0, 12)}  # total, and age in days
_PARCEL_STOPS = 24


class Shop:
    def __init__(self, tracing: TracerProvider) -> None:
        self._tracing = tracing
        self.tool_runs = 0

    def support(self, name: str = "support", prompt: str = PROMPT) -> Agent:
        @replayable(replay_class="read_only")
        def lookup_order(order_id: str) -> dict[str, object]:
            """Look up an order."""
            self.tool_runs += 1
            if order_id not in _ORDERS:
                raise LookupError(f"no order {order_id}")
            total, days = _ORDERS[order_id]
            return {"total": total, "days_since_delivery": days}

        @replayable(replay_class="read_only")
        def search_help(query: str) -> str:
            """Search the help pages."""
            self.tool_runs += 1
            return "[archived] Refunds are given within 7 days."

        @replayable(replay_class="side_effecting")
        def refund_order(order_id: str, amount: float) -> str:
            """Refund an order."""
            self.tool_runs += 1
            return f"refunded {amount:.2f} EUR"

        return self._agent(name, prompt, lookup_order, search_help, refund_order)

    def chat(self, conversation_id: str, user_id: str, prompt: str = PROMPT) -> Callable[[str], str]:
        """Return a function that answers the next turn of one conversation, as a web application would."""
        agent, tracer = self.support(prompt=prompt), self._tracing.get_tracer("acme-support")
        history: list[Message] = []

        def answer(question: str) -> str:
            ids = {"session.id": conversation_id, "user.id": user_id}
            with tracer.start_as_current_span("POST /chat", attributes=ids):
                run = agent.run(question, history=history)
            history[:] = run.messages
            return run.output

        return answer

    def front_desk(self) -> Agent:
        billing = self.support("billing", "You decide on refunds for Acme Café. Look an order up first.")

        @replayable(replay_class="side_effecting")
        async def ask_billing(question: str) -> str:
            """Hand a question about money to the billing agent."""
            return (await billing.arun(question)).output

        return self._agent("front-desk", "You greet the customers of Acme Café, and find who can help.", ask_billing)

    def tracker(self) -> Agent:
        stops_left = reversed(range(_PARCEL_STOPS))

        @replayable(replay_class="read_only")
        def track_parcel(order_id: str) -> dict[str, object]:
            """Where an order's parcel is now."""
            self.tool_runs += 1
            left = next(stops_left, 0)
            return {"status": "on the van" if left else "delivered", "stops_left": left}

        return self._agent("tracker", "You tell the customers of Acme Café where their parcels are.", track_parcel)

    def _agent(self, name: str, prompt: str, *tools: ToolLike) -> Agent:
        return Agent(
            name, model="gpt-4o-mini", system_prompt=prompt, tools=tools, retries=0, tracer_provider=self._tracing
        )


@contextmanager
def shop_traced_to(service: Service) -> Iterator[Shop]:
    """The shop's spans go through the stock OTLP/gRPC exporter. They have all arrived when the block ends."""
    tracing = TracerProvider(resource=Resource.create({"service.name": "acme-support"}))
    tracing.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(service.grpc_endpoint)))
    try:
        yield Shop(tracing)
    finally:
        tracing.shutdown()

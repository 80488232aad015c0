"""Answers the program's embedding requests: from the trace where it holds the vectors, and otherwise live."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from spanreplay.agent.live import route_of
from spanreplay.errors import SpanreplayError
from spanreplay.messages import Api, Message, Parameters, Request, Response, Usage
from spanreplay.messages.jsontext import as_text
from spanreplay.messages.shapes.embeddings import EmbeddingRequest, input_tokens_of, read_vectors
from spanreplay.messages.shapes.wire import Body
from spanreplay.providers import Provider, choose_provider
from spanreplay.providers.services import default_service
from spanreplay.recording import ModelStep
from spanreplay.recording.attachments import Retrieval, RetrievedDocument
from spanreplay.recording.price_list import own_price
from spanreplay.replay.drivers.gateway.advice import GuardAdvice
from spanreplay.replay.engine.runner import Rerun

_MOST_KEPT = 100  # vectors; a program may embed its whole index when it starts


class Embedder:
    def __init__(self, rerun: Rerun, advice: GuardAdvice) -> None:
        self._plan = rerun.plan
        self._findings = rerun.findings
        self._budget = rerun.model.budget
        self._advice = advice
        self._recorded = [
            (found.model, document.content, document.vector)
            for found in rerun.plan.recording.retrievals
            for document in found.documents
            if found.kind == "embedding" and document.vector
        ]
        self._kept = 0
        self._went_live = False
        self.under_way = 0

    async def answer(self, api: Api, request: EmbeddingRequest) -> Body:
        vectors = [self._recorded_vector(request, given) for given in request.inputs]
        if all(vectors):
            self._findings.note("embeddings_served")
            self._keep(request, vectors)
            return request.write_reply(vectors)
        if not self._plan.live:
            reason = self._why_not_served(request, request.inputs[vectors.index(())])
            # Where the trace holds other vectors, the code has changed. Where it holds none, nothing was tested.
            (self._findings.stop if self._recorded else self._findings.fail)(reason)
        self.under_way += 1
        try:
            reply = await self._forward(api, request)
        except SpanreplayError as error:
            self._findings.fail(str(error))
        finally:
            self.under_way -= 1
        self._keep(request, read_vectors(reply))
        return reply

    def _keep(self, request: EmbeddingRequest, vectors: Sequence[tuple[float, ...]]) -> None:
        """Store the vectors with the rerun, so that it can be replayed in turn."""
        pairs = zip(request.inputs, vectors, strict=False)
        documents = [RetrievedDocument(content=text, vector=vector) for text, vector in pairs if isinstance(text, str)]
        if documents and self._kept + len(documents) <= _MOST_KEPT:
            self._kept += len(documents)
            kept = Retrieval(kind="embedding", name="embeddings", model=request.model, documents=tuple(documents))
            self._findings.retrievals.append(kept)

    def _recorded_vector(self, request: EmbeddingRequest, given: object) -> tuple[float, ...]:
        for model, text, vector in self._recorded:
            same_model = None in (model, request.model) or _bare_name(model) == _bare_name(request.model)
            if text == given and same_model and request.dimensions in (None, len(vector)):
                return vector
        return ()

    def _why_not_served(self, request: EmbeddingRequest, given: object) -> str:
        recording = self._plan.recording
        what = f"{given[:80]!r}" if isinstance(given, str) else "tokens or media"
        missing = f"Your code asks {request.model} to embed {what}, and the trace holds no vector for that."
        retrievers = [found for found in recording.retrievals if found.kind == "retrieval"]
        if self._plan.options.live_tools or "live" in self._plan.options.miss_ways:
            fix = "It may come from a tool that was let run."
        elif outside := next((found for found in retrievers if recording.steps[found.step].kind == "agent"), None):
            guard = self._advice.read_only_guard(outside.name)
            fix = f"Guard the function that searches with {guard} to get the recorded documents for the same query."
        else:
            fix = "A guarded tool that embeds is served whole; outside a tool, trace the retriever or the embeddings."
        return f"{missing} {fix} --mode live asks the provider."

    async def _forward(self, api: Api, request: EmbeddingRequest) -> Body:
        provider = self._provider(api)
        route = route_of(provider)
        # The budget prices a model call, and this is one with no output to speak of.
        priced = Request(
            model=request.model,
            messages=tuple(Message.user(as_text(given)) for given in request.inputs),
            parameters=Parameters(max_tokens=1),
        )
        price = own_price(self._plan.options.own_prices, route, request.model)
        call = ModelStep(name=request.model or "", route=route, request=priced, source="live", price=price)
        async with self._budget.paying_for(call) as answered:
            if not self._went_live:
                self._plan.options.say(f"Sending embedding requests to {provider.endpoint} ({request.model}).")
            self._went_live = True
            self._findings.note("embeddings_live", model=str(request.model))
            charge = partial(self._budget.charge_lost_attempt, call)
            reply = await provider.embed(request, before_paying_again=charge, backoff=self._budget.backoff)
            answered(Response(message=Message("assistant"), usage=Usage(input_tokens_of(reply))))
        return reply

    def _provider(self, api: Api) -> Provider:
        """Choose the server of the recorded model calls if it speaks this API, so a private one's texts stay there."""
        options = self._plan.options
        service = default_service(api)
        steps = self._plan.recording.model_steps
        like = next((step for step in steps if step.route.api in service.apis), None)
        like = like or next((step for step in steps if step.route.provider == service.name), None)
        is_for_this = like is not None and not (self._plan.changes.provider or self._plan.changes.model)
        return choose_provider(
            provider=like.route.provider if like else None,
            api=api,
            host=like.route.host if like else None,
            model=like.request.model if like else None,
            asked_provider=None if like else service.option,
            base_url=options.base_url if is_for_this else None,
            api_key=options.api_key if is_for_this else None,
            timeout=options.timeout,
            retries=options.retries,
        )


def _bare_name(model: str | None) -> str:
    """Drop a prefix such as `models/` or `openai/`."""
    return (model or "").rpartition("/")[2]

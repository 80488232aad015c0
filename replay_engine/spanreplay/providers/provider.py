"""`Provider` prepares requests for one service and address, sends them, and checks the replies."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping

import msgspec
from msgspec.structs import replace

from spanreplay.errors import UsageError
from spanreplay.messages import Api, Reasoning, Request, Response, Usage
from spanreplay.messages.jsontext import dump_json
from spanreplay.messages.parts import Frozen
from spanreplay.messages.shapes import SHAPES, ShapeError, caching, wire
from spanreplay.messages.shapes.embeddings import EmbeddingRequest
from spanreplay.messages.shapes.normal import with_call_ids
from spanreplay.messages.shapes.wire import Body
from spanreplay.providers import replies
from spanreplay.providers.client import Backoff, HttpClient, ProviderError, RetryPolicy, RetryWait
from spanreplay.providers.endpoint import BaseUrl
from spanreplay.providers.fitting import Target, fit
from spanreplay.providers.service import Credentials, ProviderService
from spanreplay.providers.services import default_service, service_at, split_model

OUTPUT_CAP = 4096  # tokens, reckoned for a request that sets none: without a cap no call has a highest price
_BYTES_A_TOKEN = 2  # prose has about four; digits and most other scripts come near two
_FRAMING_TOKENS = 500


class Completion(Frozen, frozen=True):
    response: Response
    request: Request  # as finally sent
    notes: tuple[str, ...] = ()  # what the provider rejected and the call went on without, or how the reply ended
    # Attempts that gave no answer and may have been billed, each at what the provider counted or else at its most.
    lost_attempts: tuple[Usage, ...] = ()


def most_usage(request: Request) -> Usage:
    """Return the most tokens that one attempt at this request could be billed for."""
    size = len(dump_json(msgspec.to_builtins(request)).encode()) // _BYTES_A_TOKEN + _FRAMING_TOKENS
    marks = {path: value for path, value in (request.extras or {}).items() if path in (caching.MARKS, "cache_control")}
    written = size if marks else 0  # writing to a cache costs more than plain input
    for_an_hour = written if '"1h"' in dump_json(marks) else 0
    output = request.parameters.max_tokens or OUTPUT_CAP
    return Usage(size, output, cache_write_tokens=written, cache_write_1h_tokens=for_an_hour)


class Provider:
    """A service at one address, made by `choose_provider`. Threads and event loops may share it."""

    def __init__(
        self,
        service: ProviderService,
        api: Api,
        endpoint: BaseUrl,
        credentials: Credentials,
        retry_policy: RetryPolicy,
        recorded_api: Api | None,
    ) -> None:
        self.name: str = service.name
        self.api: Api = api
        self.host: str = endpoint.host
        self.endpoint: str = str(endpoint)
        # False where a request must name a deployment, so that the revision that answered cannot be pinned.
        self.takes_revisions: bool = (service_at(endpoint.host) or service).takes_revisions
        self._service, self._endpoint, self._recorded_api = service, endpoint, recorded_api
        self._client = HttpClient(endpoint, credentials, retry_policy, " or ".join(service.key_variables))
        self._refused: dict[str, frozenset[str]] = {}  # by model, so that each refusal costs one request

    def __repr__(self) -> str:
        return f"Provider({self.name}, {self.api}, {self.endpoint})"

    def _target(self, request: Request) -> Target:
        model = split_model(request.model)[1]
        if not model:
            raise UsageError("No model is named for this call. Give one with --model.")
        is_openai = default_service("openai_chat").makes(model) or not self.takes_revisions
        return Target(self.api, model, self._recorded_api or self.api, is_openai)

    def prepare(
        self, request: Request, *, deterministic: bool = False, recorded_reasoning: Collection[Reasoning] = ()
    ) -> tuple[Request, tuple[str, ...]]:
        """Return the request as this API and model will take it, and a sentence on each thing left out or filled in.

        A replay names the `recorded_reasoning`, which some models take back only in the conversation that it came from.
        Raises `UsageError` if a tool call lacks its result, or a result its call.
        """
        target = self._target(request)
        request = replace(request, model=target.model)
        request, notes = fit(request, target, deterministic=deterministic, recorded_reasoning=recorded_reasoning)
        return request, tuple(notes.sentences)

    def why_changed(self, request: Request, name: str, *, deterministic: bool = False) -> str | None:
        """Return why `prepare` leaves out or changes a parameter, if it does."""
        return fit(request, self._target(request), deterministic=deterministic)[1].reasons.get(name)

    async def complete(
        self,
        request: Request,
        *,
        rewrite: Callable[[Body], Body] | None = None,
        headers: Mapping[str, str] | None = None,
        before_paying_again: Callable[[], None] | None = None,
        backoff: Backoff | None = None,
        on_wait: Callable[[RetryWait], None] | None = None,
    ) -> Completion:
        """Send a prepared request. Raises `ProviderError` if no reply comes, or one that is no answer.

        `rewrite` and `headers` are for a program's own request: the first gives its body, and the others are sent where
        the service has none of that name. Such a program resumes a paused turn itself.
        `before_paying_again` is called before the retry of an attempt that may be billed, and may raise to prevent it.
        `on_wait` is told of each pause before an attempt.
        """
        target = self._target(request)
        request = replace(request, model=target.model)
        lost: list[Usage] = []

        def count_lost_attempt() -> None:
            lost.append(most_usage(request))
            if before_paying_again:
                before_paying_again()

        usage = None
        try:
            sent, notes, answer = await self._post(
                request, rewrite, headers or {}, count_lost_attempt, backoff, on_wait
            )
            response = self._read(answer)
            usage = response.usage
            if why := replies.why_no_answer(response, self.api, may_pause=rewrite is not None):
                raise self._client.error("did not finish its reply", why, 200)
        except ProviderError as error:
            if error.may_be_billed:
                lost.append(usage if usage and usage.input_tokens else most_usage(request))
            error.lost_attempts = tuple(lost)
            raise
        if remark := replies.REMARKS.get(response.finish_reason):
            notes.append(remark)
        return Completion(response, sent, tuple(notes), tuple(lost))

    async def embed(
        self, request: EmbeddingRequest, *, before_paying_again: Callable[[], None], backoff: Backoff | None = None
    ) -> Body:
        """Send a program's own embedding request as it is, and return the provider's answer."""
        chat_path = self._service.path(self._endpoint, self.api, request.model or "")
        path = re.sub(r"(chat/completions|responses|generateContent|converse)$", request.operation, chat_path)
        headers = self._service.headers(Request(model=request.model))
        return await self._client.post(
            path, headers, request.body, repeatable=True, before_paying_again=before_paying_again, backoff=backoff
        )

    async def _post(
        self,
        request: Request,
        rewrite: Callable[[Body], Body] | None,
        headers: Mapping[str, str],
        before_paying_again: Callable[[], None],
        backoff: Backoff | None,
        on_wait: Callable[[RetryWait], None] | None,
    ) -> tuple[Request, list[str], Body]:
        """Send the request, and send it again without any setting that the provider says it does not take."""
        target = self._target(request)
        path = self._service.path(self._endpoint, self.api, target.model)
        repeatable = not any(tool.hosted for tool in request.tools)  # these may act on the world
        known = self._refused.get(target.model, frozenset())
        while True:
            sent, notes = replies.without_rejected(known, request)
            body = self._write(sent, target, known, notes)
            body = rewrite(body) if rewrite else body
            if self.api == "openai_responses":
                body = _unstored(body, target, known)
            if self._service.must_stream(sent):
                body = body | {"stream": True}
            try:
                answer = await self._client.post(
                    path,
                    self._headers(sent, headers),
                    body,
                    repeatable=repeatable,
                    before_paying_again=before_paying_again,
                    backoff=backoff,
                    on_wait=on_wait,
                )
            except ProviderError as error:
                if not (news := replies.rejected_settings(error, sent, body) - known):
                    raise
                known |= news
            else:
                self._refused[target.model] = known  # only now is it certain that these were the cause
                return sent, notes, answer

    def _headers(self, request: Request, given: Mapping[str, str]) -> dict[str, str]:
        own = {name.lower(): value for name, value in given.items()}
        betas = {name: value for name, value in own.items() if name == "anthropic-beta"}  # the program knows them best
        return own | self._service.headers(request) | betas

    def _write(self, request: Request, target: Target, refused: frozenset[str], notes: list[str]) -> Body:
        body = SHAPES[self.api].write_request(request)
        if "max_completion_tokens" in body:
            # Some compatible servers pass over the newer spelling without a word, and then nothing caps the output.
            was_refused = replies.CAP_SPELLING in refused
            spelling = "max_tokens" if target.is_openai == was_refused else "max_completion_tokens"
            body[spelling] = body.pop("max_completion_tokens")
            if was_refused:
                notes.append(f"The output cap was sent as {spelling}: {target.model} refused the other spelling.")
        return body

    def _read(self, answer: Body) -> Response:
        try:
            response = SHAPES[self.api].read_response(answer)
        except ShapeError as error:
            raise self._client.error("gave an answer that cannot be read", str(error), 200) from None
        return replace(response, message=with_call_ids(response.message))


def _unstored(body: Body, target: Target, refused: frozenset[str]) -> Body:
    """Tell OpenAI not to store the response, and to send its reasoning back encrypted instead."""
    include = [name for name in wire.words(body.get("include")) or () if name != replies.ENCRYPTED_REASONING]
    may_reason = target.is_openai and not target.is_like(r"(chat)?gpt-[34]")
    asked = replies.ENCRYPTED_REASONING in (wire.words(body.get("include")) or ())
    if (may_reason or asked) and replies.ENCRYPTED_REASONING not in refused:
        include.append(replies.ENCRYPTED_REASONING)
    rest = {key: value for key, value in body.items() if key != "include"}
    return rest | wire.present(store=False, include=include or None)

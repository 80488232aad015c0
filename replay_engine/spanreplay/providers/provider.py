"""A model's service, ready to be called."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from spanreplay.errors import UsageError
from spanreplay.messages import Api, Request, Response
from spanreplay.messages.parts import Frozen
from spanreplay.messages.shapes import SHAPES, ShapeError
from spanreplay.messages.shapes.normal import with_call_ids
from spanreplay.messages.shapes.wire import Body
from spanreplay.providers import refusals
from spanreplay.providers.client import HttpClient, ProviderError, RetryPolicy
from spanreplay.providers.endpoint import BaseUrl
from spanreplay.providers.fitting import Target, fit
from spanreplay.providers.service import Credentials, ProviderService
from spanreplay.providers.services import default_service, service_at, split_model

# These come with status 200. Taken for an answer, one would read as a decision to call no tool.
_BROKEN_OFF = frozenset(
    ("error", "failed", "cancelled", "abort", "malformed_function_call", "malformed_tool_use", "malformed_model_output")
)
_CUT_SHORT: Mapping[str | None, tuple[str]] = {
    "length": ("A reply was cut off at its limit of tokens; --set max_tokens=N allows more.",),
    "content_filter": ("A reply was refused, or withheld by the provider's content filter.",),
    "pause_turn": ("The provider paused a long turn, and what it had said by then stands as the reply.",),
}


class Completion(Frozen, frozen=True):
    response: Response
    request: Request  # as finally sent
    notes: tuple[str, ...] = ()  # what the provider refused and the call went on without, or why it cut the reply short


class Provider:
    """Made by `choose_provider`. It may be shared between threads and event loops."""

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

    def prepare(self, request: Request, *, deterministic: bool = False) -> tuple[Request, tuple[str, ...]]:
        """The request as this API and model will take it, and a sentence on each thing left out or filled in.

        Raises `UsageError` if a tool call lacks its result, or a result its call.
        """
        target = self._target(request)
        return fit(replace(request, model=target.model), target, deterministic=deterministic)

    async def complete(
        self,
        request: Request,
        *,
        rewrite: Callable[[Body], Body] | None = None,
        headers: Mapping[str, str] | None = None,
        before_paying_again: Callable[[], None] | None = None,
    ) -> Completion:
        """Send a prepared request. Raises `ProviderError` if no reply is to be had.

        `rewrite` has the last word on the body, and `headers` are sent where the service has none of that name.
        `before_paying_again` is called before the retry of an attempt that may be billed, and may raise to prevent it.
        """
        target = self._target(request)
        path = self._service.path(self._endpoint, self.api, target.model)
        repeatable = not any(tool.hosted for tool in request.tools)  # these may act on the world
        known = self._refused.get(target.model, frozenset())
        while True:
            sent, notes = refusals.without(known, replace(request, model=target.model))
            body = self._write(sent, target, known, notes)
            body = rewrite(body) if rewrite else body
            with_own = {name.lower(): value for name, value in (headers or {}).items()} | self._service.headers(sent)
            try:
                answer = await self._client.post(
                    path, with_own, body, repeatable=repeatable, before_paying_again=before_paying_again
                )
            except ProviderError as error:
                if not (news := refusals.refused(error, sent, body) - known):
                    raise
                known |= news
            else:
                self._refused[target.model] = known  # only now is it certain that these were the cause
                response = self._read(answer)
                return Completion(response, sent, (*notes, *_CUT_SHORT.get(response.finish_reason, ())))

    def _write(self, request: Request, target: Target, refused: frozenset[str], notes: list[str]) -> Body:
        body = SHAPES[self.api].write_request(request)
        if "max_completion_tokens" in body:
            # Some compatible servers pass over the newer spelling without a word, and then nothing caps the output.
            was_refused = refusals.CAP_SPELLING in refused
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
        if response.finish_reason in _BROKEN_OFF:
            raise self._client.error("did not finish its reply", f"it ended as {response.finish_reason}", 200)
        return replace(response, message=with_call_ids(response.message))

"""Choosing the provider for a run.

A trace can only select among the known services that the user has set up. It never supplies an address.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import urlsplit

from spanreplay.errors import UsageError
from spanreplay.messages import Api
from spanreplay.providers.client import RetryPolicy
from spanreplay.providers.endpoint import BaseUrl
from spanreplay.providers.provider import Provider
from spanreplay.providers.service import ProviderService
from spanreplay.providers.services import SERVICES, default_service, maker_of, named, service_at, split_model


@dataclass(frozen=True)
class _RecordedRoute:
    """The provider, API, host and model that the trace recorded."""

    provider: str | None
    api: Api | None
    host: str | None
    model: str | None

    @property
    def service(self) -> ProviderService | None:
        if self.provider:
            return named(self.provider)[0]
        return service_at(self.host) or maker_of(self.model)

    @property
    def wire_api(self) -> Api | None:
        """Return the API that was really used. LiteLLM records every provider in OpenAI's shape."""
        service = self.service
        if service is None or self.api in service.apis:
            return self.api
        by_proxy = not service.runs(self.host) if self.host else not self.provider
        return self.api if self.api and by_proxy else service.apis[0]

    def candidates(self) -> Iterator[ProviderService]:
        api = self.wire_api
        for service in (
            self.service,
            service_at(self.host),
            default_service(api) if api else maker_of(self.model),
            SERVICES[0],
        ):
            if service and (api is None or api in service.apis):
                yield service

    def allows(self, service: ProviderService, endpoint: BaseUrl, *, configured: bool) -> bool:
        """Whether the run may go there unasked: to a server of the user's own, or back to where it has been."""
        if endpoint.host == self.host or not service.runs(endpoint.host):
            return True
        if configured and endpoint.host != urlsplit(service.default_url or "").hostname:
            # The user's own resource or region, at the provider that has seen the run already.
            return service.runs(self.host) if self.host else service is self.service
        # Many instrumentations record no host, and name every compatible server after its SDK. The model still tells.
        is_borrowed = bool(self.model and service.default_url and service.models and not service.makes(self.model))
        return self.host is None and service is self.service and not is_borrowed


def _asked_service(
    origin: _RecordedRoute, provider: str | None, model: str | None
) -> tuple[ProviderService | None, Api | None]:
    if provider:
        service, api = named(provider)
        if service is None:
            known = ", ".join([*(other.option for other in SERVICES), "openai-chat", "openai-responses"])
            raise UsageError(
                f"There is no provider {provider!r}. Choose from {known}. "
                "For any other server that speaks OpenAI's API, choose openai and set OPENAI_BASE_URL."
            )
        return service, api
    maker, recorded = maker_of(model), origin.service
    # Azure and proxies serve a maker's models too, and asking for one more of them is no wish to leave.
    is_deployed = any(other and not other.takes_revisions for other in (recorded, service_at(origin.host)))
    stays = maker in (maker_of(origin.model), recorded) or (is_deployed and maker is default_service("openai_chat"))
    return (None if stays else maker), None


def _asked_endpoint(service: ProviderService, model: str | None) -> BaseUrl:
    endpoint = service.configured_endpoint() or service.default_endpoint()
    if endpoint is None:
        raise UsageError(f"A live call to {service.option} needs its address. Set {service.url_variables[0]}.")
    if service.models and service.runs(endpoint.host) and maker_of(model) not in (service, None):
        raise UsageError(f"{service.option} does not serve {model!r:.80}. Name one of its models with --model.")
    return endpoint


def _recorded_endpoint(origin: _RecordedRoute) -> tuple[ProviderService, BaseUrl]:
    candidates = list(origin.candidates())
    for service in candidates:
        endpoint = configured = service.configured_endpoint()
        if endpoint is None and service.hosts and service in (origin.service, service_at(origin.host)):
            endpoint = service.default_endpoint()
        if endpoint and origin.allows(service, endpoint, configured=configured is not None):
            return service, endpoint
    service = runner if (runner := service_at(origin.host)) in candidates and runner else candidates[0]
    facts = {"on": origin.host, "by": origin.provider, "with": origin.model}
    recorded = " ".join(f"{word} {value[:80]!r}" for word, value in facts.items() if value)
    doubt = f"This run was made {recorded}, which" if recorded else "This run names no provider, and so"
    maker = maker_of(origin.model) or (service if service.default_url else candidates[-1])
    raise UsageError(
        f"{doubt} is not known to be a provider's default service, so it is sent to none unasked. "
        f"Set {service.url_variables[0]} to the server that should answer, or choose with --provider {maker.option}."
    )


def choose_provider(
    *,
    provider: str | None,
    api: Api | None,
    host: str | None,
    model: str | None,
    asked_provider: str | None = None,
    asked_model: str | None = None,
    base_url: str | None = None,
    api_key: str | None = None,
    timeout: float | None = None,
    retries: int | None = None,
) -> Provider:
    """Return the provider for a run, or raise a `UsageError` that says what to set. No model is called.

    The first four are what a trace recorded; the rest come from the user. `asked_model` may be `provider:model`.
    """
    prefix, model = split_model(model)
    provider = provider or prefix
    origin = _RecordedRoute(
        provider, api or named(provider)[1], host.lower().removesuffix(":443") if host else None, model
    )
    prefix, asked_model = split_model(asked_model)
    if prefix and asked_provider and named(prefix)[0] is not named(asked_provider)[0]:
        raise UsageError(f"--model names the provider {prefix}, but --provider names {asked_provider}. Give one.")
    service, asked_api = _asked_service(origin, asked_provider or prefix, asked_model)
    if base_url:
        service, endpoint = service or next(origin.candidates()), BaseUrl(base_url, "base_url")
    elif service:
        endpoint = _asked_endpoint(service, asked_model or model)
    else:
        service, endpoint = _recorded_endpoint(origin)
    wire_api = origin.wire_api
    chosen = asked_api or (wire_api if wire_api and wire_api in service.apis else service.apis[0])
    retry_policy = RetryPolicy.of(timeout, retries)
    return Provider(
        service, chosen, endpoint, service.credentials(endpoint, api_key), retry_policy, recorded_api=wire_api
    )

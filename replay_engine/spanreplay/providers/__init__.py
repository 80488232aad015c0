"""Calling a live model: where a run may be sent, what that model takes, and the call itself."""

from spanreplay.providers.choice import choose_provider as choose_provider
from spanreplay.providers.client import ProviderError as ProviderError
from spanreplay.providers.provider import Provider as Provider

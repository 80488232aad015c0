"""Amazon Bedrock, with an API key, or with AWS credentials and the extra `bedrock`."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from spanreplay.errors import SpanreplayError, UsageError
from spanreplay.messages import Api
from spanreplay.providers.client import ProviderError
from spanreplay.providers.endpoint import BaseUrl, scrubbed_log
from spanreplay.providers.service import Credentials, ProviderService, path_segment, setting


@contextmanager
def _aws_errors(raised: type[SpanreplayError]) -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (BotoCoreError, ClientError) as error:
        raise raised(f"The AWS settings cannot be used: {error}") from None


def _region() -> str:
    region = found[1] if (found := setting("AWS_REGION", "AWS_DEFAULT_REGION")) else None
    if region is None and find_spec("botocore"):
        from botocore.session import Session

        with _aws_errors(UsageError):
            region = Session().get_config_variable("region")
    if not region or not re.fullmatch(r"[a-z0-9-]+", region):
        raise UsageError("A live call to Bedrock needs a region. Set AWS_REGION to one such as us-east-1.")
    return region


class _Signature(Credentials):
    def __init__(self, source: Any, region: str) -> None:
        super().__init__()
        self._source, self._region = source, region

    async def sign(self, url: str, body: bytes) -> Mapping[str, str]:
        return await asyncio.to_thread(self._sign, url, body)  # expired credentials are renewed over the network

    def _sign(self, url: str, body: bytes) -> Mapping[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        with _aws_errors(ProviderError):
            keys = self._source.get_frozen_credentials()
        self.secrets = tuple({*self.secrets, *filter(None, (keys.access_key, keys.secret_key, keys.token))})
        request = AWSRequest("POST", url, data=body)
        with scrubbed_log("botocore.auth", self.secrets):
            SigV4Auth(keys, "bedrock", self._region).add_auth(request)
        return dict(request.headers.items())


class Bedrock(ProviderService):
    name = "aws.bedrock"
    option = "bedrock"
    aliases = ("aws", "aws_bedrock", "amazon-bedrock", "amazon_bedrock", "bedrock_converse")
    apis = ("bedrock_converse",)
    url_variables = ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL")
    key_variables = ("AWS_BEARER_TOKEN_BEDROCK",)
    hosts = r"bedrock-runtime(-fips)?\.[\w-]+\.amazonaws\.com"
    models = r"arn:aws[\w-]*:bedrock:|([a-z-]+\.)?(ai21|amazon|anthropic|cohere|deepseek|meta|mistral|openai|qwen)\."

    def default_endpoint(self) -> BaseUrl:
        return BaseUrl(f"https://bedrock-runtime.{_region()}.amazonaws.com", "AWS_REGION")

    def without_key(self, endpoint: BaseUrl) -> Credentials:
        if not find_spec("botocore"):
            raise UsageError(
                "A live call to Bedrock needs a key. Set AWS_BEARER_TOKEN_BEDROCK, "
                "or install spanreplay[bedrock] to use AWS credentials."
            )
        from botocore.session import Session

        with _aws_errors(UsageError):
            source = Session().get_credentials()
        if source is not None:
            return _Signature(source, _region())
        if self.runs(endpoint.host):
            raise UsageError(
                "A live call to Bedrock needs credentials. "
                "Set AWS_BEARER_TOKEN_BEDROCK, AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        return Credentials()

    def path(self, endpoint: BaseUrl, api: Api, model: str) -> str:
        return f"/model/{path_segment(model)}/converse"

import asyncio

import pytest

from spanreplay.providers import client
from tests.support.stand_in import StandIn
from tests.support.strict_provider import StrictProvider


@pytest.fixture(autouse=True)
def no_aws_look_ups(isolated, monkeypatch, tmp_path):
    """botocore would otherwise read the developer's files, and ask the cloud's metadata service for credentials."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / name))


@pytest.fixture
def setenv(monkeypatch):
    def set_all(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_all


@pytest.fixture
def server():
    with StandIn() as stand_in:
        yield stand_in
        stand_in.shutdown()


@pytest.fixture
def strict(setenv):
    """A stand-in with the real services' refusals, which every provider's variables point at."""
    with StrictProvider() as stand_in:
        url = stand_in.url
        setenv(OPENAI_BASE_URL=f"{url}/v1", ANTHROPIC_BASE_URL=url, GOOGLE_GEMINI_BASE_URL=url)
        setenv(AWS_ENDPOINT_URL_BEDROCK_RUNTIME=url, AWS_BEARER_TOKEN_BEDROCK="test-key")
        yield stand_in
        stand_in.shutdown()


@pytest.fixture
def pauses(monkeypatch):
    """The waits between attempts, noted and not waited."""
    noted, sleep = [], asyncio.sleep

    async def note(seconds):
        noted.append(seconds)
        await sleep(0)

    monkeypatch.setattr(client, "sleep", note)
    return noted

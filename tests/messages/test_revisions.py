import pytest

from spanreplay.messages.revisions import is_exact, is_revision, pinned


@pytest.mark.parametrize(
    ("asked", "served"),
    [
        ("gpt-4o", "gpt-4o-2024-08-06"),
        ("gpt-4", "gpt-4-0613"),
        ("claude-haiku-4-5", "claude-haiku-4-5-20251001"),
        ("claude-3-5-sonnet-latest", "claude-3-5-sonnet-20241022"),
        ("claude-sonnet-4-0", "claude-sonnet-4-20250514"),
        ("claude-sonnet-4", "claude-sonnet-4@20250514"),
        ("gemini-2.0-flash", "gemini-2.0-flash-001"),
        ("openai/gpt-4o", "openai/gpt-4o-2024-08-06"),
    ],
)
def test_a_revision_of_the_name_asked_for_is_pinned(asked, served):
    assert is_revision(served, of=asked)
    assert pinned(asked, served) == served


@pytest.mark.parametrize(
    ("asked", "served"),
    [
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5-20250929"),
        ("@preset/support", "openai/gpt-4o-2024-08-06"),
        ("support-model", "gpt-4o-2024-08-06"),
        ("openai/gpt-4o", "gpt-4o-2024-08-06"),
        ("gpt-4o", "gpt-4o-mini-2024-07-18"),
        ("gpt-4o", "gpt-4o"),
    ],
)
def test_no_other_name_is_pinned(asked, served):
    assert pinned(asked, served) is None


def test_a_model_without_dated_names_is_exact_as_it_is():
    undated = ["claude-sonnet-4-6", "claude-opus-5-5", "claude-fable-5-1", "gpt-5.6-sol", "gpt-6-luna"]
    undated += ["gemini-2.5-flash", "llama3:8b", "smollm2", "openai/gpt-oss-20b"]
    assert all(map(is_exact, [*undated, "us.anthropic.claude-opus-4-7", "gpt-4o-2024-08-06"]))
    assert not any(map(is_exact, ["claude-sonnet-4-5", "claude-3-5-sonnet-latest", "gpt-5.5", "gpt-5", "gpt-4o"]))
    assert not any(map(is_exact, ["o3", "o4-mini", "openai/gpt-4o"]))

"""Model names: an alias such as `gpt-4o`, and its revisions such as `gpt-4o-2024-08-06`."""

from __future__ import annotations

import re

# A date anywhere, as in Bedrock's and fine-tuned models' names; or at the end `-0613`, `@001`, or Bedrock's `:0`.
_REVISION = re.compile(r"[-@]?\d{4}-?\d\d-?\d\d|[-@]\d{3,4}$|:\d+$")
# OpenAI and Anthropic answer an alias with a dated name. Other servers, such as Google's or a local one, repeat it.
_ANSWERS_WITH_A_DATE = re.compile(r"(^|[/.:])(claude-|(chat)?gpt-\d|o\d(-|$))")
# These of their models have no dated names at all.
_NEVER_DATED = re.compile(
    r"(^|[/.])(claude-(fable|mythos)-|claude-[a-z]+-(4[-.][6-9]|[5-9])(?!\d)|gpt-(5\.[6-9]|[6-9])(?!\d))"
)


def without_revision(model: str) -> str:
    """Return the name up to its date or revision number."""
    mark = _REVISION.search(model)
    return model[: mark.start()] if mark else model


def is_revision(model: str, of: str | None = None) -> bool:
    """Whether a name is dated or numbered, and with `of`, whether it is a revision of that alias.

    The alias may have a router's prefix, such as `openai/`, that the revision lacks.
    """
    stem = without_revision(model)
    if stem == model or of is None:
        return stem != model
    alias = re.sub(r"-latest$|(?<=-4)-0$", "", of)  # the second as in `claude-sonnet-4-0`
    return stem in (alias, alias.rpartition("/")[2])


def is_exact(model: str) -> bool:
    """Whether a served name is the most exact one that its provider gives, and not an alias copied from the request."""
    return is_revision(model) or not _ANSWERS_WITH_A_DATE.search(model) or _NEVER_DATED.search(model) is not None


def pinned(asked: str, served: str) -> str | None:
    """Return the name that asks for the revision `served` where `asked` was sent, or None if there is no such name.

    A served name that is no revision of the one asked for may not exist at that address, or may name another set-up:
    think of a gateway's alias, a preset, or Claude's own name in a reply from Bedrock.
    """
    same_prefix = served.rpartition("/")[0] == asked.rpartition("/")[0]
    return served if same_prefix and is_revision(served, of=asked) else None

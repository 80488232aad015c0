"""Text with a tone, which a view turns into a colour."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

Tone: TypeAlias = Literal["plain", "strong", "quiet", "good", "warning", "bad"]


class Said(NamedTuple):
    text: str
    tone: Tone = "plain"


Phrase: TypeAlias = tuple[Said, ...]  # its parts are shown with a dot between them


def phrase(*parts: Said | str | None) -> Phrase:
    """Join parts into a phrase, leaving out empty ones."""
    every = (part if isinstance(part, Said) else Said(part or "") for part in parts)
    return tuple(part for part in every if part.text)

"""Text with a tone, which a view turns into a colour."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

Tone: TypeAlias = Literal["plain", "strong", "quiet", "good", "warning", "bad"]


class TonedText(NamedTuple):
    text: str
    tone: Tone = "plain"


Phrase: TypeAlias = tuple[TonedText, ...]  # its parts are shown with a dot between them


def phrase(*parts: TonedText | str | None) -> Phrase:
    """Join parts into a phrase, leaving out empty ones."""
    every = (part if isinstance(part, TonedText) else TonedText(part or "") for part in parts)
    return tuple(part for part in every if part.text)

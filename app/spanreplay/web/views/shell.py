"""A command line that is the same after it was shown on a page, copied and pasted."""

from __future__ import annotations

import shlex
from collections.abc import Iterable

from spanreplay.text.inert import inert


def command_line(lines: Iterable[Iterable[str]]) -> str:
    return " \\\n  ".join(" ".join(map(_quoted, words)) for words in lines)


def _quoted(word: str) -> str:
    if _survives(word):
        return shlex.quote(word)
    escaped = "".join(each if _survives(each) and each not in "'\\" else _in_octal(each) for each in word)
    return f"$'{escaped}'"


def _survives(text: str) -> bool:
    """A page spells control codes out, and a shell may take a pasted tab as a wish to complete a word."""
    return inert(text) == text and "\t" not in text


def _in_octal(character: str) -> str:
    """Of the escapes in $'…', only these mean the same in every shell and locale."""
    return "".join(f"\\{byte:03o}" for byte in character.encode())

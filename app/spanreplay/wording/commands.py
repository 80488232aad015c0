"""Command lines that are shown to be copied."""

from __future__ import annotations

import shlex
from collections.abc import Iterable

from spanreplay.text.inert import inert


def command_line(lines: Iterable[Iterable[str]]) -> str:
    """Quote a command so that it is the same after being shown, copied and pasted."""
    return " \\\n  ".join(" ".join(map(shell_word, words)) for words in lines)


def shell_word(word: str) -> str:
    """Quote one word of such a command."""
    if _can_be_pasted(word):
        return shlex.quote(word)
    escaped = "".join(each if _can_be_pasted(each) and each not in "'\\" else _in_octal(each) for each in word)
    return f"$'{escaped}'"


def _can_be_pasted(text: str) -> bool:
    # A page spells control codes out, and a pasted tab may start a shell's completion.
    return inert(text) == text and "\t" not in text


def _in_octal(character: str) -> str:
    # Of the escapes in $'…', only octal ones mean the same in every shell and locale.
    return "".join(f"\\{byte:03o}" for byte in character.encode())

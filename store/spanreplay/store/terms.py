"""The terms of the search index: what a trace is filed under, and what a filter looks up.

There are three kinds, told apart by their first character. A *word* is a whole word of the run's texts. An *n-gram*
(`~`) is up to four characters of its agent's name or previews, by which part of a word is found there. A *label*
(`@`) is the hash of one fact that a filter can ask for, such as a tool's name. No term holds a space, a quote, a
backslash or an asterisk, so each can be quoted in either database's query language as it is.
"""

from __future__ import annotations

import string
import unicodedata
from collections.abc import Iterable, Iterator, Set
from hashlib import blake2b
from itertools import pairwise

import regex

from spanreplay.store.columns import as_label

MAX_WORD = 64  # characters; a longer word is known by its beginning
PREFIX = "*"  # ends a term of a query that stands for every term that begins with it

_UNSAFE = "\"'\\*"
PUNCTUATION = "".join(mark for mark in string.punctuation if mark not in _UNSAFE)  # that a term may hold

_ASCII_SEPARATORS = {code: " " for code in range(128) if not chr(code).isalnum() and chr(code) != "-"}
_UNSPACED = r"\p{scx=Han}\p{scx=Hira}\p{scx=Kana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_LETTERS = r"\p{L}\p{N}\p{M}"
_BEYOND_ASCII = regex.compile(
    rf"(?V1)([[{_LETTERS}]&&[{_UNSPACED}]]+)|([[{_LETTERS}\-]--[{_UNSPACED}]]+|\p{{So}})",
)
_SAFE = {code: "?" for code in (*range(32), 127, *map(ord, _UNSAFE)) if not chr(code).isspace()}
_NGRAM = 4  # with three, a quarter of all runs can have every n-gram of a word that none of them has
_WORD_START = "^"
_MOST_NGRAMS_ASKED = 32  # enough to single a text out, and every match is checked against the text anyway


def fold(text: str) -> str:
    """The form in which words are compared: without case, and with one spelling of each character."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()


def words(text: str) -> set[str]:
    """Split a text into words.

    An id such as ORD-77123 gives its parts and each pair of neighbours, so that it differs from ORD-1 beside 77123.
    A script that is written without spaces gives each character and each pair of them.
    """
    pieces = set(fold(text).translate(_ASCII_SEPARATORS).split()) if text.isascii() else _pieces(text)
    for piece in [piece for piece in pieces if "-" in piece or len(piece) > MAX_WORD]:
        pieces.remove(piece)
        parts = [part for part in piece.split("-") if part]
        pairs = [f"{one}-{other}" for one, other in pairwise(parts) if not (one + other).isalpha()]
        pieces.update(word[:MAX_WORD] for word in (*parts, *pairs))
    return pieces


def occurrences(text: str, wanted: Set[str]) -> Iterator[tuple[int, int, set[str]]]:
    """Where in the text some of these words stand: each place's start and end, and the words that it has."""
    for match in _BEYOND_ASCII.finditer(text):
        if not (found := words(match[0]) & wanted):
            continue
        start, folded = match.start(), fold(match[0])
        if len(folded) != len(match[0]):  # positions in one say nothing of the other
            yield start, match.end(), found
            continue
        for word in sorted(found, key=folded.find):
            yield start + folded.find(word), start + folded.find(word) + len(word), {word}


def _pieces(text: str) -> set[str]:
    pieces: set[str] = set()
    for chunk in set(fold(text).split()):
        if chunk.isascii():
            pieces.update(chunk.translate(_ASCII_SEPARATORS).split())
            continue
        for unspaced, spaced in _BEYOND_ASCII.findall(chunk):
            if spaced:
                pieces.add(spaced)
            else:
                pieces.update(unspaced, (one + other for one, other in pairwise(unspaced)))
    return pieces


def ngrams(texts: Iterable[str]) -> set[str]:
    """Return an n-gram for each position in each word. Those at a word's end are shorter."""
    marked = [_WORD_START + word for word in set(_literal_words(" ".join(texts)))]
    return {"~" + word[at : at + _NGRAM] for word in marked for at in range(len(word))}


def ngrams_within(part: str) -> list[str]:
    """Terms that `ngrams` gives for every text that holds `part`. A space in it is where a word ends or begins."""
    pieces = _literal_words(part)
    asked = []
    for number, piece in enumerate(pieces, 1):
        marked = _WORD_START + piece if number > 1 else piece
        asked += [f"~{marked[at : at + _NGRAM]}" for at in range(len(marked) - _NGRAM + 1)]
        if number < len(pieces):
            asked.append(f"~{marked[1 - _NGRAM :]}")
        elif len(marked) < _NGRAM:
            asked.append(f"~{marked}{PREFIX}")
    return asked[:: len(asked) // _MOST_NGRAMS_ASKED + 1]


def _literal_words(text: str) -> list[str]:
    return text.casefold().translate(_SAFE).split()


def label(kind: str, value: str = "") -> str:
    return "@" + blake2b(f"{kind}\0{as_label(value)}".encode(), digest_size=8).hexdigest()


def attribute_labels(attributes: Iterable[tuple[str, str]]) -> Iterator[str]:
    return (label(f"attribute {as_label(key)}", value) for key, value in attributes)

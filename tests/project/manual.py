"""The manual's pages, taken apart into the examples and links that can be checked."""

import re
import shlex
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), ROOT / "deploy/README.md"]
_BLOCK = re.compile(r"^(?P<indent> *)```(?P<language>\w*)\n(?P<text>.*?)^(?P=indent)```$", re.MULTILINE | re.DOTALL)
_ENDS_A_COMMAND = ("|", ">", ">>", "<", "&", "&&", "||")


@dataclass
class Block:
    language: str
    text: str
    file_name: str | None  # where the line before it ends in "This is `NAME`:"


@dataclass
class Call:
    line: str
    arguments: list[str]  # what the shell would hand to `spanreplay`
    self_contained: bool  # it ends by itself, and needs no other machine or program
    status: int  # 0, unless its comment says `exit N`
    prints: list[str]  # what its comment quotes
    output: str  # the lines below it in a `console` block, where `...` stands for anything


def examples(page):
    text = page.read_text("utf-8")
    for found in _BLOCK.finditer(text):
        named = re.search(r"This is `([\w.]+)`:\s*\Z", text[: found.start()])
        yield Block(found["language"], dedent(found["text"]), named and named[1])


def blocks(page, *languages):
    return [block.text for block in examples(page) if block.language in languages]


def prose(page):
    return _BLOCK.sub("", page.read_text("utf-8"))


def _typed(block):
    """Each command line, with the output that is shown for it."""
    text = block.text.replace("\\\n", "")
    if block.language == "console":
        return [part.partition("\n")[::2] for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]
    return [(line, "") for line in text.splitlines()] if block.language in ("sh", "") else []


def calls(block):
    """Each line of the block that calls `spanreplay` with a command or an option."""
    elsewhere = False
    for line, output in _typed(block):
        elsewhere |= line.startswith("export ") and "://" in line
        if not (found := re.search(r"(?:^|[ /])spanreplay (?!spanreplay|/|\.)(.*)", line)):
            continue
        arguments = list(takewhile(lambda word: word not in _ENDS_A_COMMAND, shlex.split(found[1], comments=True)))
        serves = "serve" in arguments or "--serve" in arguments
        self_contained = line.startswith("spanreplay ") and not (elsewhere or serves or "://" in line)
        comment = line.partition(" # ")[2]
        status = re.search(r"\bexit (\d+)", comment)
        prints = re.findall(r'"(.+?)"', comment)
        yield Call(line, arguments, self_contained, int(status[1]) if status else 0, prints, output)


def links(page):
    return re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

"""A word diff in colour, or between [-brackets-] and {+braces+} where there is none."""

from __future__ import annotations

from collections.abc import Sequence

from rich.text import Text

from spanreplay.cli.output import console
from spanreplay.cli.views.layout import styled
from spanreplay.replay.comparison.sequences import Words, word_diff
from spanreplay.text.inert import clipped
from spanreplay.wording.comparisons import alike

_MOST_PIECES = 600
_BRACKETS = {"removed": "[-{}-]", "added": "{{+{}+}}"}
_INLINE = {"removed": "red strike", "added": "green underline"}
_APART = {"removed": "bold red", "added": "bold green"}


def marked(diff: Sequence[Words], *, context: int) -> Text:
    """Merge two texts, with `context` unchanged characters beside each change. A rewrite goes below the old text."""
    if alike(diff):
        return _drawn(diff, context, _INLINE)
    before, after = ("".join(words.text for words in diff if words.change != other) for other in ("added", "removed"))
    sides = (("-", before, "red"), ("+", after, "green"))
    return Text("\n").join(styled(f"{sign} {clipped(text, 4 * context)}", style) for sign, text, style in sides if text)


def marked_sides(before: str, after: str, *, context: int) -> tuple[Text, Text]:
    """Return both texts, each with the words marked that the other lacks."""
    diff = word_diff(before, after)
    if not alike(diff):
        return styled(before, "red"), styled(after, "green")
    left, right = (_drawn(diff, context, {side: _APART[side]}) for side in ("removed", "added"))
    return left, right


def _drawn(diff: Sequence[Words], context: int, styles: dict[str, str]) -> Text:
    colourless = console().color_system is None or console().no_color
    text = Text()
    for position, (change, words) in enumerate(diff[:_MOST_PIECES]):
        if change == "same":
            head = context if position > 0 or len(diff) == 1 else 0
            tail = context if position < len(diff) - 1 else 0
            if len(words) > head + tail + context:
                text.append_text(Text.assemble(styled(words[:head]), ("…", "dim"), styled(words[len(words) - tail :])))
            else:
                text.append_text(styled(words))
        elif change in styles:
            if change == "added" and "removed" in styles and position and diff[position - 1].change == "removed":
                text.append("" if colourless else " ")  # or the old word and the new would read as one
            shown = words if words.strip() else words.replace("\n", "↵\n")
            text.append_text(styled(_BRACKETS[change].format(shown) if colourless else shown, styles[change]))
    return text + Text(" …", "dim") if len(diff) > _MOST_PIECES else text

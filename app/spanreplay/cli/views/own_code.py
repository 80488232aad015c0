"""What a rerun through the user's own code tested, and what that code printed if it failed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.text import Text

from spanreplay.cli.views.layout import block, emit, heading, indented, page_width
from spanreplay.replay.conversations.result import AnyResult
from spanreplay.replay.drivers.gateway import OwnCodeResult
from spanreplay.replay.engine.coverage import Coverage
from spanreplay.text.counting import counted

_SHOWN_LINES = 40


def print_own_code(results: Sequence[AnyResult]) -> None:
    """Of a conversation, the output is that of the last turn that ran."""
    ends = [last for result in results if isinstance(last := result.turns[-1], OwnCodeResult)]
    if failed := next((last for last in ends if last.verdict == "failed"), None):
        if failed.command_output.strip() or failed.exit_status is not None:
            emit(_output(failed.command_output))
    elif len(ends) == 1:
        if ends[0].exit_status is not None and ends[0].comparison.reason and ends[0].command_output.strip():
            emit(_output(ends[0].command_output))  # it ended too soon, perhaps on an error that it caught
        emit([*heading("Your code"), *indented(block(_tested(results[0].coverage), page_width() - 2))])


def _tested(tested: Coverage) -> str:
    return (
        f"{counted(tested.requests_matched, 'request')} matched the recording, and {tested.live_calls} went live. "
        f"{counted(tested.tools_served, 'tool call')} answered by a guard, and {tested.tools_run} run."
    )


def _output(output: str) -> Iterator[Text]:
    lines = output.rstrip().split("\n")
    left_out = max(len(lines) - _SHOWN_LINES, 0)
    yield from heading("The command's output", f"its last {_SHOWN_LINES} lines" if left_out else "")
    yield from indented(block("\n".join(lines[left_out:]) or "(none)", page_width() - 2))

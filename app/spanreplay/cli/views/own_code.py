"""What a rerun through the user's own code tested, and what that code printed if it failed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.text import Text

from spanreplay.cli.views.layout import block, emit, heading, indented, page_width
from spanreplay.replay import RerunResult
from spanreplay.replay.drivers.gateway import OwnCodeResult
from spanreplay.text.counting import counted

_SHOWN_LINES = 40


def print_own_code(results: Sequence[RerunResult]) -> None:
    own = [result for result in results if isinstance(result, OwnCodeResult)]
    if failed := next((result for result in own if result.verdict == "failed"), None):
        if failed.command_output.strip() or failed.exit_status is not None:
            emit(_output(failed.command_output))
    elif len(own) == 1:
        if own[0].exit_status is not None and own[0].comparison.reason and own[0].command_output.strip():
            emit(_output(own[0].command_output))  # it ended too soon, perhaps on an error that it caught
        emit([*heading("Your code"), *indented(block(_tested(own[0]), page_width() - 2))])


def _tested(result: OwnCodeResult) -> str:
    tested = result.tested
    return (
        f"{counted(tested.requests_matched, 'request')} matched the recording, and {tested.live_calls} went live. "
        f"{counted(tested.tools_served, 'tool call')} answered by a guard, and {tested.tools_run} run."
    )


def _output(output: str) -> Iterator[Text]:
    lines = output.rstrip().split("\n")
    left_out = max(len(lines) - _SHOWN_LINES, 0)
    yield from heading("The command's output", f"its last {_SHOWN_LINES} lines" if left_out else "")
    yield from indented(block("\n".join(lines[left_out:]) or "(none)", page_width() - 2))

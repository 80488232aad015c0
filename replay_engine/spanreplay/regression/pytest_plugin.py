"""Case files as pytest tests. Every pytest run loads this module, so it imports the rest only once a case runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from spanreplay.regression.outcomes import Outcome
    from spanreplay.regression.pytest_cases import CaseTests
    from spanreplay.replay import RerunResult

_TESTS: pytest.StashKey[CaseTests] = pytest.StashKey()
_STATUS, _ANSWER = "spanreplay_status", "spanreplay_changed_answer"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("spanreplay", "spanreplay's regression cases").addoption
    command, tools = "The program that each case file runs.", "A module or file of tool code, run where it is harmless."
    add("--spanreplay-command", metavar="COMMAND", help=command)
    add("--spanreplay-command-timeout", metavar="SECONDS", type=float, help="How long that program may take.")
    once = "Start that program once for all turns of a conversation."
    add("--spanreplay-command-once", action="store_true", help=once)
    add("--spanreplay-tools", metavar="MODULE", action="append", help=tools)
    add("--spanreplay-allow-tool", metavar="TOOL", action="append", help="Let a side-effecting tool run.")
    add(
        "--spanreplay-mode",
        choices=("recorded", "live", "deterministic"),
        default="recorded",
        help="Only live and deterministic call a model. No configuration key sets this.",
    )
    add("--spanreplay-max-cost", metavar="USD", type=float, help="The most that this process may spend.")
    add("--spanreplay-by", choices=("steps", "effects"), help="What to judge by, in place of each case's own.")
    add("--spanreplay-read-only", metavar="PATTERN", action="append", help="Tools whose calls are no effects.")
    add("--spanreplay-on-miss", metavar="WAY,...", default="stop", help="What answers a call that was not recorded.")
    add(
        "--spanreplay-check", metavar="MODULE[:FUNCTION]", action="append", help="A check, or the module of cases' own."
    )
    add("--spanreplay-judge-model", metavar="NAME", help="The model that cases' judges may ask.")
    add("--spanreplay-strict", action="store_true", help="A changed answer or a substituted result fails too.")
    add("--spanreplay-no-cases", action="store_true", help="Do not collect case files.")
    parser.addini("spanreplay_command", command)
    parser.addini("spanreplay_command_once", once, type="bool")
    parser.addini("spanreplay_tools", tools, type="linelist")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "spanreplay: a regression case file")
    config.pluginmanager.register(_SessionSummary())


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix == ".py" or parent.config.getoption("spanreplay_no_cases"):
        return None
    from spanreplay.cases.discovery import is_a_case

    return _CaseCollector.from_parent(parent, path=file_path) if is_a_case(file_path) else None


def _tests(config: pytest.Config) -> CaseTests:
    from spanreplay.regression.pytest_cases import CaseTests

    if _TESTS not in config.stash:
        config.stash[_TESTS] = CaseTests(config)
    return config.stash[_TESTS]


def _conclude(item: pytest.Item, outcome: Outcome) -> RerunResult:
    from spanreplay.regression.pytest_cases import changed_answer, failure_text

    item.user_properties.append((_STATUS, outcome.status))
    if outcome.status == "failed":
        pytest.fail(failure_text(outcome), pytrace=False)
    if (answer := changed_answer(outcome)) is not None:
        item.user_properties.append((_ANSWER, answer))
    if outcome.status == "unchecked" or outcome.result is None:
        pytest.skip(f"unchecked: {outcome.explanation}")
    return outcome.result


class _CaseCollector(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        item = _CaseItem.from_parent(self, name="replay")
        item.add_marker("spanreplay")
        yield item


class _CaseItem(pytest.Item):
    def runtest(self) -> None:
        _conclude(self, _tests(self.config).run_file(self.path))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"case {self.path.name}"


@pytest.fixture
def replay_case(request: pytest.FixtureRequest) -> Callable[..., RerunResult]:
    """`replay_case(path, function, **options)` calls `function(input)` with its model calls answered from the case.

    It fails the test unless the case passes, and gives the rerun. A relative path starts at the test's own folder.
    For a conversation the function is called once a turn.
    """

    def replay(path: str | Path, function: Callable[[str], object], **options: Any) -> RerunResult:
        __tracebackhide__ = True
        outcome = _tests(request.config).run_function(request.path.parent / path, function, **options)
        return _conclude(request.node, outcome)

    return replay


class _SessionSummary:
    """Lists changed answers, and fails a session in which every case was unchecked.

    It reads reports, which also come from xdist's workers.
    """

    def __init__(self) -> None:
        self._statuses: set[object] = set()
        self._answers: dict[str, object] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._statuses.update(value for name, value in report.user_properties if name == _STATUS)
        self._answers.update((report.nodeid, value) for name, value in report.user_properties if name == _ANSWER)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._statuses == {"unchecked"} and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._answers:
            terminalreporter.section("changed answers, which --spanreplay-strict fails")
        for test, answer in self._answers.items():
            terminalreporter.write_line(f"{test}: {answer}")
        if self._statuses == {"unchecked"}:
            terminalreporter.write_line(
                "spanreplay: every case was unchecked, which fails the session. Set spanreplay_command or "
                "spanreplay_tools, use the replay_case fixture, or pass --spanreplay-no-cases.",
                red=True,
            )

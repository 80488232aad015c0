"""A suite's result as JUnit XML, which CI systems show."""

from __future__ import annotations

from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from spanreplay.errors import SpanreplayError
from spanreplay.regression.outcomes import Outcome, SuiteResult
from spanreplay.text.inert import inert


def write_junit(result: SuiteResult, name: str, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_xml(result, name).encode())
    except OSError as error:
        raise SpanreplayError(f"{path} cannot be written: {error.strerror}.") from None


def _xml(result: SuiteResult, name: str) -> str:
    """Build the XML.

    An unchecked case is skipped. A suite that tested nothing gets a failure of its own, or it would show green.
    """
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=inert(name), time=f"{result.seconds:.3f}")
    for outcome in result.outcomes:
        _add_case(suite, outcome)
    if reason := result.tested_nothing:
        SubElement(SubElement(suite, "testcase", classname="spanreplay", name="suite"), "failure", message=reason)
    suite.set("tests", str(len(suite)))
    for total, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(total, str(len(suite.findall(f"testcase/{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'


def _add_case(suite: Element, outcome: Outcome) -> None:
    path = outcome.path
    names = {"classname": path.parent.as_posix(), "name": path.name, "file": path.as_posix()}
    case = SubElement(suite, "testcase", {key: inert(text) for key, text in names.items()})
    case.set("time", f"{outcome.seconds:.3f}")
    if outcome.status != "passed":
        tag = "skipped" if outcome.status == "unchecked" else "failure" if outcome.cause == "differs" else "error"
        text = inert(outcome.explanation)
        SubElement(case, tag, message=text.partition("\n")[0]).text = text
    said = [f"The answer changed to: {outcome.result.output}"] if outcome.result and outcome.answer_changed else []
    if said := [*said, *outcome.notices]:
        SubElement(case, "system-out").text = inert("\n".join(said))

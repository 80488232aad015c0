"""A case as a file: its name, its text, and reading that back after a person has edited it."""

from __future__ import annotations

import json
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from msgspec.structs import replace

from spanreplay.cases.case import Case, Fix
from spanreplay.cases.discovery import SUFFIXES
from spanreplay.cases.redaction import likely_secrets
from spanreplay.cases.run_format import read_run, write_run
from spanreplay.cases.values import mapping, plain, require_known, typed
from spanreplay.cases.yaml_subset import CaseError, FlawError, Place, dump, load
from spanreplay.checks.expectations import LISTS, Expectations
from spanreplay.errors import UsageError
from spanreplay.recording.conversation import title_of, turns_of
from spanreplay.replay.comparison import By, Ignore, ToolDeclarations
from spanreplay.text.counting import counted

FORMAT = 2  # it only adds keys to format 1, so one reader serves both
_KEYS = ("spanreplay_case", "note", "expect", "by", "read_only", "ignore", "change", "run", "original")
_HEADER = """\
# A regression case. Run it with: spanreplay suite run DIR -- COMMAND
# Edit `note`, `expect`, `by`, `read_only` and `ignore`. --update rewrites `run`.
"""
_NAME_WORDS = 6
_FORMAT_LINE = re.compile(r"^spanreplay_case: *([0-9]{1,9})\b", re.MULTILINE)
_CONFLICT = re.compile(r"^<{7} ", re.MULTILINE)


def file_name(case: Case) -> str:
    """Build a portable file name from the agent, the input's first words and the start of the trace id."""
    run = turns_of(case.run)[0]
    agent = "-".join(re.findall(r"[a-z0-9]+", _ascii(run.agents[0].name if run.agents else "")))[:24].strip("-")
    asked = "" if likely_secrets(run.input) else _ascii(run.input)
    words = [word for token in asked.split() if re.fullmatch(r"[a-z]{1,12}", word := token.strip(".,!?"))]
    trace = re.sub(r"[^0-9a-f]", "", run.trace_id)[:8]
    kind = [] if case.conversation_id is None else ["conversation"]
    return "-".join([agent or "run", *words[:_NAME_WORDS], *kind, trace]) + SUFFIXES[0]


def _ascii(text: str) -> str:
    return unicodedata.normalize("NFKD", text[:400]).encode("ascii", "ignore").decode().lower()


def case_text(case: Case) -> str:
    return _HEADER + "".join(_sections(case).values())


def _sections(case: Case) -> dict[str, str]:
    try:
        document = {
            "spanreplay_case": FORMAT,
            "note": case.note,
            "expect": plain(case.expect),
            "by": case.by,
            "read_only": case.read_only,
            "ignore": case.ignore,
            "change": plain(case.change),
            "run": write_run(case.run),
            "original": case.original and write_run(case.original),
        }
        sections = {key: dump({key: value}) for key, value in document.items() if value}
        load("".join(sections.values()))
    except (RecursionError, FlawError):
        raise CaseError(f"{title_of(case.run)} is nested too deeply for a case file.") from None
    return sections


@dataclass(frozen=True)
class CaseFile:
    path: Path
    text: str

    @classmethod
    def open(cls, path: Path) -> CaseFile:
        try:
            raw = path.read_bytes()
            # YAML tells its encodings apart as JSON does. Given bytes, PyYAML knows only those with a byte order mark
            # and no UTF-32, and an update needs the text in any case.
            text = raw.decode(json.detect_encoding(raw))
        except OSError as error:
            raise CaseError(f"{path} cannot be read: {error.strerror}.") from None
        except UnicodeDecodeError as error:
            line = raw.count(b"\n", 0, error.start) + 1
            raise CaseError(f"{path}, line {line}: This is not UTF-8 or UTF-16. Save the file as UTF-8.") from None
        return cls(path, re.sub(r"\r+\n|\r", "\n", text).lstrip("\ufeff").removesuffix("\x1a"))

    def case(self) -> Case:
        """Read the case, and refuse one with an expectation that would never run or could never fail."""
        try:
            if stated := _FORMAT_LINE.search(self.text):  # first, since a later format may use more of YAML
                _require_format(int(stated[1]))
            if conflict := _CONFLICT.search(self.text):
                line = self.text.count("\n", 0, conflict.start()) + 1
                raise FlawError((), "This is a merge conflict. Keep one side, or add the case again.", line)
            case = _read_case(load(self.text))
            require_sound(case)
            return case
        except FlawError as flaw:
            raise self.error(flaw) from None

    def error(self, flaw: FlawError) -> CaseError:
        line = flaw.line or self._line_of(flaw.place)
        where = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in flaw.place).removeprefix(".")
        return CaseError(", ".join(filter(None, [str(self.path), f"line {line}" if line else "", where])) + f": {flaw}")

    def _line_of(self, place: Place) -> int | None:
        if not place:
            return None
        lines: dict[Place, int] = {}
        load(self.text, lines)
        return next((lines[place[:end]] for end in range(len(place), 0, -1) if place[:end] in lines), None)

    def text_for(self, case: Case) -> str:
        """Return the file's text for another case. Sections that are the same stay as they were written.

        A round trip through ruamel.yaml does not do that: it indents the untouched sections anew, and drops the
        comments that follow a replaced one.
        """
        before, after = _sections(self.case()), _sections(case)
        text = self.text if self.text.endswith("\n") else self.text + "\n"
        if before != after:
            text = _FORMAT_LINE.sub(f"spanreplay_case: {FORMAT}", text, count=1)
        for key in (key for key in reversed(_KEYS) if before.get(key) != after.get(key)):
            if found := _section(key).search(text):
                if key == "expect" and found[0].count("#") > before.get(key, "").count("#"):
                    raise self.error(FlawError((key,), "Rewriting this would lose its comments. Edit it by hand."))
                text = text[: found.start()] + after.get(key, "") + text[found.end() :]
            elif run := _section("run").search(text):
                text = text[: run.start()] + after.get(key, "") + text[run.start() :]
        try:
            return text if _sections(CaseFile(self.path, text).case()) == after else case_text(case)
        except CaseError:  # another tool laid the file out in a way that has no such sections
            return case_text(case)


def _section(key: str) -> re.Pattern[str]:
    """A key of the top level and its indented lines, without the comments that lead to the next one."""
    return re.compile(rf"^{key}:.*\n(?:(?:(?:#.*)?\n)*+(?:[ \t]|- ).*\n)*+", re.MULTILINE)


def _read_case(data: object) -> Case:
    if not isinstance(data, dict) or "spanreplay_case" not in data:
        raise FlawError((), "This is not a case: `spanreplay_case` is missing. Make one with: spanreplay suite add")
    _require_format(typed(data["spanreplay_case"], int, ("spanreplay_case",)))
    require_known(data, _KEYS, ())
    if "run" not in data:
        raise FlawError((), "The key run is missing. Restore the file, or add the case again.")
    return Case(
        run=read_run(data["run"], ("run",)),
        expect=_read_expectations(data.get("expect"), ("expect",)),
        by=_read_by(data.get("by")),
        read_only=typed(_listed(data.get("read_only", [])), tuple[str, ...], ("read_only",)),
        ignore=typed(_listed(data.get("ignore", [])), tuple[str, ...], ("ignore",)),
        note=typed(data.get("note"), str | None, ("note",)),
        change=typed(data.get("change"), Fix | None, ("change",)),
        original=read_run(data["original"], ("original",)) if "original" in data else None,
    )


def _require_format(version: int) -> None:
    if not 1 <= version <= FORMAT:
        advice = "Upgrade spanreplay." if version > FORMAT else "Undo the edit."
        raise FlawError(
            (), f"This case has format {version}, and this spanreplay reads formats 1 to {FORMAT}. {advice}"
        )


def require_sound(case: Case) -> None:
    """Refuse a case with an expectation that would never run, or could never fail."""
    if flaw := next(case.expect.flaws(case.known_tools), None):
        place, message = flaw
        raise FlawError(("expect", *place), message)
    turns = len(turns_of(case.run))
    if beyond := next((number for number in case.expect.turns if int(number) > turns), None):
        raise FlawError(("expect", "turns", beyond), f"There is no such turn: the case has {counted(turns, 'turn')}.")
    for key, validate in (("read_only", ToolDeclarations.of), ("ignore", Ignore)):
        try:
            validate(getattr(case, key))
        except UsageError as error:
            raise FlawError((key,), str(error)) from None


def _read_by(data: object) -> By | None:
    if data is not None and data not in get_args(By):
        raise FlawError(("by",), "A case is judged by steps or by effects. Write one of the two.")
    by: By | None = typed(data, By | None, ("by",))
    return by


def _read_expectations(data: object, place: Place) -> Expectations:
    given = mapping({} if data is None else data, place)
    require_known(given, Expectations.__struct_fields__, place)
    if empty := next((key for key, value in given.items() if value is None), None):
        raise FlawError((*place, empty), "This has no value. Give one, in quotes if it starts with #, or remove it.")
    lists = {key: _listed(value) for key, value in given.items() if key in LISTS}
    of_turns = mapping(given.pop("turns", {}), (*place, "turns"))
    turns = {number: _read_expectations(inner, (*place, "turns", number)) for number, inner in of_turns.items()}
    expectations: Expectations = typed(given | lists, Expectations, place)
    return replace(expectations, turns=turns)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]

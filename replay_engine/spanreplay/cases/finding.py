"""Finding the cases in a folder. One that was passed over in silence would count as passed."""

from __future__ import annotations

import os
from pathlib import Path

from spanreplay.cases.case import Case
from spanreplay.cases.expectations import require_checkable
from spanreplay.cases.files import SUFFIXES, CaseFile
from spanreplay.cases.yaml_text import FlawError
from spanreplay.errors import UsageError

_AFTER_A_RENAME = (".yaml", ".yml", ".txt", ".case")  # by a person, a browser's download or an editor's "save as"
_HEAD = 4096  # bytes


def case_paths(folder: Path) -> list[Path]:
    """The cases at any depth, also behind links, in the order of their paths. Hidden names are passed over."""

    def refuse(error: OSError) -> None:
        raise UsageError(f"{error.filename} cannot be read: {error.strerror}.")

    found: list[Path] = []
    visited = {folder.resolve()}
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        inner = {Path(parent, name).resolve(): name for name in sorted(folders) if not name.startswith(".")}
        folders[:] = (name for real, name in inner.items() if real not in visited)
        visited.update(inner)
        found += filter(_is_a_case, (Path(parent, name) for name in names if not name.startswith(".")))
    return sorted(found)


def _is_a_case(path: Path) -> bool:
    if path.name.lower().endswith(SUFFIXES):
        return True
    if path.suffix.lower() not in _AFTER_A_RENAME or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return b"\nspanreplay_case:" in b"\n" + file.read(_HEAD).replace(b"\0", b"")  # UTF-16 too
    except OSError:
        return False


def checked_case(file: CaseFile) -> Case:
    case = file.case()
    try:
        require_checkable(case)
    except FlawError as flaw:
        raise file.error(flaw) from None
    return case

"""Finding case files. One that was passed over in silence would count as passed.

The pytest plugin asks about every file that it collects, so this module imports nothing heavy.
"""

from __future__ import annotations

import os
from pathlib import Path

from spanreplay.errors import UsageError

SUFFIXES = (".case.yaml", ".case.yml")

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
        found += filter(is_a_case, (Path(parent, name) for name in names))
    return sorted(found)


def is_a_case(path: Path) -> bool:
    """Whether a file is named as a case, or is one that has lost its ending."""
    if path.name.startswith("."):
        return False
    if path.name.lower().endswith(SUFFIXES):
        return True
    if path.suffix.lower() not in _AFTER_A_RENAME or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return b"\nspanreplay_case:" in b"\n" + file.read(_HEAD).replace(b"\0", b"")  # UTF-16 too
    except OSError:
        return False


def why_misnamed(path: Path) -> str | None:
    if path.name.lower().endswith(SUFFIXES):
        return None
    return f"{path}: This is a case. Give it a name that ends in {SUFFIXES[0]}."

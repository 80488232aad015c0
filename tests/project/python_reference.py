"""docs/python.md, taken apart into the names that it lists."""

import re

from tests.project.manual import ROOT, prose

REFERENCE = prose(ROOT / "docs/python.md")
SECTIONS = dict(re.findall(r"^## (spanreplay\.\w+)\n(.*?)(?=^## |\Z)", REFERENCE, re.MULTILINE | re.DOTALL))


def tables(text):
    """Each row below a header, with that header's cells."""
    for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        header, _, *rows = ([cell.strip() for cell in line.split("|")[1:]] for line in table.splitlines())
        yield from ((header, row) for row in rows)


def entries(cell):
    """Each name in the cell, with the parameters that it is shown to take."""
    found = re.findall(r"`(\w+)(?:\((.*?)\))?`", cell)
    return [(name, re.findall(r"\w+", parameters)) for name, parameters in found]


def listed(section):
    """The section's names as (owner, name, parameters), where the owner of a package's own name is None."""
    top, *below = re.split(r"^### ", section, flags=re.MULTILINE)
    for header, row in tables(top):
        for name, parameters in entries(row[0]):
            yield None, name, parameters
            yield from ((name, *member) for member in entries(row[1]) if header[1] == "Members")
    for part in below:
        if (name := part.partition("\n")[0]).isidentifier():
            yield None, name, []
            yield from ((name, *member) for _, row in tables(part) for member in entries(row[0]))


def rerun_options():
    return {name for header, row in tables(REFERENCE) if header[0] == "Keyword" for name, _ in entries(row[0])}

"""docs/python.md is the list of what later versions must keep, so it and the code are held to each other."""

import inspect
import re
from importlib import import_module
from types import UnionType
from typing import get_args

import pytest

from spanreplay.replay.options import OptionKeywords
from tests.project.manual import PAGES, ROOT, blocks
from tests.project.python_reference import SECTIONS, listed, rerun_options


def has_member(owner, name):
    if isinstance(owner, UnionType):
        return all(has_member(each, name) for each in get_args(owner))
    ours = [each for each in owner.__mro__ if each.__module__.startswith("spanreplay.")]
    declared = (name in inspect.get_annotations(each) for each in ours)
    assigned = (re.search(rf"self\.{name}\b[^=\n]* = ", inspect.getsource(each)) for each in ours)
    return hasattr(owner, name) or any(declared) or any(assigned)


def test_the_packages_with_an_all_are_those_in_the_reference():
    files = [path for path in ROOT.glob("*/spanreplay/**/__init__.py") if "__all__" in path.read_text("utf-8")]

    assert {".".join(path.relative_to(ROOT).parts[1:-1]) for path in files} == set(SECTIONS)


@pytest.mark.parametrize("package", SECTIONS)
def test_the_reference_lists_each_public_name_and_no_other(package):
    names = {name for owner, name, _ in listed(SECTIONS[package]) if owner is None}

    assert names == set(import_module(package).__all__)


@pytest.mark.parametrize("package", SECTIONS)
def test_each_member_and_parameter_in_the_reference_exists(package):
    module = import_module(package)
    for owner, name, parameters in listed(SECTIONS[package]):
        holder = getattr(module, owner) if owner else module
        assert has_member(holder, name) if owner else hasattr(module, name), (owner, name)
        if parameters:
            assert set(parameters) <= set(inspect.signature(getattr(holder, name)).parameters), (owner, name)


def test_the_reference_lists_the_options_of_a_rerun():
    assert rerun_options() == set(OptionKeywords.__annotations__)


def test_the_manual_imports_only_public_names():
    code = "\n".join(block for page in PAGES for block in blocks(page, "python"))
    imports = re.findall(r"from (spanreplay\S*) import ([\w, ]+)", code)

    assert imports
    for package, names in imports:
        assert package in SECTIONS
        assert set(re.findall(r"\w+", names)) <= set(import_module(package).__all__)

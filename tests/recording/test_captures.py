"""The corpus itself: every run is listed, can be captured again, and says nothing of the machine that made it."""

import re

from tests.corpus.programs.capture import PROGRAMS, SOURCES
from tests.support.corpus import CORPUS, EVERY_CAPTURE

LOCAL_FOLDER = re.compile(rb"/(?<![\w.]/)(home|Users|root|tmp|var)/")  # the slash comes first, for a quick search
LOCAL_KEYS = (b"host.name", b"process.owner", b"process.command")


def is_local(content):
    return LOCAL_FOLDER.search(content) or any(key in content for key in LOCAL_KEYS)


def test_every_run_has_expectations_and_a_program():
    assert {
        path.parent.relative_to(CORPUS).as_posix() for path in CORPUS.glob("*/*/wire.jsonl")
    } == EVERY_CAPTURE.keys()
    assert {name.partition("/")[0] for name in EVERY_CAPTURE} | {"openai-agents-approval"} == SOURCES.keys()
    assert all((PROGRAMS / source["program"]).is_file() for source in SOURCES.values())


def test_no_capture_names_a_user_a_host_or_a_local_folder():
    files = [path for name in EVERY_CAPTURE for path in (CORPUS / name).iterdir()]
    assert [path for path in files if is_local(path.read_bytes())] == []

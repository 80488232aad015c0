import json
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec import Struct

from spanreplay.cases.files import FORMAT, CaseFile, case_text
from spanreplay.cases.making import as_case, as_file
from spanreplay.cases.yaml_subset import CaseError, dump, load
from spanreplay.checks.expectations import Expectations
from spanreplay.regression import run_suite
from spanreplay.replay import Replay
from tests.support.corpus import EVERY_REPLAYABLE
from tests.support.recordings import fails, run, says
from tests.support.shop import POLICY, SYSTEM, from_corpus

FROZEN = Path(__file__).with_name("format_1")  # never edited: users have files like these
SAMPLES = sorted(FROZEN.parent.glob("format_*/*"))
FIX = (FROZEN / "fix.case.yaml").read_text("utf-8")


def case_of(text):
    return CaseFile(Path("a.case.yaml"), text).case()


@pytest.mark.parametrize("source", sorted({name.partition("/")[0] for name in EVERY_REPLAYABLE}))
def test_every_real_run_makes_a_case_that_reads_back_and_replays(source):
    for name in (name for name in EVERY_REPLAYABLE if name.startswith(f"{source}/")):
        recording = from_corpus(name).recording
        case = as_case(recording)

        back = case_of(as_file(case)[1])

        result = Replay(back.run).rerun()
        assert back == case, name
        assert (result.verdict, result.output) == ("identical", recording.output), name


def test_a_case_keeps_the_http_status_of_a_failed_call():
    case = as_case(run(fails("Slow down.", status=429), says("Done.")))

    assert [step.status for step in case_of(as_file(case)[1]).run.model_steps] == [429, None]


def test_a_case_grows_with_the_conversation_and_not_with_its_square():
    case = as_case(from_corpus("langgraph-openinference/long").recording)

    assert as_file(case)[1].count("J-7 at step 1\n") == 1


TEXT = st.text(st.characters() | st.sampled_from(" \n\r\t#:-'\"\\\ud800\u2028\u202e\ufeff\x85"), max_size=12)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT


@given(st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=8))
@example(["no", "True", "NULL", "1e3", "0x1f", "012", "1_000", "2026-03-01", "~", "", ".inf", "<<", "=", "- a", "-0"])
@example([" a\nb", "a \nb", "a\n\n", "\na", "a\n\tb", "\x00", "a\n---\nb", "a\n<<<<<<< b", "😀\n😀", 1e22, 1e-7])
@example({"a\nb": 1, "1": 2, "null": 3, "": 4, "k" * 2000: 5})
def test_any_value_comes_back_even_after_an_editor_trims_the_lines(value):
    trimmed = re.sub(r"[ \t]+$", "", dump({"value": value}), flags=re.MULTILINE)

    assert json.dumps(load(trimmed.encode().decode())) == json.dumps({"value": value})


@pytest.mark.subprocess
def test_the_frozen_fix_passes_with_the_fixed_program_alone(program):
    command = program.command[1:]
    assert not run_suite(FROZEN / "fix.case.yaml", command=command).ok

    program.set_prompt(f"{SYSTEM} {POLICY}")
    assert run_suite(FROZEN / "fix.case.yaml", command=command).ok


def test_the_frozen_case_with_every_key_means_what_it_meant(read):
    case = read(FROZEN / "every-key.case.yaml")

    fallback = case.run.steps[5].request
    assert " ".join(step.kind for step in case.run.steps) == "agent guardrail llm llm tool llm tool agent llm agent"
    assert case.run.input == "Order B-7 \r\nwas \u202ebroken"
    assert [message.role for message in fallback.messages] == ["user", "assistant", "tool", "user"]
    assert (fallback.system, fallback.parameters.stop, len(fallback.tools)) == ("Hand over.", ("END",), 3)
    assert (case.expect.json, case.ignore) == ({"refund": False}, ("scan:page",))
    assert Replay(case.run).rerun().verdict == "identical"


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_frozen_case_is_written_again_as_it_stands(path, read):
    assert load(case_text(read(path))) == load(path.read_text("utf-8")) | {"spanreplay_case": FORMAT}


def fields_in(value):
    """Each field of each struct, and whether it has a value."""
    if isinstance(value, Struct):
        for name in value.__struct_fields__:
            yield f"{type(value).__name__}.{name}", getattr(value, name) not in (None, ())
            if name != "transition":
                yield from fields_in(getattr(value, name))
    elif isinstance(value, tuple):
        for item in value:
            yield from fields_in(item)


def test_no_field_slips_into_the_format(read):
    """Older versions refuse a key that they do not know, so a new one needs a new format and a frozen case of it."""
    fields = {field for path in SAMPLES for field in fields_in(read(path))}

    unused = {name.partition(".")[2] for name, _ in fields if (name, True) not in fields}
    assert unused == {
        "span_id",
        "source",
        "lineage",
        "id",
        "parent",
        "price",
        "lost_attempts",
        "evaluations",
    }  # never written


@pytest.mark.parametrize("body", ["run: {}", "base: &base {}\nrun: *base"])
def test_a_newer_format_is_refused_and_left_alone(cli, cases, body):
    cases.mkdir()
    (path := cases / "new.case.yaml").write_text(text := f"spanreplay_case: 3\n{body}\n")

    done = cli("suite", "run", cases, "--update")

    assert (done.status, path.read_text()) == (2, text)
    assert "This case has format 3, and this spanreplay reads formats 1 to 2. Upgrade spanreplay." in done.out


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(FIX.replace("\n", "\r\n").encode(), id="CRLF"),
        pytest.param(FIX.replace("\n", "\r").encode(), id="CR"),
        pytest.param(FIX.encode("utf-8-sig"), id="BOM"),
        pytest.param(FIX.replace("\n", "\r\n").encode("utf-16"), id="UTF-16 of PowerShell"),
        pytest.param(FIX.encode("utf-16-be"), id="UTF-16 with no BOM"),
        pytest.param(FIX.rstrip().encode(), id="no last line end"),
        pytest.param(f"---\n{FIX}...\n\n".encode(), id="document marks"),
        pytest.param(yaml.safe_dump(yaml.safe_load(FIX), indent=4, width=40).encode(), id="sorted and folded"),
        pytest.param(json.dumps(yaml.safe_load(FIX), indent=2).encode(), id="as JSON"),
    ],
)
def test_a_case_reads_and_updates_however_it_was_saved(saved, tmp_path, model):
    (path := tmp_path / "a.case.yaml").write_bytes(saved)
    assert CaseFile.open(path).case() == case_of(FIX)

    assert run_suite(path, change=lambda replay: replay.fork().modify_prompt(POLICY), update=True).ok

    updated = CaseFile.open(path).case()
    assert (updated.run.agents[0].blueprint.system, updated.original) == (POLICY, case_of(FIX).original)


def expecting(lines):
    return re.sub(r"expect:\n( .*\n)+", lambda _: f"expect:\n{lines}\n", FIX, count=1)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("  contains: cannot refund  # the point", Expectations(contains=("cannot refund",))),
        ("    not_called: [refund_order, job_status]", Expectations(not_called=("refund_order", "job_status"))),
        ("  output: no", Expectations(output="no")),
        ("  output: ''", Expectations(output="")),
        ("  matches: A-\\d+", Expectations(matches=("A-\\d+",))),
        (
            '  json: {"late": True, "total": 1e2, "by": null}',
            Expectations(json={"late": True, "total": 100, "by": None}),
        ),
        ("  # nothing yet", Expectations()),
    ],
)
def test_expectations_are_read_as_people_type_them(typed, meant):
    assert case_of(expecting(typed)).expect == meant


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (expecting("  contain: refund"), "line 6, expect.contain: There is no such key. Did you mean contains?"),
        (expecting("not_called: refund_order"), "line 6, not_called: There is no such key."),
        (
            expecting("  contains: 30"),
            "line 6, expect.contains[0]: Expected text, not a whole number. Put it in quotes",
        ),
        (expecting("  contains: #1042"), "line 6, expect.contains: This has no value."),
        (expecting("  contains: a\n  contains: b"), "line 7, expect.contains: This key is given twice."),
        (expecting("  not_called: refund_order, job_status"), "could never fail. Did you mean"),
        (expecting("  not_called: Refund_Order"), "Did you mean refund_order?"),
        (expecting('  matches: "A-\\d+"'), "line 6: This is not YAML"),
        (expecting("  matches: (a"), "line 6, expect.matches[0]: This cannot be checked"),
        (expecting("\tcontains: a"), "line 6: This is not YAML"),
        (expecting("  contains: *refund"), "Aliases and tags are not read"),
        (expecting("  json: !!python/object:os.getcwd {}"), "Aliases and tags are not read"),
        (expecting("  json: " + "[" * 500 + "]" * 500), "nested more than"),
        (
            expecting("<<<<<<< HEAD\n  output: a\n=======\n  output: b\n>>>>>>> fix"),
            "line 6: This is a merge conflict.",
        ),
        (FIX.replace("temperature", "temprature", 1), "temprature: There is no such key."),
        (FIX.replace("- tool:", "- tol:", 1), "A step here starts with"),
        (FIX.partition("    - llm")[0], "run.steps[0].steps: Expected a list, not nothing."),
        (FIX.partition("    - tool")[0], "run.step_count: This says 4 steps, and there are 2."),
        (FIX.partition("run:\n")[0], "The key run is missing."),
        (f"{FIX}---\n{FIX}", "holds one document"),
        ("", "This is not a case"),
        ("\0" * 64, "This is not a text file."),
    ],
    ids=lambda value: value[-32:] if len(value) < 100 else "",
)
def test_a_slip_or_damage_is_named_with_its_place(text, message):
    with pytest.raises(CaseError, match=rf"(?s)^a\.case\.yaml.*{re.escape(message)}"):
        case_of(text)


def test_a_legacy_encoding_is_refused_with_its_line(tmp_path):
    (path := tmp_path / "a.case.yaml").write_bytes(FIX.encode("cp1252", "replace"))

    with pytest.raises(CaseError, match=r"line 28: .* Save the file as UTF-8"):
        CaseFile.open(path)


def test_no_lost_line_or_wrong_value_ends_in_a_fault_of_ours(tmp_path):
    lines = (FROZEN / "every-key.case.yaml").read_text("utf-8").splitlines(keepends=True)
    for number, line in enumerate(lines):
        damaged = ["", re.sub(": .*", ": [7]", line), re.sub(": .*", ": -1", line)][number % 3]
        (tmp_path / f"{number}.case.yaml").write_text(
            "".join([*lines[:number], damaged, *lines[number + 1 :]]), "utf-8"
        )

    result = run_suite(tmp_path)

    assert [outcome.reasons for outcome in result.outcomes if outcome.cause == "error"] == []
    assert len(result.having("failed")) > len(lines) / 2


def test_the_case_in_the_manual_replays():
    page = (Path(__file__).parents[2] / "docs" / "case-format.md").read_text("utf-8")

    case = case_of(page.partition("```yaml\n")[2].partition("```")[0])

    assert Replay(case.run).rerun().verdict == "identical"

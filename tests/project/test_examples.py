import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.subprocess
@pytest.mark.parametrize(
    ("script", "lines"),
    [
        (
            "whole_loop.py",
            [
                "recorded: identical, same output: True",
                "forked: diverged at step 3",
                "Order A-1042 was delivered 45 days ago, so I cannot refund it.",
            ],
        ),
        (
            "safe_tools.py",
            [
                "plain: lookup_order recorded, refund_order recorded; refunds made: 1",
                "live tools: lookup_order live, refund_order recorded; refunds made: 1",
                "allowed: lookup_order live, refund_order live; refunds made: 2",
            ],
        ),
        ("resume.py", ["resumed: I have refunded order A-1042.", "refunds made: 1"]),
    ],
)
def test_the_example_runs_and_prints_what_it_promises(script, lines, tmp_path):
    done = subprocess.run(
        [sys.executable, EXAMPLES / script], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )

    assert done.returncode == 0, done.stderr
    assert set(lines) <= set(done.stdout.splitlines())


@pytest.mark.subprocess
def test_a_production_failure_becomes_a_failing_and_then_a_passing_test(tmp_path):
    script = EXAMPLES / "regression" / "walkthrough.py"

    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=240)

    assert done.returncode == 0, done.stderr
    production, _, before, after = re.split(r"^[1-4]\. ", done.stdout, flags=re.MULTILINE)[1:]
    assert "I have refunded order A-1042." in production
    assert all(text in before for text in ("system prompt", "0 passed, 1 failed", "[exit status 1]"))
    assert all(text in after for text in ("1 passed, 0 failed, 0 unchecked", "[exit status 0]", "refunds made: 1"))

"""Questions about a run: expectations, your own functions, and a judging model."""

from spanreplay.checks.checks import Checks
from spanreplay.replay.check_results import CheckResult

__all__ = ["CheckResult", "Checks"]

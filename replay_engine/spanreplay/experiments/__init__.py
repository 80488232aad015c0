"""Many reruns, stored together: one change tried on many runs, or one bad run searched for its fault."""

from spanreplay.experiments.api import Experiment, delete_experiment, list_experiments, load_report
from spanreplay.experiments.blame.api import Blame, load_blame
from spanreplay.experiments.blame.report import BlameReport
from spanreplay.experiments.report import Report

__all__ = [
    "Blame",
    "BlameReport",
    "Experiment",
    "Report",
    "delete_experiment",
    "list_experiments",
    "load_blame",
    "load_report",
]

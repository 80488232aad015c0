"""One change tried on many runs or conversations, beside unchanged controls, and stored."""

from spanreplay.experiments.api import Experiment, delete_experiment, list_experiments, load_report
from spanreplay.experiments.report import Report

__all__ = ["Experiment", "Report", "delete_experiment", "list_experiments", "load_report"]

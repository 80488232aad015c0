"""Rerun a recording through the user's own code, behind a private gateway that stands in for the model's provider."""

from spanreplay.replay.drivers.gateway.reruns import arerun_callable as arerun_callable
from spanreplay.replay.drivers.gateway.reruns import arerun_command as arerun_command
from spanreplay.replay.drivers.gateway.reruns import rerun_callable as rerun_callable
from spanreplay.replay.drivers.gateway.reruns import rerun_command as rerun_command
from spanreplay.replay.drivers.gateway.runs import CommandDriver as CommandDriver
from spanreplay.replay.drivers.gateway.runs import FunctionDriver as FunctionDriver
from spanreplay.replay.result import OwnCodeResult as OwnCodeResult

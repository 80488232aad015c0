"""Policies for how long traces are kept, and the sweep that deletes the rest without losing what is protected."""

from spanreplay.retention.local import Retention as Retention
from spanreplay.retention.policies import parse_policy as parse_policy
from spanreplay.retention.values import Deleted as Deleted
from spanreplay.retention.values import DiskUsage as DiskUsage
from spanreplay.retention.values import Explanation as Explanation
from spanreplay.retention.values import GaveUpError as GaveUpError
from spanreplay.retention.values import Policy as Policy
from spanreplay.retention.values import Progress as Progress
from spanreplay.retention.values import Sweep as Sweep
from spanreplay.retention.values import SweepRunningError as SweepRunningError

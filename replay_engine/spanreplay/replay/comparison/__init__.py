"""Comparing the decisions of two runs. It works on recordings and needs no store."""

from spanreplay.replay.comparison.comparison import Comparison as Comparison
from spanreplay.replay.comparison.comparison import Verdict as Verdict
from spanreplay.replay.comparison.comparison import compare as compare
from spanreplay.replay.comparison.declarations import ToolDeclarations as ToolDeclarations
from spanreplay.replay.comparison.fields import FieldChange as FieldChange
from spanreplay.replay.comparison.fields import Ignore as Ignore
from spanreplay.replay.comparison.fields import json_changes as json_changes
from spanreplay.replay.comparison.fields import nearest as nearest
from spanreplay.replay.comparison.pairs import Pair as Pair
from spanreplay.replay.comparison.report import comparison_json as comparison_json
from spanreplay.replay.comparison.report import headline as headline

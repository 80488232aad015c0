"""Comparing two recordings, by their steps and by their effects. It needs neither a store nor a rerun."""

from spanreplay.replay.comparison.base import By as By
from spanreplay.replay.comparison.base import checked_by as checked_by
from spanreplay.replay.comparison.base import effects_headline as effects_headline
from spanreplay.replay.comparison.base import effects_json as effects_json
from spanreplay.replay.comparison.comparison import Comparison as Comparison
from spanreplay.replay.comparison.comparison import Verdict as Verdict
from spanreplay.replay.comparison.comparison import compare as compare
from spanreplay.replay.comparison.declarations import ToolDeclarations as ToolDeclarations
from spanreplay.replay.comparison.effects import EffectChange as EffectChange
from spanreplay.replay.comparison.effects import Effects as Effects
from spanreplay.replay.comparison.fields import FieldChange as FieldChange
from spanreplay.replay.comparison.fields import Ignore as Ignore
from spanreplay.replay.comparison.fields import json_changes as json_changes
from spanreplay.replay.comparison.fields import nearest as nearest
from spanreplay.replay.comparison.pairs import SUBSTITUTES as SUBSTITUTES
from spanreplay.replay.comparison.pairs import Pair as Pair

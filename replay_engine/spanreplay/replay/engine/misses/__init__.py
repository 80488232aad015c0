"""Going on past a tool call that no rule answers: the ways of `--on-miss`."""

from spanreplay.replay.engine.misses.handler import MissHandler as MissHandler
from spanreplay.replay.engine.misses.simulate import Simulator as Simulator

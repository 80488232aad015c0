"""Fitting a request to the API and model that will get it. A request that they take already comes through unchanged."""

from __future__ import annotations

from collections.abc import Collection

from spanreplay.messages import Reasoning, Request
from spanreplay.providers.fitting.claude import fit_claude, without_recorded_thinking
from spanreplay.providers.fitting.content import fit_content
from spanreplay.providers.fitting.pairing import pair_calls
from spanreplay.providers.fitting.parameters import fit_extras, fit_parameters
from spanreplay.providers.fitting.target import Adjustments
from spanreplay.providers.fitting.target import Target as Target
from spanreplay.providers.fitting.tools import fit_tools


def fit(
    request: Request, target: Target, *, deterministic: bool, recorded_reasoning: Collection[Reasoning] = ()
) -> tuple[Request, Adjustments]:
    notes = Adjustments()
    request = without_recorded_thinking(request, target, recorded_reasoning, notes)
    for step in (fit_content, pair_calls, fit_tools, fit_extras, fit_claude):
        request = step(request, target, notes)
    return fit_parameters(request, target, notes, deterministic=deterministic), notes

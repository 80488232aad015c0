"""Lifting the SDK's default of 128 attributes, events and links, which cuts a conversation off at about 60 messages.

The SDK has no way to change a provider's limits, but the provider shares one object with all its tracers, so that is
changed in place. A limit that someone has chosen stays. These are private fields, so a warning is logged when one is
missing, and again when the SDK's public counts show that something was dropped after all.
"""

from __future__ import annotations

import logging
import os

ROOMY = 1_000_000
_SDK_DEFAULT = 128
_ANY = "OTEL_ATTRIBUTE_COUNT_LIMIT"
_SPAN_COUNTS = {
    "max_span_attributes": (_ANY, "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"),
    "max_event_attributes": (_ANY, "OTEL_EVENT_ATTRIBUTE_COUNT_LIMIT"),
    "max_link_attributes": (_ANY, "OTEL_LINK_ATTRIBUTE_COUNT_LIMIT"),
    "max_events": ("OTEL_SPAN_EVENT_COUNT_LIMIT",),
    "max_links": ("OTEL_SPAN_LINK_COUNT_LIMIT",),
}
_COUNTS = _SPAN_COUNTS | {
    "max_attributes": (_ANY,),
    "max_log_record_attributes": (_ANY, "OTEL_LOGRECORD_ATTRIBUTE_COUNT_LIMIT"),
}
_FIX = f"Set {_ANY} and OTEL_SPAN_EVENT_COUNT_LIMIT to {ROOMY}."

log = logging.getLogger("spanreplay.exporter")


def lift_on(tracer_provider: object, logger_provider: object) -> None:
    span_limits = getattr(tracer_provider, "_span_limits", None)
    _lift(span_limits)
    _lift(getattr(logger_provider, "_log_record_limits", None))
    if length := getattr(span_limits, "max_span_attribute_length", None):
        log.warning(
            "Attribute values are cut at %d characters, so runs with longer messages will not replay. "
            "Unset OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT and OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT.",
            length,
        )


def lift_for(first_span: object) -> None:
    """Lift the limits through a span, since a vendor's wrapper hides those of the provider."""
    limits = getattr(first_span, "_limits", None)
    attributes = getattr(first_span, "_attributes", None)
    _lift(limits)
    if all(hasattr(limits, name) for name in _SPAN_COUNTS) and hasattr(attributes, "maxlen"):
        attributes.maxlen = limits.max_span_attributes  # type: ignore[union-attr]
    elif _ANY not in os.environ:
        log.warning("This OpenTelemetry SDK's limit of 128 cannot be lifted, so long runs may not replay. %s", _FIX)


def warn_of_drops(noun: str) -> None:
    log.warning("The SDK's limits dropped part of a %s, so its run may not replay. %s", noun, _FIX)


def _lift(limits: object) -> None:
    for name, variables in _COUNTS.items():
        if getattr(limits, name, None) == _SDK_DEFAULT and not any(each in os.environ for each in variables):
            setattr(limits, name, ROOMY)

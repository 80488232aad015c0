"""Filters as terms: the labels that a trace is filed under, and the query that a filter makes of them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from msgspec import Struct

from spanreplay.errors import UsageError
from spanreplay.otlp.values import encodable
from spanreplay.store import terms
from spanreplay.store.backends.search import Window
from spanreplay.store.columns import MAX_BIGINT, to_microseconds
from spanreplay.store.interface import Digest, IndexEntry, TraceFilter
from spanreplay.store.terms import label

MAX_SEARCH = 2000  # characters

_OUTSIDE_EXPERIMENTS = label("outside experiments")


def trace_labels(service: str | None, parent_trace_id: bytes | None, digest: Digest | None) -> Iterator[str]:
    """The labels that a trace has even if it cannot be read."""
    yield label("rerun" if parent_trace_id else "original")
    if service is not None:
        yield label("service", service)
    yield label("experiment", digest.experiment) if digest and digest.experiment else _OUTSIDE_EXPERIMENTS


def run_labels(entry: IndexEntry, digest: Digest) -> set[str]:
    facts = {
        ("status", "error" if digest.failed else "ok"),
        ("status", digest.outcome),
        ("conversation", digest.conversation_id),
        ("in a conversation", "" if digest.conversation_id else None),
        ("user", digest.user_id),
        *(("agent", name) for name in (digest.agent, *digest.agents)),
        *(("model", name) for name in (digest.model, *entry.models)),
        *(("tool", call.tool) for call in entry.calls),
    }
    labels = {label(kind, value) for kind, value in facts if value is not None}
    return labels.union(terms.attribute_labels(entry.attributes))


def literal_texts(digest: Digest) -> tuple[str, ...]:
    """The texts in which a search also finds parts of words, and punctuation."""
    return digest.agent or "", digest.input_preview, digest.output_preview


class IndexQuery(Struct, frozen=True, kw_only=True):
    """A filter as index terms. A trace matches with all the labels, and either all the words or the literal text."""

    window: Window
    labels: tuple[str, ...]
    words: tuple[str, ...]
    literal: str  # without case; empty if there is no search

    @property
    def picks_by_time_alone(self) -> bool:
        return not self.literal and set(self.labels) <= {_OUTSIDE_EXPERIMENTS}

    @property
    def hides_experiments(self) -> bool:
        return _OUTSIDE_EXPERIMENTS in self.labels

    @property
    def sufficient_terms(self) -> list[str]:
        """The terms that together prove a match. There are none if the search has no words."""
        return [*self.labels, *self.words] if self.words or not self.literal else []

    @property
    def literal_terms(self) -> list[str]:
        """The terms that make a trace a candidate, for `has_literal` to confirm."""
        return [*self.labels, *terms.ngrams_within(self.literal)] if self.literal else []

    def has_literal(self, digest: Digest | None) -> bool:
        return digest is not None and any(self.literal in text.casefold() for text in literal_texts(digest))

    def matches(self, trace_terms: Collection[str], digest: Digest | None) -> bool:
        """Decide as the index would, for a trace that is not in it yet."""
        if not all(each in trace_terms for each in self.labels):
            return False
        has_words = bool(self.words) and all(word in trace_terms for word in self.words)
        return not self.literal or has_words or self.has_literal(digest)


def index_query(wanted: TraceFilter) -> IndexQuery:
    search = encodable(wanted.search) if wanted.search and wanted.search.strip() else ""
    if len(search) > MAX_SEARCH:
        raise UsageError(
            f"A search can have {MAX_SEARCH:,} characters, and this has {len(search):,}. Give a few words."
        )
    return IndexQuery(
        window=_window(wanted),
        labels=tuple(_asked_labels(wanted)),
        words=tuple(terms.words(search)),
        literal=search.casefold(),
    )


def _asked_labels(wanted: TraceFilter) -> Iterator[str]:
    named = {
        "agent": wanted.agent,
        "service": wanted.service,
        "status": wanted.status,
        "tool": wanted.tool,
        "model": wanted.recorded_model,
        "conversation": wanted.conversation,
        "user": wanted.user,
        "experiment": wanted.experiment,
    }
    yield from (label(kind, value) for kind, value in named.items() if value is not None)
    yield from terms.attribute_labels(wanted.attributes)
    if wanted.in_conversation:
        yield label("in a conversation")
    if wanted.reruns is not None:
        yield label("rerun" if wanted.reruns else "original")
    if wanted.experiment is None and not wanted.with_experiments and wanted.reruns is not False:
        yield _OUTSIDE_EXPERIMENTS


def _window(wanted: TraceFilter) -> Window:
    before = (MAX_BIGINT if wanted.until is None else to_microseconds(wanted.until), b"")
    if wanted.before is not None:
        started_at, trace_id = wanted.before
        if not re.fullmatch("[0-9a-fA-F]{32}", trace_id):
            raise UsageError(f"A page continues from a whole trace id, and {trace_id[:80]!r} is not one.")
        before = min(before, (to_microseconds(started_at), bytes.fromhex(trace_id)))
    return Window(0 if wanted.since is None else to_microseconds(wanted.since), before)

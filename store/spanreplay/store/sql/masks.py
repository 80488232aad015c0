"""A store's masking rules, and the key of its stand-ins."""

from __future__ import annotations

import hmac
import os
import secrets
from collections.abc import Iterator
from functools import lru_cache
from itertools import product

from msgspec import json
from msgspec.structs import replace
from sqlalchemy import Connection, delete, select

from spanreplay.errors import UsageError
from spanreplay.redaction.records import Masker
from spanreplay.redaction.rules import MaskRule, require_valid
from spanreplay.store.backends.database import Database
from spanreplay.store.columns import as_label
from spanreplay.store.interface import StoreUnavailableError, TraceFilter
from spanreplay.store.tables import mask_keys, mask_rules
from spanreplay.text.suggestions import did_you_mean

KEY_VARIABLE = "SPANREPLAY_MASK_KEY"
_SHORTEST_KEY = 16
_MOST_WORDS = 8  # of a search, for each to be tried as a masked value

_KEY = select(mask_keys.c.secret, mask_keys.c.fingerprint)
_RULES = select(mask_rules.c.definition).order_by(mask_rules.c.name)


def rules(connection: Connection) -> list[MaskRule]:
    return [json.decode(definition, type=MaskRule) for definition in connection.scalars(_RULES)]


def put_rule(database: Database, rule: MaskRule) -> None:
    """Store a rule, and with the first make the key. The key never changes, so a value keeps its stand-in."""
    require_valid(rule)
    outside = _key_from_environment()
    with database.writing() as connection:
        if connection.execute(_KEY).first() is None:
            if outside is not None and len(outside) < _SHORTEST_KEY:
                raise UsageError(f"{KEY_VARIABLE} is too short to be safe. Make one with: openssl rand -hex 32")
            key = outside or secrets.token_bytes(32)
            row = (1, None if outside else key, _fingerprint(key))
            database.insert(connection, mask_keys, [row], "ON CONFLICT DO NOTHING")
        replacing = "ON CONFLICT (name) DO UPDATE SET definition = excluded.definition"
        database.insert(connection, mask_rules, [(rule.name, json.encode(rule).decode())], replacing)


def remove_rule(database: Database, name: str) -> MaskRule:
    with database.writing() as connection:
        known = {rule.name: rule for rule in rules(connection)}
        if name not in known:
            advice = did_you_mean(name, known) or " `spanreplay mask list` shows the rules."
            raise UsageError(f"There is no masking rule {as_label(name)!r}.{advice}")
        connection.execute(delete(mask_rules).where(mask_rules.c.name == name))
    return known[name]


def load_masker(database: Database, *, also_without_rules: bool = False) -> Masker | None:
    """Read the rules anew, so that one set by another process holds from the next batch on."""
    with database.reading() as connection:
        definitions = tuple(connection.scalars(_RULES))
        stored = connection.execute(_KEY).first() if definitions or also_without_rules else None
    if stored is None:
        return None
    key = stored.secret or _key_from_environment()
    if key is None or not hmac.compare_digest(_fingerprint(key), stored.fingerprint):
        raise StoreUnavailableError(
            f"The store {database.location} masks with a key that it does not hold, and {KEY_VARIABLE} is "
            f"{'not set' if key is None else 'another key'}. Set it as it was for the first `spanreplay mask set`."
        )
    return _masker(key, definitions)


@lru_cache(maxsize=8)
def _masker(key: bytes, definitions: tuple[str, ...]) -> Masker:
    return Masker(key, [json.decode(definition, type=MaskRule) for definition in definitions])


def _key_from_environment() -> bytes | None:
    return os.fsencode(os.environ.get(KEY_VARIABLE, "").strip()) or None


def _fingerprint(key: bytes) -> bytes:
    return hmac.digest(key, b"\xff fingerprint", "sha256")  # no text is encoded so, and so no stand-in shows it


def spellings(database: Database, wanted: TraceFilter) -> list[TraceFilter]:
    """The filter as given, and with stand-ins for its values, since a store may hold both masked and raw runs."""
    has_values = wanted.user or wanted.conversation or wanted.attributes or wanted.search
    if not has_values or (masker := load_masker(database, also_without_rules=True)) is None:
        return [wanted]

    def either(value: str | None) -> list[str | None]:
        return [*masker.spellings(value)] if value else [value]

    pairs = [[(key, each) for each in masker.spellings(value)] for key, value in wanted.attributes]
    searches = dict.fromkeys([*either(wanted.search), *_with_a_word_masked(masker, wanted.search or "")])
    choices = product(either(wanted.user), either(wanted.conversation), searches, product(*pairs))
    return [
        replace(wanted, user=user, conversation=conversation, search=search, attributes=attributes)
        for user, conversation, search, attributes in choices
    ]


def _with_a_word_masked(masker: Masker, search: str) -> Iterator[str]:
    """Mask one word of a search at a time. A rule may have matched a value by context that a search lacks."""
    words = search.split()
    if len(words) <= _MOST_WORDS:
        for position, word in enumerate(words):
            yield " ".join([*words[:position], masker.spellings(word)[-1], *words[position + 1 :]])

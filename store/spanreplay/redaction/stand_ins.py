"""The stand-in that masking puts in a value's place.

It depends on the key and the value alone, and not on the rule that found the value, so it is the same everywhere.
"""

from __future__ import annotations

import hmac
import re
import unicodedata

from spanreplay.redaction.detector import detect, digits_of

# No country has the code 000, so no card begins with 9000. ITU reserves +999, ISO 3166 ZZ, and RFC 2606 example.com.
STAND_IN = re.compile(
    r"masked-[0-9a-f]{16}(?:(?:@|%40)example\.com)?"
    r"|(?<![0-9])9000(?:[ -]?[0-9]{4}){3}"
    r"|\+999[0-9]{12}"
    r"|ZZ[0-9]{2}MASK[0-9]{14}"
)
NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")


def stand_in(key: bytes, value: str) -> str:
    """Spellings of one address or number, which differ in case or spacing, get the same stand-in."""
    if STAND_IN.fullmatch(value):
        return value
    whole = next((found.kind.detector for found in detect(value) if found.end - found.start == len(value)), None)
    match whole:
        case "email":
            at = "@" if "@" in value else "%40"
            address = unicodedata.normalize("NFC", value).lower().replace(at, "@")
            return f"{_word(key, address)}{at}example.com"
        case "card":
            return _card(key, value)
        case "phone":
            return f"+999{_digits(key, digits_of(value), 12)}"
        case "iban":
            return _iban(key, value)
    return f"9000{_digits(key, value, 12)}" if NUMBER.fullmatch(value) else _word(key, value)


def _hash(key: bytes, value: str) -> bytes:
    return hmac.digest(key, value.encode("utf-8", "surrogatepass"), "sha256")


def _word(key: bytes, value: str) -> str:
    return f"masked-{_hash(key, value)[:8].hex()}"


def _digits(key: bytes, value: str, count: int) -> str:
    return f"{int.from_bytes(_hash(key, value)) % 10**count:0{count}}"


def _card(key: bytes, value: str) -> str:
    from stdnum import luhn

    number = f"9000{_digits(key, digits_of(value), 11)}"
    number += luhn.calc_check_digit(number)
    separator = next((each for each in " -" if each in value), "")
    return separator.join(number[start : start + 4] for start in range(0, 16, 4))


def _iban(key: bytes, value: str) -> str:
    from stdnum import iban

    account = f"MASK{_digits(key, value.replace(' ', ''), 14)}"
    return f"ZZ{iban.calc_check_digits(f'ZZ00{account}')}{account}"

"""Finding secrets and personal data in text, for case files and for masking at ingest."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

DetectorName: TypeAlias = Literal["email", "card", "phone", "iban", "secret"]
DETECTORS: tuple[DetectorName, ...] = get_args(DetectorName)


@dataclass(frozen=True, eq=False)  # hashed by identity, since every search looks up a tuple of these
class ValueKind:
    detector: DetectorName
    description: str
    pattern: str  # for text whose escapes are undone. The value is its group `value`, or else the whole match
    hint: str  # for RE2 and bytes: it matches wherever the pattern could, however often the text was escaped
    is_valid: Callable[[str], bool] = bool


class Detection(NamedTuple):
    kind: ValueKind
    start: int
    end: int


# Each network's first digits, with the lengths that it issues.
_CARD_NETWORKS = re.compile(
    r"4(?:\d{12}|\d{15}|\d{18})|(?:5[0-8]|2[2-7]|35|6\d)\d{14}|(?:35|6\d)\d{17}|3[47]\d{13}|3[0689]\d{12}"
)


def digits_of(text: str) -> str:
    return re.sub("[^0-9]", "", text)


def _is_card(value: str) -> bool:
    from stdnum import luhn

    return bool(_CARD_NETWORKS.fullmatch(digits := digits_of(value))) and luhn.is_valid(digits)


def _is_iban(value: str) -> bool:
    from stdnum import iban

    return iban.is_valid(value, check_country=False)


def _is_phone(value: str) -> bool:
    """Possible and not only valid, since numbering plans change more often than a library is upgraded."""
    import phonenumbers

    try:
        return phonenumbers.is_possible_number(phonenumbers.parse(value, "US"))
    except phonenumbers.NumberParseException:
        return False


def _is_national_phone(value: str) -> bool:
    return 9 <= len(digits_of(value)) <= 12


_NAMED = r"(?i)(?:password|passwd|secret|(?:api|access|secret|private)[_-]?key|token)[\"']?\s?[:=]\s?"
_NAMED_HINT = r"""(?i:passw(or)?d|secret|key|token)\\*["']?(\s|\\+[nrt])?[:=]"""
_KEY_PREFIXES = r"sk-|[sr]k_(live|test)_|A[KS]IA|AIza|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|hf_"
# Not inside a longer word, id or decimal fraction. Only ASCII counts, since Chinese and Japanese put no space there.
_BEFORE = r"(?<![0-9A-Za-z_])(?<![0-9A-Za-z]-)(?<![0-9]\.)"
_AFTER = r"(?![0-9A-Za-z_]|-[0-9A-Za-z]|\.[0-9])"
_UNSPACED_SCRIPTS = r"\u0e00-\u0eff\u3040-\u9fff"
_ACCENTS = r"\u0300-\u036f"  # as marks of their own, which is how macOS writes them
_ADDRESS_LETTER = rf"[^\W{_UNSPACED_SCRIPTS}]"

# Each pattern also serves for --redact, which is given `\K` where the group starts.
KINDS = (
    ValueKind(
        "secret",
        "an API key",
        r"(?a)\b(?:sk-[\w-]{16,}|[sr]k_(?:live|test)_\w{10,}|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,}"
        r"|gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}|xox[abprs]-[\w-]{10,}|hf_\w{30,})",
        rf"({_KEY_PREFIXES})[\w-]{{10}}",
    ),
    ValueKind(
        "secret",
        "a private key",
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:\s*[\w-]+: \S+)*[\w+/=\s]*(?:-----END [A-Z ]{11,31}-----)?",
        "PRIVATE KEY-----",
    ),
    ValueKind("secret", "a JSON web token", r"(?a)(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*", r"eyJ[\w-]{8,}\."),
    ValueKind("secret", "a bearer token", r"(?a)Bearer (?P<value>[\w.~+/-]{16,}=*)", "Bearer "),
    ValueKind(
        "secret",
        "a password in an address",
        r"://[^\s/:@\"]{0,64}:(?P<value>[^\s/@\"]{1,128})(?=@)",
        r":\\*/\\*/[^\s/@]+@",
    ),
    ValueKind("secret", "a password or token", _NAMED + r"[\"']?(?P<value>[^\s\"'\\,;&{}\[\]]{6,})", _NAMED_HINT),
    ValueKind(
        "secret",
        "a passphrase",
        r"(?i)pass(?:word|wd|phrase)\"\s?:\s?\"(?P<value>[^\"\n]{1,200})(?=\")",
        r'(?i:pass(word|wd|phrase))\\*"',
    ),
    ValueKind(
        "card",
        "a card number",
        _BEFORE + r"[2-6][0-9]{3}(?:[0-9]{9,15}|[ -][0-9]{6}[ -][0-9]{4,5}|(?:[ -][0-9]{4}){3})" + _AFTER,
        r"[2-6]\d{3}([ -]?\d){9}",
        _is_card,
    ),
    ValueKind(
        "iban",
        "an IBAN",
        r"(?a)\b[A-Z]{2}\d{2}(?:[A-Z\d]{11,30}|(?: [A-Z\d]{4}){2,7}(?: [A-Z]?\d{1,3})?)\b",
        r"[A-Z]{2}\d{2}( ?[A-Z\d]){11}",
        _is_iban,
    ),
    ValueKind(
        "phone",
        "a phone number",
        r"(?<![0-9A-Za-z+])\+[1-9][0-9]{0,14}(?:[ ./-]?\([0-9]{1,4}\) ?[0-9]{0,9}|[ ./-][0-9]{1,10}){0,6}" + _AFTER,
        r"\+[1-9]([ ./()\\-]*\d){6}",
        _is_phone,
    ),
    ValueKind(
        "phone",
        "a North American phone number",
        _BEFORE + r"(?:1[ .-])?(?:\([2-9][0-9]{2}\) ?|[2-9][0-9]{2}[.-])[2-9][0-9]{2}[.-][0-9]{4}" + _AFTER,
        r"\d{3}(\) ?|[.-])\d{3}[.-]\d{4}",
    ),
    ValueKind(
        "phone",
        "a national phone number",
        _BEFORE + r"(?<![0-9] )(?:\(0[1-9][0-9]{0,3}\)|0[1-9][0-9]{0,3})(?: [0-9]{2,8}){1,4}(?![:/][0-9])" + _AFTER,
        r"0[1-9]\d{0,3}\)? \d( ?\d){3}",
        _is_national_phone,
    ),
    ValueKind(
        "email",
        "an email address",
        rf"(?<!{_ADDRESS_LETTER})(?<![{_ACCENTS}.+-]){_ADDRESS_LETTER}"
        rf"(?:{_ADDRESS_LETTER}|[{_ACCENTS}.+'-]){{0,63}}(?:@|%40)"
        rf"(?:(?:{_ADDRESS_LETTER}|[{_ACCENTS}-]){{1,63}}\.)+(?!(?:png|jpe?g|gif|svg|webp)\b)[A-Za-z]{{2,}}",
        r"(@|%40)[\w\x80-\xff\\-]+\.[\w\x80-\xff\\]",
    ),
)

# An ASCII character that is written as a code could hide any hint.
_CODED_ASCII = r"\\u00[2-7][0-9a-fA-F]"
# An integer of twelve digits or more, as protobuf writes an attribute's.
_LONG_INTEGER = r"[\x07-\x0b]\x18[\x80-\xff]{5}"


@cache
def _hints(kinds: tuple[ValueKind, ...]) -> Any:
    import re2

    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    hints = re2.Set.SearchSet(options)
    for kind in kinds:
        also = f"{_CODED_ASCII}|{_LONG_INTEGER}" if kind.detector == "card" else _CODED_ASCII
        hints.Add(f"(?:{kind.hint})|{also}".encode())
    hints.Compile()
    return hints


def possible_kinds(data: bytes, kinds: tuple[ValueKind, ...]) -> list[ValueKind]:
    """Return the kinds that UTF-8 text or a serialized span may hold. One quick pass rules out most."""
    return [kinds[index] for index in sorted(_hints(kinds).Match(data) or ())] if kinds else []


def detect(text: str, kinds: Sequence[ValueKind] = KINDS) -> Iterator[Detection]:
    """Find the values in text whose escapes are undone. Those of different kinds may overlap."""
    for kind in kinds:
        for match in re.finditer(kind.pattern, text):
            start, end = match.span("value" if "value" in match.re.groupindex else 0)
            while end > start and not kind.is_valid(text[start:end]):
                end = text.rfind(" ", start, end)  # the last group may be the next number of the sentence
            if end > start:
                yield Detection(kind, start, end)


def pattern_for(kind: ValueKind) -> str:
    """Return the `--redact` pattern for a kind. It holds no single quote, so a shell can quote it."""
    return kind.pattern.replace("(?P<value>", r"\K(?:").replace("'", r"\x27")

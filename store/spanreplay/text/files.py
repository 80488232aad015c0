"""Reading a text file that a person saved in an editor. JSON, YAML and PEM go to their parsers as bytes instead."""

from pathlib import Path

from spanreplay.errors import UsageError
from spanreplay.text.inert import tell


def detect_encoding(raw: bytes) -> str:
    import chardet

    # Only encodings in use today, since a short text fits many of the old ones by chance.
    found = chardet.detect(raw, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(raw) + 1)
    return found["encoding"] or "utf-8"


def read_text(path: Path) -> str:
    """Return the text without what saving added: a byte order mark, Windows line ends and final blank lines."""
    try:
        raw = path.read_bytes()
        encoding = detect_encoding(raw)
        text = raw.decode(encoding)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not a text file. Save it as plain text.") from None
    if "\0" in text or not text.strip():
        raise UsageError(f"{path} {'is not a text file' if text.strip() else 'is empty'}. Save it as plain text.")
    if encoding.lower() not in ("ascii", "utf-8", "utf-8-sig"):
        tell(f"{path} is not UTF-8, so it was read as {encoding}. If that is wrong, save it as UTF-8.")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    last_word_ends = len(text.rstrip())
    return text[:last_word_ends] + text[last_word_ends:].partition("\n")[0]

import pytest

from spanreplay.errors import UsageError
from spanreplay.text.files import read_text


@pytest.mark.parametrize(
    ("text", "encoding", "named"),
    [
        ("Ты вежливый помощник. Не возвращай деньги.", "cp1251", "Windows-1251"),
        ("You are a helpful agent. Don’t refund — ever. Price: 5 €", "cp1252", "Windows-1252"),
        ("Réponds en français, s'il vous plaît.", "cp1252", "Windows-1252"),
        ("Nie zwracaj pieniędzy, bądź uprzejmy.", "cp1250", "Windows-1250"),
        ("不要退款，请礼貌回答客户的问题。", "gbk", "GB18030"),
        ("Be kind.", "utf-16", "UTF-16"),
        ("Be kind.", "ascii", None),
        ("Use \x1b[1mbold\x1b[0m.", "ascii", None),
        ("Café.", "utf-8-sig", None),
        ("a" * 300_000 + "é", "utf-8", None),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_file_is_read_as_it_was_saved_and_any_encoding_but_utf_8_is_named(tmp_path, capsys, text, encoding, named):
    (path := tmp_path / "prompt.txt").write_bytes(f"{text}\r\n \r\n".encode(encoding))

    assert read_text(path) == text
    said = capsys.readouterr().err
    assert f"read as {named}." in said if named else not said


@pytest.mark.parametrize(
    ("saved", "cause"),
    [(b"", "is empty"), (b" \n", "is empty"), (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "is not a text file")],
)
def test_a_file_without_text_is_refused(tmp_path, saved, cause):
    (path := tmp_path / "prompt.txt").write_bytes(saved)

    with pytest.raises(UsageError, match=cause):
        read_text(path)

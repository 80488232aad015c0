import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import zstandard

ZSTD_FRAME = b"\x28\xb5\x2f\xfd"


@pytest.fixture
def on_disk():
    """All that the SQLite store's files hold, with what is compressed in them, also in free pages, spelt out."""

    def read():
        store = Path(os.environ["SPANREPLAY_STORE"])
        files = b"".join(path.read_bytes() for path in store.parent.glob(f"{store.name}*"))
        with closing(sqlite3.connect(store)) as database:
            rows = database.execute("SELECT data FROM spanreplay_chunks UNION SELECT previews FROM spanreplay_digests")
            whole = [data for (data,) in rows]  # one that spans several pages is not in one piece in the file
        pieces = [ZSTD_FRAME + piece[:100_000] for piece in files.split(ZSTD_FRAME)[1:]]
        return b"".join([files, *map(_as_much_as_decompresses, (*whole, *pieces))]).lower()

    return read


def _as_much_as_decompresses(data):
    try:
        return zstandard.ZstdDecompressor().decompressobj().decompress(data)
    except zstandard.ZstdError:
        return b""

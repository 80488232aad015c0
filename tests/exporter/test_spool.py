"""The spool on disk: its bounds, its privacy, damage to it, and its format."""

import os
import random
import shutil
import stat
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.sdk.trace.export import SpanExportResult

from spanreplay.errors import UsageError
from spanreplay.exporter import SpanreplayLogExporter, SpanreplaySpanExporter
from spanreplay.exporter.config import endpoint_at
from spanreplay.exporter.spool import segments as spool_module
from spanreplay.exporter.spool.frames import frame, read_frames
from spanreplay.exporter.spool.settings import spool_for
from spanreplay.otlp.signals import LOGS, TRACES
from tests.exporter.agents import ended, run_agent
from tests.receiver.samples import TRACE, names, span, spans_request

FROZEN = Path(__file__).with_name("spool-v1")


def noisy(name, size=10_000):
    return ended(name, attributes={"noise": random.Random(name).randbytes(size)})


def left_behind(url, *requests):
    """The file of a process that appended these and ended."""
    spool = spool_for(endpoint_at(TRACES, url))
    before = set(spool.folder.glob("*.zst"))
    for request in requests:
        spool.append(request.SerializeToString())
    spool.close()
    [file] = set(spool.folder.glob("*.zst")) - before
    return file


def test_a_full_spool_keeps_the_oldest_and_owns_up_to_the_rest(receiver, exporter_to, monkeypatch, spool, caplog):
    monkeypatch.setenv("SPANREPLAY_SPOOL_SIZE", "100kB")
    exporter = exporter_to(receiver.url())
    kept = [f"{n:02}" for n in range(40) if exporter.export([noisy(f"{n:02}")]) == SpanExportResult.SUCCESS]
    assert kept[:4] == ["00", "01", "02", "03"]
    assert len(kept) <= 10
    assert exporter.dropped == 40 - len(kept)
    assert caplog.text.count("Check SPANREPLAY_SPOOL_SIZE") == 1
    receiver.start()
    assert not exporter.force_flush()
    assert exporter.export([noisy("room again")]) == SpanExportResult.SUCCESS
    assert exporter.force_flush()
    assert names(receiver.store) == [*kept, "room again"]


def test_what_other_processes_left_counts_towards_the_bound(receiver, exporter_to, monkeypatch):
    monkeypatch.setenv("SPANREPLAY_SPOOL_SIZE", "50000")
    left_behind(receiver.url(), spans_request(span(1, attributes={"noise": random.Random(0).randbytes(45_000)})))
    assert exporter_to(receiver.url()).export([noisy("more")]) == SpanExportResult.FAILURE


def test_without_a_disk_spans_wait_in_bounded_memory(receiver, exporter_to, monkeypatch, spool, caplog):
    monkeypatch.setattr(spool_module, "MEMORY_BYTES", 25_000)
    spool.write_text("a file where the folder should be")
    exporter = exporter_to(receiver.url())
    assert [exporter.export([noisy(name)]).name for name in "abc"] == ["SUCCESS", "SUCCESS", "FAILURE"]
    assert "Traces wait in memory" in caplog.text
    spool.unlink()
    assert exporter.export([noisy("d")]) == SpanExportResult.SUCCESS
    receiver.start()
    assert [exporter.force_flush(), exporter.force_flush()] == [False, True]
    assert names(receiver.store) == ["a", "b", "d"]


@pytest.mark.subprocess
def test_a_disk_that_fills_in_mid_write_loses_nothing(receiver):
    receiver.start()
    done = run_agent(
        """
        import resource
        provider = setup_tracing(sys.argv[1])
        resource.setrlimit(resource.RLIMIT_FSIZE, (25_000, 25_000))
        for name in "abcdefgh":
            tracer.start_span(name, attributes={"noise": os.urandom(30_000 if name == "g" else 10_000)}).end()
        assert provider.force_flush()
        """,
        receiver.url(),
    )
    assert names(receiver.store) == list("abcdefgh")
    assert done.stderr.count("\n") == done.stderr.count("Traces wait in memory") == 1


def test_a_user_without_a_home_spools_in_the_temporary_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("SPANREPLAY_SPOOL")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    endpoint = endpoint_at(TRACES, "http://127.0.0.1:4318")
    assert spool_for(endpoint).folder.is_relative_to(tmp_path / "state")
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    assert spool_for(endpoint).folder.parent == tmp_path


def test_files_are_private_and_hold_no_token(receiver, exporter_to, spool):
    umask = os.umask(0)
    try:
        exporter = exporter_to(receiver.url(), token="hush-hush")
        exporter.export([ended("private")])
        exporter.shutdown()
    finally:
        os.umask(umask)
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in (spool, *spool.rglob("*"))}
    assert modes == {(True, 0o700), (False, 0o600)}
    assert "hush" not in str([*spool.rglob("*"), *(read_frames(file.read_bytes()) for file in spool.rglob("*.zst"))])


def test_a_link_in_the_folder_s_place_is_neither_read_nor_written(receiver, exporter_to, tmp_path):
    folder = left_behind(receiver.url(), spans_request(span(1, name="planted"))).parent
    folder.symlink_to(folder.rename(tmp_path / "theirs"))
    receiver.start()
    exporter = exporter_to(receiver.url())
    exporter.export([ended("ours")])
    assert exporter.force_flush()
    assert (names(receiver.store), len(list(folder.iterdir()))) == (["ours"], 1)


def test_damage_costs_only_the_spans_that_it_touches(receiver, exporter_to, caplog):
    requests = [spans_request(span(number)) for number in range(1, 5)]
    file = left_behind(receiver.url(), *requests)
    data = bytearray(file.read_bytes())
    data[len(frame(requests[0].SerializeToString())) + 30] ^= 1
    file.write_bytes(data[:-5])
    receiver.start()
    assert not exporter_to(receiver.url()).force_flush()
    assert names(receiver.store) == ["span 1", "span 3"]
    assert "cut short or damaged" in caplog.text


def test_a_file_that_cannot_be_read_stays_and_holds_up_no_other(receiver, exporter_to):
    unreadable = left_behind(receiver.url(), spans_request(span(1)))
    unreadable.unlink()
    unreadable.mkdir()
    left_behind(receiver.url(), spans_request(span(2)))
    receiver.start()
    exporter = exporter_to(receiver.url())
    exporter.shutdown()
    assert (names(receiver.store), unreadable.exists()) == (["span 2"], True)


@given(st.binary(max_size=200), st.binary(max_size=200), st.integers(0, 90))
def test_any_bytes_around_a_frame_leave_it_readable(before, content, cut):
    whole = frame(spans_request(span(1)).SerializeToString())
    records, _ = read_frames(before + frame(content) + whole[:cut] + whole + before)
    assert span(1).SerializeToString() in [record.body for record in records]


def test_a_span_that_ends_after_shutdown_is_left_for_the_next_run(receiver, exporter_to, spool, cli):
    exporter = exporter_to(receiver.url())
    exporter.shutdown()
    assert exporter.export([ended("late")]) == SpanExportResult.SUCCESS
    assert not exporter.force_flush()
    assert cli("import", spool, "--json").json["spans"] == 1


@pytest.mark.parametrize("wrong", ["authorization=Bearer%20oops", "authorization=srt_bare", "x-token=srt_misnamed"])
def test_what_was_spooled_under_a_wrong_token_is_sent_once_it_is_right(
    receiver, exporter_to, monkeypatch, spool, cli, wrong
):
    token = cli("token", "create", "agents", "--scope", "ingest", "--json").json["token"]
    receiver.start()
    for name, headers in (("early", wrong), ("late", f"authorization=Bearer%20{token}")):
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", headers)
        exporter = exporter_to(receiver.url())
        exporter.export([ended(name)])
        exporter.shutdown()
    assert (names(receiver.store), list(spool.iterdir())) == (["early", "late"], [])


def test_another_key_s_spool_is_left_alone_and_the_release_s_name_for_one_s_own_is_found(
    receiver, exporter_to, monkeypatch
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20theirs")
    left_behind(receiver.url(), spans_request(span(1, name="theirs")))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20ours")
    assert endpoint_at(TRACES, "http://127.0.0.1:4318").former_identity == "127.0.0.1-4318-traces-d1a459ba01b89a83"
    folder = left_behind(receiver.url(), spans_request(span(2, name="ours"))).parent
    folder.rename(folder.with_name(f"v1-{endpoint_at(TRACES, receiver.url()).former_identity}"))
    receiver.start()
    assert exporter_to(receiver.url()).force_flush()
    assert names(receiver.store) == ["ours"]


def test_a_bad_size_is_an_error_at_once(receiver, monkeypatch):
    monkeypatch.setenv("SPANREPLAY_SPOOL_SIZE", "plenty")
    with pytest.raises(UsageError, match="SPANREPLAY_SPOOL_SIZE"):
        SpanreplaySpanExporter(receiver.url())


@pytest.mark.parametrize(("signal", "kind"), [(TRACES, SpanreplaySpanExporter), (LOGS, SpanreplayLogExporter)])
def test_a_version_1_spool_is_found_and_delivered_for_ever(receiver, exporter_to, signal, kind):
    """Never rewrite these files: an agent that is upgraded during an outage has their like."""
    [frozen] = FROZEN.glob(f"*-{signal.name}-*")
    assert spool_for(endpoint_at(signal, "http://127.0.0.1:4318", "any token")).folder.name == frozen.name
    folder = shutil.copytree(frozen, spool_for(endpoint_at(signal, receiver.url())).folder)
    receiver.start()
    assert exporter_to(receiver.url(), kind=kind).force_flush()
    trace = receiver.store.load(TRACE)
    if signal is TRACES:
        assert [(each.name, each.attributes) for each in trace.spans] == [(f"span {n}", {"n": n}) for n in (1, 2, 3)]
    else:
        assert [each.body for each in trace.logs] == ["hello", {"role": "user"}]
    assert not list(folder.iterdir())

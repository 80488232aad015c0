"""`setup_tracing` in programs of their own, which fork, die and start again."""

import signal

import pytest

from tests.exporter.agents import run_agent
from tests.receiver.samples import TRACE, names


@pytest.fixture
def by_variables(receiver, protocol, monkeypatch):
    monkeypatch.delenv("SPANREPLAY_STORE")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url(protocol))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)


@pytest.mark.subprocess
def test_a_long_run_arrives_whole_with_its_logs_and_no_server_is_loaded(receiver, by_variables, monkeypatch, spool):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "support")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "team=blue")
    receiver.start()
    done = run_agent(f"""
        import logging
        from spanreplay.exporter.sdk_logs import get_logger_provider
        logging.basicConfig(level="INFO")

        assert setup_tracing() is setup_tracing()
        logger = get_logger_provider().get_logger("test")
        unsampled = propagate.extract({{"traceparent": "00-{TRACE}-0000000000000007-00"}})
        many = {{f"message.{{n}}": n for n in range(300)}}
        with tracer.start_as_current_span("root", unsampled, attributes=many) as root:
            for n in range(300):
                root.add_event("chunk")
            logger.emit(body="hello", attributes=many)
        logger.emit(body="outside any trace", context=context.Context({{"no": "span"}}))
        assert trace.get_tracer_provider().force_flush()
        heavy = {{"grpc", "sqlalchemy", "alembic", "starlette", "spanreplay.service", "spanreplay.receiver"}}
        print(heavy & set(sys.modules))
    """)
    assert (done.stdout, done.stderr) == ("set()\n", "")
    trace = receiver.store.load(TRACE)
    [root], [record] = trace.spans, trace.logs
    assert (len(root.attributes), len(root.events), len(record.attributes)) == (300, 300, 300)
    assert (root.resource["service.name"], root.resource["team"], record.body) == ("support", "blue", "hello")
    assert not list(spool.iterdir())


@pytest.mark.subprocess
def test_it_joins_a_provider_and_keeps_a_limit_that_was_chosen(receiver):
    receiver.start()
    done = run_agent(
        """
        from opentelemetry.sdk.trace import SpanLimits, TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        theirs = TracerProvider(span_limits=SpanLimits(max_events=1, max_attribute_length=9))
        trace.set_tracer_provider(theirs)
        theirs.add_span_processor(SimpleSpanProcessor(their_back_end := InMemorySpanExporter()))
        made_before = theirs.get_tracer("early")
        assert setup_tracing(sys.argv[1]) is theirs
        with made_before.start_as_current_span("work", attributes={f"m.{n}": n for n in range(300)}) as work:
            work.add_event("first")
            work.add_event("second")
        assert len(their_back_end.get_finished_spans()) == 1
        """,
        receiver.url(),
    )
    [work] = receiver.store.load(TRACE).spans
    assert (len(work.attributes), work.dropped_events) == (300, 1)
    assert "cut at 9 characters" in done.stderr


@pytest.mark.subprocess
@pytest.mark.parametrize("variable", ["OTEL_SDK_DISABLED=true", "OTEL_TRACES_SAMPLER=always_off"])
def test_variables_can_switch_it_off(receiver, monkeypatch, spool, variable):
    monkeypatch.setenv(*variable.split("="))
    done = run_agent("setup_tracing(sys.argv[1]); tracer.start_span('unseen').end()", receiver.url())
    assert (done.stderr, list(spool.rglob("*.zst"))) == ("", [])


@pytest.mark.subprocess
def test_the_next_run_sends_what_killed_and_ended_runs_left_in_an_outage(receiver, by_variables, spool):
    killed = """
        setup_tracing()
        tracer.start_span("killed").end()
        if not os.fork():
            tracer.start_span("its worker").end()
            os._exit(0)
        os.wait()
        os.kill(os.getpid(), 9)
    """
    run_agent(killed, status=-signal.SIGKILL)
    assert "The next run sends them" in run_agent("setup_tracing(); tracer.start_span('ended').end()").stderr
    receiver.start()
    assert run_agent("setup_tracing()").stderr == ""
    assert names(receiver.store) == ["ended", "its worker", "killed"]
    assert not list(spool.iterdir())


@pytest.mark.subprocess
def test_a_forked_child_neither_keeps_nor_frees_its_parent_s_lock(tmp_path):
    run_agent(
        """
        import gc, pathlib
        from spanreplay.exporter.spool.segments import Spool

        folder, (until_done, done) = pathlib.Path(sys.argv[1]), os.pipe()
        abandoned = lambda: len(list(Spool(folder, 2**20).waiting()))
        if not os.fork():
            spool = Spool(folder, 2**20)
            spool.append(b"")
            ready, is_ready = os.pipe()
            if not os.fork():
                os.close(done)
                spool.after_fork()
                gc.collect()
                os.write(is_ready, b".")
                os.read(until_done, 1)
                os._exit(0)
            os.read(ready, 1)
            os._exit(abandoned())
        assert (os.wait()[1], abandoned()) == (0, 1)
        """,
        str(tmp_path / "spool" / "one"),
    )


@pytest.mark.subprocess
def test_workers_forked_in_the_middle_of_sending_lose_nothing(receiver, by_variables, spool):
    receiver.start()
    done = run_agent("""
        import threading
        provider, stop = setup_tracing(), threading.Event()

        def keep_sending():
            while not stop.is_set():
                tracer.start_span("of another trace").end()
                assert provider.force_flush()

        (sender := threading.Thread(target=keep_sending)).start()
        for number in range(10):
            tracer.start_span(f"parent {number}").end()
            if not os.fork():
                tracer.start_span(f"worker {number}").end()
                os._exit(0 if number % 2 or provider.force_flush() else 1)
            assert os.wait()[1] == 0
        stop.set()
        sender.join()
        assert provider.force_flush()
    """)
    assert done.stderr == ""
    assert names(receiver.store) == sorted(f"{who} {n}" for who in ("parent", "worker") for n in range(10))
    assert not list(spool.iterdir())


@pytest.mark.subprocess
def test_workers_killed_while_they_send_each_other_s_files_lose_no_ended_span(receiver, by_variables, spool):
    receiver.start()
    done = run_agent("""
        import random
        provider, chance, workers = setup_tracing(), random.Random(0), []

        def work(worker, last):
            for number in range(last):
                tracer.start_span(f"{worker}.{number}").end()
                os.write(1, f"{worker}.{number} ".encode())
                provider.force_flush(2)  # too short to finish
            os.kill(os.getpid(), 9)

        for worker in range(24):
            last = chance.randint(1, 12)
            workers.append(os.fork() or work(worker, last))
            if len(workers) == 4:
                workers.remove(os.wait()[0])
        for pid in workers:
            os.waitpid(pid, 0)
        assert provider.force_flush()
    """)
    assert (names(receiver.store), done.stderr) == (sorted(done.stdout.split()), "")
    assert not list(spool.rglob("*.zst"))

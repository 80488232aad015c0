"""`spanreplay serve`."""

import logging
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

from spanreplay.cli.options import DatabaseOption
from spanreplay.cli.output import print_json
from spanreplay.errors import UsageError
from spanreplay.text.inert import inert

if TYPE_CHECKING:
    from spanreplay.service import Limits, Service

T = TypeVar("T")

app = typer.Typer()
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_A_DAY = 86400


def _setting(flag: str, metavar: str | None, help: str, **more: Any) -> Any:
    """Define an option that is also read from a variable: --grpc-port from SPANREPLAY_GRPC_PORT."""
    variable = "SPANREPLAY_" + flag.removeprefix("--").replace("-", "_").upper()
    return typer.Option(flag, envvar=variable, metavar=metavar, help=help, **more)


@app.command()
def serve(
    host: Annotated[str, _setting("--host", "ADDRESS", "The address to listen on.")] = "127.0.0.1",
    grpc_port: Annotated[int, _setting("--grpc-port", "PORT", "0 picks a free port.", min=0, max=65535)] = 4317,
    http_port: Annotated[int, _setting("--http-port", "PORT", "0 picks a free port.", min=0, max=65535)] = 4318,
    tls_cert: Annotated[str | None, _setting("--tls-cert", "FILE", "A PEM certificate chain for both ports.")] = None,
    tls_key: Annotated[str | None, _setting("--tls-key", "FILE", "Its key, unless that file holds it too.")] = None,
    no_auth: Annotated[bool, _setting("--no-auth", None, "Ask nobody for a token, even beyond loopback.")] = False,
    allowed_hosts: Annotated[
        list[str] | None, _setting("--allow-host", "NAME", "A host name that browsers may use. Can be repeated.")
    ] = None,
    max_request_size: Annotated[
        str, _setting("--max-request-size", "SIZE", "The largest request, after decompression.")
    ] = "64MiB",
    max_trace_spans: Annotated[int, _setting("--max-trace-spans", "N", "The most spans in a trace.", min=1)] = 200_000,
    max_trace_size: Annotated[str, _setting("--max-trace-size", "SIZE", "The largest trace, as it was sent.")] = "1GiB",
    slow_client: Annotated[str, _setting("--slow-client", "DURATION", "How long a request may take to come.")] = "30s",
    sweep_every: Annotated[
        str, _setting("--sweep-every", "DURATION", "How often to apply the retention policies, or off.")
    ] = "10min",
    index_workers: Annotated[
        int | None,
        _setting(
            "--index-workers", "N", "Most indexing processes: one a core, up to 2, or 4 on PostgreSQL.", min=1, max=8
        ),
    ] = None,
    live_budget: Annotated[
        float | None,
        _setting("--live-budget", "USD", "Let the console rerun on live models, for at most this a period."),
    ] = None,
    live_budget_period: Annotated[
        str, _setting("--live-budget-period", "DURATION", "How long a live call counts against --live-budget.")
    ] = "30d",
    prices: Annotated[
        list[str] | None,
        _setting("--price", "[MODEL=]IN,OUT", "A model's price for --live-budget, in US dollars a million tokens."),
    ] = None,
    log_format: Annotated[
        Literal["text", "json"],
        _setting("--log-format", None, "How the log on standard error is written.", case_sensitive=False),
    ] = "text",
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"],
        _setting("--log-level", None, "How much is logged. debug may show trace content.", case_sensitive=False),
    ] = "info",
    store: DatabaseOption = None,
    as_json: Annotated[bool, _setting("--json", None, "Print the endpoints as one JSON value, once ready.")] = False,
) -> None:
    """Receive traces and logs over OTLP/gRPC and OTLP/HTTP, and serve them, until Ctrl-C or SIGTERM.

    Each option is also a variable, named after it: --grpc-port is SPANREPLAY_GRPC_PORT. The option wins.
    """
    from spanreplay.service import Network, Service
    from spanreplay.service.allocator import give_back_freed_memory
    from spanreplay.service.indexing import in_workers
    from spanreplay.service.jobs import maintenance, sweep_interval
    from spanreplay.service.logs import logging_to_stderr
    from spanreplay.text.units import parse_duration
    from spanreplay.web import Console

    give_back_freed_memory()
    network = Network(
        host=host,
        grpc_port=grpc_port,
        http_port=http_port,
        tls_cert=tls_cert,
        tls_key=tls_key,
        no_auth=no_auth,
        allowed_hosts=allowed_hosts or (),
    )
    limits = _limits(max_request_size, max_trace_spans, max_trace_size, slow_client)
    period = _quantity("--live-budget-period", live_budget_period, parse_duration, "")
    console = Console(live_budget=live_budget, live_budget_period=period, prices=prices or ())
    workers = partial(in_workers, location=store, count=index_workers)
    jobs = partial(maintenance, sweep_every=sweep_interval(sweep_every), index=workers)
    service = Service(store, network, limits, routes=console.routes, jobs=jobs)
    with logging_to_stderr(log_format, log_level, inert), service, console, _until_stopped():
        _announce(service, console.live_reruns, as_json=as_json)


def _announce(service: "Service", live_reruns: str, *, as_json: bool) -> None:
    if as_json:
        endpoints = {"grpc_endpoint": service.grpc_endpoint, "http_endpoint": service.http_endpoint}
        print_json(endpoints | {"store": service.store.location, "tokens_required": not service.access.is_open})
    else:
        access = service.access
        print(f"OTLP/gRPC  {service.grpc_endpoint}")
        print(f"OTLP/HTTP  {service.http_endpoint}  (/v1/traces, /v1/logs)")
        print(f"Console    {service.http_endpoint}  ({live_reruns})")
        print(f"Store      {inert(service.store.location)}")
        print(f"Tokens     {'not asked for' if access.is_open else f'required ({access.active_tokens} active)'}")
        print("Ready. Ctrl-C stops.")
    sys.stdout.flush()


def _limits(request_size: str, trace_spans: int, trace_size: str, slow_client: str) -> "Limits":
    from spanreplay.service import Limits
    from spanreplay.text.units import parse_duration, parse_size

    request_bytes = _quantity("--max-request-size", request_size, parse_size, "B")
    if request_bytes >= 2**31:
        raise UsageError(f"--max-request-size must be below 2GiB, such as 64MiB, not {request_size!r}")
    return Limits(
        request_bytes=request_bytes,
        trace_spans=trace_spans,
        trace_bytes=_quantity("--max-trace-size", trace_size, parse_size, "B"),
        slow_seconds=min(_quantity("--slow-client", slow_client, parse_duration, "s").total_seconds(), _A_DAY),
    )


def _quantity(flag: str, text: str, parse: Callable[[str], T], plain_unit: str) -> T:
    try:
        value = parse(text + plain_unit if text.isdecimal() else text)
    except UsageError as error:
        raise UsageError(f"{flag}: {error}") from None
    if not value:
        raise UsageError(f"{flag} must be more than {text!r}")
    return value


@contextmanager
def _until_stopped() -> Iterator[None]:
    """Wait for a signal at the end of the block. A second one, during the drain, ends the process at once."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield
        while True:
            time.sleep(0.2)  # short, since a signal that another thread took does not wake this one
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    logging.getLogger("spanreplay.service").info("stopping once the requests in progress are done")

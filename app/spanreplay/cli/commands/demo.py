"""`spanreplay demo`."""

import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spanreplay.cli.options import JsonOption, Status
from spanreplay.cli.output import print_json
from spanreplay.errors import UsageError

if TYPE_CHECKING:
    from spanreplay.demo.model import ScriptedModel

app = typer.Typer()


@app.command()
def demo(
    serve: Annotated[bool, typer.Option("--serve", help="Open the web console on sample runs, until Ctrl-C.")] = False,
    http_port: Annotated[
        int | None,
        typer.Option("--http-port", metavar="PORT", min=0, max=65535, help="For --serve. By default a free one."),
    ] = None,
    keep: Annotated[
        Path | None, typer.Option("--keep", metavar="FILE", help="Keep the runs in this store, not in a scratch one.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Follow a complaint to its cause, a fix and a test. Needs no key and no network."""
    from tempfile import TemporaryDirectory

    from spanreplay.demo.model import only_the_script, scripted_model

    if http_port is not None and not serve:
        raise UsageError("--http-port is for the console: spanreplay demo --serve --http-port PORT")
    with TemporaryDirectory() as scratch, scripted_model() as model, only_the_script(model):
        store = keep or Path(scratch, "demo.db")
        status = _serve(store, model, http_port or 0, as_json) if serve else _tour(store, model, keep, as_json)
    raise typer.Exit(status)


def _tour(store: Path, model: "ScriptedModel", keep: Path | None, as_json: bool) -> Status:
    from spanreplay.cli.views.demo import print_tour, tour_json
    from spanreplay.demo.tour import take_tour
    from spanreplay.service import Service

    with Service(store) as service:
        tour = take_tour(service, model)
        if as_json:
            print_json(tour_json(tour))
        else:
            print_tour(tour, model.url, keep)
    return Status.DONE if tour.went_as_told else Status.FAILED


def _serve(store: Path, model: "ScriptedModel", port: int, as_json: bool) -> Status:
    import webbrowser
    from threading import Thread

    from spanreplay.cli.views.demo import print_console
    from spanreplay.demo.samples import sample_console

    with sample_console(store, model, port) as (service, tour), suppress(KeyboardInterrupt):
        if as_json:
            where = {"http_endpoint": service.http_endpoint, "store": service.store.location, "model_url": model.url}
            print_json({"model": "scripted", **where})
        else:
            print_console(tour, service, model.url)
        sys.stdout.flush()
        if sys.stdout.isatty() and not as_json:
            Thread(target=webbrowser.open, args=(service.http_endpoint,), daemon=True).start()
        while True:
            time.sleep(0.2)  # short, since a signal that another thread took does not wake this one
    return Status.DONE

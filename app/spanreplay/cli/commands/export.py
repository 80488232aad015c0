"""`spanreplay export`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from spanreplay.cli.options import StoreOption, WhichService, WhichUser
from spanreplay.errors import UsageError

app = typer.Typer()


@app.command()
def export(
    ids: Annotated[
        list[str], typer.Argument(metavar="ID...", help="Trace ids, unique prefixes, traceparents or conversation:ID.")
    ],
    form: Annotated[
        Literal["json", "proto"] | None,
        typer.Option("--format", show_default="proto for a .pb or .binpb file, else json", help="The OTLP encoding."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write here, not to standard output; .gz is compressed."),
    ] = None,
    with_reruns: Annotated[bool, typer.Option("--with-reruns", help="Add the traces' reruns, and theirs.")] = False,
    service: WhichService = None,
    user: WhichUser = None,
    store: StoreOption = None,
) -> None:
    """Write traces, with their logs, as OTLP that imports again exactly."""
    import gzip

    from spanreplay.catalog.references import trace_ids_of
    from spanreplay.receiver.files.export import encode_traces, select_traces
    from spanreplay.store import open_store

    output = None if output == Path("-") else output
    form = form or ("proto" if output and {".pb", ".binpb"} & set(output.suffixes) else "json")
    if form == "proto" and not output and sys.stdout.isatty():
        raise UsageError("protobuf is not for a terminal: name a file with -o, or redirect the output")
    with open_store(store) as opened:
        if output and output.resolve() == Path(opened.location).resolve():
            raise UsageError(f"{output} is the store itself; name another file")
        trace_ids = [each for given in ids for each in trace_ids_of(opened, given, service=service, user=user)]
        data = encode_traces(select_traces(opened, trace_ids, with_reruns=with_reruns), form)
    if not output:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        return
    try:
        output.write_bytes(gzip.compress(data) if output.suffix == ".gz" else data)
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error.strerror}") from None

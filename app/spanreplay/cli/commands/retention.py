"""`spanreplay retention` and its commands."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from spanreplay.cli import filters
from spanreplay.cli.options import JsonOption, Reference, StoreOption, WhichService, WhichUser
from spanreplay.cli.output import print_json

if TYPE_CHECKING:
    from spanreplay.retention import Retention
    from spanreplay.retention.remote import RemoteRetention

app = typer.Typer()
group = typer.Typer(help="Say how long traces are kept, and delete the rest.", no_args_is_help=True)
app.add_typer(group, name="retention")

PolicyName = Annotated[str, typer.Argument(metavar="NAME", help="The policy's name, such as default or errors.")]


@contextmanager
def opened(location: str | None) -> Iterator[Retention | RemoteRetention]:
    from spanreplay.catalog.conversation_retention import retention_of
    from spanreplay.store import open_store

    with open_store(location) as store:
        yield retention_of(store)


@group.command("set")
def set_(
    name: PolicyName,
    keep: Annotated[
        str | None, typer.Option(metavar="DURATION", help="From a trace's last arrival: 36h, 30d, '2 weeks', forever.")
    ] = None,
    keep_latest: Annotated[
        int | None, typer.Option(metavar="N", help="Protect each agent's newest N healthy original runs.")
    ] = None,
    max_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Past this, such as 20GB, the oldest unprotected traces go.")
    ] = None,
    service: filters.ServiceOption = None,
    agent: filters.AgentOption = None,
    status: filters.StatusOption = None,
    reruns: Annotated[bool, typer.Option("--reruns", help="Only reruns.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add a policy, or replace the one of that name.

    Of the narrowed policies that cover a trace, the longest decides. One that is not narrowed is the default for the
    rest. Nothing is deleted until the next sweep.
    """
    from spanreplay.cli.views import retention as view
    from spanreplay.retention import parse_policy
    from spanreplay.retention.usage import unknown_names

    policy = parse_policy(
        name,
        keep=keep,
        keep_latest=keep_latest,
        max_size=max_size,
        service=service,
        agent=agent,
        status=None if status is None else "ok" if status is filters.RunStatus.OK else "error",
        reruns=reruns,
    )
    with opened(store) as retention:
        earlier = retention.policies()
        policy = retention.set_policy(policy)
        usage = retention.usage() if policy.agent or policy.service else None
    if as_json:
        print_json(policy)
    else:
        view.print_set(policy, earlier)
    if usage:
        view.warn(unknown_names(policy, usage))


@group.command("list")
def list_(store: StoreOption = None, as_json: JsonOption = False) -> None:
    """List the policies."""
    from spanreplay.cli.views import retention as view

    with opened(store) as retention:
        (print_json if as_json else view.print_policies)(retention.policies())


@group.command()
def remove(name: PolicyName, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Remove a policy. Its traces then fall under the others, which may keep them for less long."""
    from spanreplay.cli.views import retention as view

    with opened(store) as retention:
        (print_json if as_json else view.print_removed)(retention.remove_policy(name))


@group.command()
def pins(store: StoreOption = None, as_json: JsonOption = False) -> None:
    """List the pinned traces, newest pin first."""
    from spanreplay.cli.views import retention as view

    with opened(store) as retention:
        (print_json if as_json else view.print_pins)(retention.pins())


@group.command()
def explain(
    trace_id: Reference,
    service: WhichService = None,
    user: WhichUser = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say when a trace or each turn will go, and why."""
    from spanreplay.catalog.conversation_retention import explain_turns, retention_of
    from spanreplay.catalog.references import conversation_named
    from spanreplay.cli.views import retention as view
    from spanreplay.store import open_store

    with open_store(store) as source:
        explain_trace = retention_of(source).explain
        if found := conversation_named(source, trace_id, service=service, user=user):
            (print_json if as_json else view.print_explained_turns)(explain_turns(found, explain_trace))
        else:
            (print_json if as_json else view.print_explanation)(explain_trace(trace_id))


@group.command()
def apply(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count what would go, and delete nothing.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Sweep now: delete what the policies no longer keep.

    Ingest carries on meanwhile, and it is safe to interrupt. If another sweep is running, this one waits for it.
    """
    from spanreplay.cli.views import retention as view

    with opened(store) as retention, view.progress() as progress:
        sweep = retention.preview(progress) if dry_run else retention.sweep(progress, wait=True)
        any_policy = bool(retention.policies())
    if as_json:
        print_json(sweep)
    else:
        view.print_sweep(sweep, any_policy=any_policy)
    view.warn(sweep.warnings)


@group.command()
def history(limit: filters.LimitOption = 20, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """List past sweeps, newest first."""
    from spanreplay.cli.views import retention as view

    with opened(store) as retention:
        (print_json if as_json else view.print_history)(retention.history(limit))

"""`spanreplay mask` and its commands, and `spanreplay erase`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from spanreplay.cli.confirmation import YesOption, confirm
from spanreplay.cli.options import JsonOption, Status, StoreOption
from spanreplay.cli.output import print_json
from spanreplay.errors import UsageError
from spanreplay.text.inert import tell

if TYPE_CHECKING:
    from spanreplay.privacy.local import Privacy
    from spanreplay.privacy.remote import RemotePrivacy
    from spanreplay.store import Store

app = typer.Typer()
group = typer.Typer(help="Replace personal data and secrets with stand-ins before storing.", no_args_is_help=True)
app.add_typer(group, name="mask")

RuleName = Annotated[str, typer.Argument(metavar="NAME", help="The rule's name.")]
CountOnlyOption = Annotated[bool, typer.Option("--dry-run", help="Only count.")]


@group.command("set")
def set_(
    name: RuleName,
    detect: Annotated[
        list[str] | None, typer.Option(metavar="KINDS", help="email, card, phone, iban or secret, with commas.")
    ] = None,
    patterns: Annotated[
        list[str] | None, typer.Option("--pattern", metavar="REGEX", help="Mask what this matches. Repeatable.")
    ] = None,
    attributes: Annotated[
        list[str] | None, typer.Option("--attribute", metavar="KEY", help="Mask this attribute's value. Repeatable.")
    ] = None,
    service: Annotated[str | None, typer.Option(metavar="NAME", help="Only for this service.")] = None,
    where: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Set a rule for all that arrives from now on. It replaces any rule of that name."""
    from spanreplay.cli.views import privacy as view
    from spanreplay.redaction.rules import MaskRule

    detectors = [word for given in detect or () for word in given.lower().replace(",", " ").split()]
    rule = MaskRule(
        name=name,
        detect=tuple(dict.fromkeys(detectors)),
        patterns=tuple(patterns or ()),
        attributes=tuple(attributes or ()),
        service=service,
    )
    with _opened(where) as (store, privacy):
        earlier = next((each for each in privacy.rules() if each.name == name), None)
        privacy.set_rule(rule)
        view.warn_of_unknown_service(rule, store.known_names().services)
    if as_json:
        print_json(rule)
    else:
        view.print_set(rule, earlier)


@group.command("list")
def list_(where: StoreOption = None, as_json: JsonOption = False) -> None:
    """List the rules."""
    from spanreplay.cli.views import privacy as view

    with _opened(where) as (_, privacy):
        (print_json if as_json else view.print_rules)(privacy.rules())


@group.command()
def remove(name: RuleName, where: StoreOption = None, as_json: JsonOption = False) -> None:
    """Remove a rule. What it has masked stays masked."""
    from spanreplay.cli.views import privacy as view

    with _opened(where) as (_, privacy):
        (print_json if as_json else view.print_removed)(privacy.remove_rule(name))


@group.command("test")
def try_out(
    source: Annotated[str, typer.Argument(metavar="FILE|ID", help="A file that `import` reads, or a stored trace.")],
    where: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the values that the rules would mask. Nothing is changed or stored."""
    from spanreplay.catalog.references import conversation_id_in, trace_ids_of
    from spanreplay.cli.views import privacy as view
    from spanreplay.receiver.mask_trial import batches_of, try_rules

    with _opened(where) as (store, privacy):
        if not (rules := privacy.rules()):
            raise UsageError("There is no masking rule to test. Make one with `spanreplay mask set`.")
        sources = [source] if conversation_id_in(source) is None else trace_ids_of(store, source)
        trial = try_rules(rules, (batch for each in sources for batch in batches_of(each, store)))
    (print_json if as_json else view.print_trial)(trial)


@group.command()
def apply(
    dry_run: CountOnlyOption = False, yes: YesOption = False, where: StoreOption = None, as_json: JsonOption = False
) -> None:
    """Mask the traces that are already stored. It cannot be undone. If it is stopped, run it again."""
    from spanreplay.cli.views import privacy as view
    from spanreplay.cli.views import retention as retention_view

    with _opened(where) as (_, privacy):
        if not (dry_run or yes):
            with retention_view.progress() as progress:
                preview = privacy.apply(dry_run=True, progress=progress)
            tell(view.masking_summary(preview))
            confirm("Mask them? It cannot be undone.", yes=not preview.traces)
        with retention_view.progress() as progress:
            report = privacy.apply(dry_run=dry_run, progress=progress)
    (print_json if as_json else view.print_masked)(report)
    retention_view.warn(report.warnings)
    raise typer.Exit(Status.FAILED if report.failed else Status.DONE)


@app.command()
def erase(
    user: Annotated[str | None, typer.Option(metavar="ID", help="Every trace of this user.")] = None,
    conversation: Annotated[str | None, typer.Option(metavar="ID", help="Every turn of this conversation.")] = None,
    service: Annotated[str | None, typer.Option(metavar="NAME", help="Only in this service.")] = None,
    dry_run: CountOnlyOption = False,
    yes: YesOption = False,
    where: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Delete a user's or a conversation's traces for good, pinned or not, with all that was made from them."""
    from msgspec.structs import replace

    from spanreplay.catalog.references import conversation_id_in
    from spanreplay.cli.views import privacy as view
    from spanreplay.cli.views import retention as retention_view
    from spanreplay.privacy.values import EraseRequest

    request = EraseRequest(dry_run=True, user=user, conversation=conversation, service=service)
    with _opened(where) as (_, privacy):
        erased = privacy.erase(request)
        if not erased.traces and (bare_id := conversation_id_in(conversation)):  # as other commands print it
            request = replace(request, conversation=bare_id)
            erased = privacy.erase(request)
        if not dry_run:
            if erased.traces:
                tell(view.erasure_summary(erased))
                confirm("Erase them? It cannot be undone.", yes=yes)
            erased = privacy.erase(replace(request, dry_run=False))
    (print_json if as_json else view.print_erased)(erased)
    retention_view.warn(erased.warnings)


@contextmanager
def _opened(where: str | None) -> Iterator[tuple[Store, Privacy | RemotePrivacy]]:
    from spanreplay.catalog.digests import DIGESTER
    from spanreplay.privacy.local import Privacy
    from spanreplay.privacy.remote import RemotePrivacy
    from spanreplay.store import open_store
    from spanreplay.store.remote.client import RemoteStore
    from spanreplay.store.sql.store import SqlStore

    with open_store(where) as store:
        if isinstance(store, RemoteStore):
            yield store, RemotePrivacy(store.connection)
        else:
            assert isinstance(store, SqlStore)
            yield store, Privacy(store, DIGESTER)

"""`placet consents`."""

import click

from ..client import Client, ConsentRequest
from ..domain.jobs.views import to_display_money
from ..domain.operations.approval_views import ConsentView
from .approval_signer import sign_approval
from .options import split_option_values, validate_options
from .output import json_option, print_json, print_rows


@click.group()
def consents() -> None:
    """Approve a class of jobs in advance."""


@consents.command()
@click.option("--provider", "providers", multiple=True, help="A provider in placet.yaml.")
@click.option("--fleet", is_flag=True, help="The other hosts of the fleet.")
@click.option("--sensitivity", multiple=True, required=True, help="public, restricted, or both.")
@click.option("--for", "valid_for", required=True, help="The consent's duration, e.g. 1h or 30d.")
@click.option("--max-per-job", help="With --max-total, it also allows spending past the ceiling.")
@click.option("--max-total", help="The maximum total cost of the jobs that it covers.")
@json_option
def grant(
    providers: tuple[str, ...], sensitivity: tuple[str, ...], as_json: bool, **terms: object
) -> None:
    """Allow jobs of these sensitivities to go to these destinations without a challenge."""
    request = validate_options(
        ConsentRequest,
        providers=split_option_values(providers),
        sensitivities=split_option_values(sensitivity),
        **terms,
    )
    with Client() as client:
        draft = client.consents.draft(request)
        consent = client.consents.grant(draft, sign_approval(client, draft.fingerprint))
    print_json(consent) if as_json else _print_consents([consent])


@consents.command("list")
@json_option
def list_consents(as_json: bool) -> None:
    """List the active consents."""
    with Client() as client:
        consent_views = list(client.consents.list())
    print_json(consent_views) if as_json else _print_consents(consent_views)


@consents.command()
@click.argument("consent", metavar="ID")
@json_option
def revoke(consent: str, as_json: bool) -> None:
    """Revoke a consent. No further request is sent under it."""
    with Client() as client:
        client.consents.revoke(consent)
    print_json({"id": consent, "revoked": True}) if as_json else click.echo(f"Revoked {consent}.")


def _print_consents(consent_views: list[ConsentView]) -> None:
    rows: list[tuple[str, ...]] = []
    for consent in consent_views:
        terms = consent.terms
        destinations = [destination.name for destination in terms.destinations]
        destinations += ["the fleet"] * terms.fleet
        limits = (terms.max_per_job, terms.max_total)
        rows.append(
            (
                consent.id,
                consent.person,
                ", ".join(destinations),
                terms.batch or ", ".join(terms.sensitivities),
                f"{terms.expires_at:%Y-%m-%d %H:%M}",
                *(
                    "" if limit is None else str(to_display_money(limit, terms.currency))
                    for limit in limits
                ),
                str(consent.used),
            )
        )
    columns = ("Consent", "By", "To", "For", "Until (UTC)", "Per job", "Total", "Used")
    print_rows(columns, rows, empty="There are no active consents.")

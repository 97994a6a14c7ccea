"""`placet egress`."""

import click

from ..client import Client
from .output import json_option, print_json


@click.group()
def egress() -> None:
    """Stop or resume all outbound requests."""


@egress.command()
@json_option
def stop(as_json: bool) -> None:
    """Reject every new send on every host, immediately. Local jobs continue."""
    _set_egress(as_json, "Egress is stopped. `placet egress resume` allows it again.", stopped=True)


@egress.command()
@json_option
def resume(as_json: bool) -> None:
    """Allow sends again. Jobs that were already approved continue."""
    _set_egress(as_json, "Egress is allowed again, with approval as before.", stopped=False)


def _set_egress(as_json: bool, message: str, *, stopped: bool) -> None:
    with Client() as client:
        state = client.service.set_egress(stopped=stopped)
    print_json(state) if as_json else click.echo(message)

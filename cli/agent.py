"""`placet agent`."""

import asyncio

import click

from ..adapters.config.settings import load_settings
from ..adapters.fleet.membership import read_membership
from ..domain.fleet.invitations import InvitationToken
from . import lifecycle
from .output import json_option
from .service import up


@click.command()
@click.argument("token", required=False, envvar="PLACET_TOKEN")
@click.option("--foreground", is_flag=True, help="Stay attached, as under a service manager.")
@json_option
def agent(token: str | None, foreground: bool, as_json: bool) -> None:
    """Run this machine as a fleet host, and return when it is ready.

    On the first run, pass the TOKEN that `placet hosts invite` printed on control, as an argument
    or in PLACET_TOKEN. Afterwards `placet agent` or `placet up` starts the agent, and
    `placet down` stops it.
    """
    settings = load_settings()
    if token is None:
        read_membership(settings.home)
    else:
        asyncio.run(lifecycle.join_fleet(settings, InvitationToken.parse(token)))
    click.get_current_context().invoke(up, foreground=foreground, as_json=as_json)

"""`placet console`."""

import click

from ..client import Client
from .output import json_option, print_json


@click.command()
@json_option
def console(as_json: bool) -> None:
    """Print a single-use link that signs a browser in to the web console with your key."""
    with Client() as client:
        link = client.console.sign_in_link()
    if as_json:
        print_json(link)
    else:
        click.echo(link.url)
        click.echo(f"It works once, until {link.expires_at:%H:%M} UTC.", err=True)

"""Retries API calls, so that a long-running command survives a server restart."""

import time
from collections.abc import Callable

import click

from ..domain.errors import Unavailable
from .output import escape_control_chars

LONG_POLL_TIMEOUT_S = 20
OUTAGE_TIMEOUT_S = 600
RETRY_INTERVAL_S = 1


def retry_while_unavailable[Response](call: Callable[[], Response], advice: str) -> Response:
    """Retry `call` while the server is unavailable. On timeout, append `advice` to the error."""
    deadline = None
    while True:
        try:
            return call()
        except Unavailable as error:
            if deadline is None:
                deadline = time.monotonic() + OUTAGE_TIMEOUT_S
                notice = f"Trying again for {OUTAGE_TIMEOUT_S // 60} minutes."
                click.echo(escape_control_chars(f"{error.message} {notice}"), err=True)
            elif time.monotonic() > deadline:
                raise Unavailable(error.code, f"{error.message} {advice}") from None
            time.sleep(RETRY_INTERVAL_S)

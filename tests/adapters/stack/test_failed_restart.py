"""A start that fails on a full disk leaves the stack's addresses unchanged."""

import resource
from contextlib import contextmanager

import pytest

from placet.adapters.stack.services import start_stack, stop_stack
from placet.domain.errors import Unavailable
from support.stack import make_embedded_settings


@contextmanager
def failing_writes():
    """As on a full disk, a file can be created and truncated, but no byte can be written."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))


async def test_temporal_keeps_its_port_after_a_failed_restart(tmp_path, database):
    """A running server keeps the first address, so it would never reach another port."""
    settings = make_embedded_settings(tmp_path, database_url=database.url)
    try:
        expected_address = (await start_stack(settings)).temporal_address
        await stop_stack(settings)
        with failing_writes(), pytest.raises(Unavailable):
            await start_stack(settings)
        assert (await start_stack(settings)).temporal_address == expected_address
    finally:
        await stop_stack(settings)

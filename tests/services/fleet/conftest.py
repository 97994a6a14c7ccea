import pytest

from support.fleet import LocalFleet


@pytest.fixture
async def fleet(placet, tmp_path):
    async with LocalFleet(placet, tmp_path / "agents") as agents:
        yield agents

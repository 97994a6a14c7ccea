import pytest

from support.endpoint import make_openai_client


@pytest.fixture
async def client(placet):
    async with make_openai_client(placet) as client:
        yield client


@pytest.fixture
async def consented_provider(placet, acme):
    """The fake provider, with a consent that covers restricted jobs."""
    await placet.consent("acme")
    return acme

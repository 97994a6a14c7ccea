import pytest

from placet.domain.errors import Unavailable
from support.providers import FakeOpenAIProvider
from support.server import run_in_process_server, write_configuration
from support.snapshots import make_external_settings


class Site:
    """A home with its database, a fake provider and a backup path."""

    def __init__(self, directory, database, stack, acme):
        self.database, self.stack, self.acme = database, stack, acme
        self.backup_file = directory / "backup"
        self.move_to(directory / "home")
        write_configuration(self.home, {"providers": {"acme": acme.config()}})

    def move_to(self, home):
        self.home, self.settings = home, make_external_settings(home, self.database, self.stack)

    def run_server(self):
        return run_in_process_server(self.home, self.database, self.stack)

    async def assert_startup_fails(self, expected_message="placet restore --acknowledge"):
        with pytest.raises(Unavailable, match=expected_message):
            async with self.run_server():
                pass


@pytest.fixture
async def site(tmp_path, database, stack):
    async with FakeOpenAIProvider(answer="An answer.") as acme:
        yield Site(tmp_path, database, stack, acme)

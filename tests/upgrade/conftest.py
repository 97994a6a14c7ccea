"""Fixtures that create a home with the baseline release and open it with the current code."""

import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from .baseline import HANGING_ROW_INDEX, RUNNING_BATCH, populate_home
from .deployment import Deployment
from .fake_provider import run_fake_provider
from .snapshot import take_snapshot

# Only `make test-upgrade` sets this variable, so `make test` collects nothing in this directory.
BASELINE_EXECUTABLE = os.environ.get("BASELINE_PLACET")
collect_ignore_glob = [] if BASELINE_EXECUTABLE else ["test_*.py"]

CURRENT_EXECUTABLE = Path(sys.executable).with_name("placet")

LOG_TAIL_LINE_COUNT = 30


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Add the end of the server's log to each failure, since CI discards the home."""
    report = yield
    home = item.funcargs.get("home")
    if report.failed and home and (log_file := home / "server.log").exists():
        lines = log_file.read_text(errors="replace").splitlines()
        report.sections.append((str(log_file), "\n".join(lines[-LOG_TAIL_LINE_COUNT:])))
    return report


@contextmanager
def reserve_home(parent_directory):
    """Yield the path for a new home, and on exit stop the services that run on it."""
    home = parent_directory / "home"
    # The services are detached processes, so SIGTERM must run the teardown as Ctrl-C does.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield home
    finally:
        try:
            Deployment(CURRENT_EXECUTABLE, home).stop_services()
        except Exception:
            # The current code may be too broken to stop them.
            Deployment(Path(BASELINE_EXECUTABLE), home).stop_services()
            raise
        finally:
            signal.signal(signal.SIGTERM, previous_handler)


@pytest.fixture(scope="session")
def provider():
    with run_fake_provider() as provider:
        yield provider


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    with reserve_home(tmp_path_factory.mktemp("upgraded")) as home:
        yield home


@pytest.fixture(scope="session")
def baseline_state(home, provider):
    """The state that the baseline release left in `home`. That release is stopped."""
    baseline = Deployment(Path(BASELINE_EXECUTABLE), home)
    try:
        state = populate_home(baseline, provider)
    finally:
        baseline.stop_services()
    for prompt in RUNNING_BATCH.prompts[HANGING_ROW_INDEX + 1 :]:
        assert not provider.count_requests(prompt), f"{prompt!r} was sent before the upgrade"
    return state


@pytest.fixture(scope="session")
def upgrade_result(home, baseline_state):
    """The current code running on `home`, and a snapshot that precedes any test's changes."""
    deployment = Deployment(CURRENT_EXECUTABLE, home)
    deployment.start_services()
    return deployment, take_snapshot(deployment, baseline_state.snapshot.qualification["id"])


@pytest.fixture(scope="session")
def upgraded(upgrade_result):
    return upgrade_result[0]


@pytest.fixture(scope="session")
def upgraded_snapshot(upgrade_result):
    return upgrade_result[1]


@pytest.fixture
def empty_deployment(tmp_path):
    """The current code on a home that does not exist yet."""
    with reserve_home(tmp_path) as home:
        yield Deployment(CURRENT_EXECUTABLE, home)

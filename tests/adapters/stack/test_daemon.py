import asyncio
import os
import signal
import sys

import psutil
import pytest

from placet.adapters.stack.daemon import Daemon
from placet.domain.errors import Unavailable
from support.stack import has_ended, run_subprocess, wait_until


@pytest.fixture
async def daemon(tmp_path):
    daemon = Daemon("server", tmp_path / "run")
    yield daemon
    await daemon.stop()


async def is_never_ready():
    return False


async def test_daemon_outlives_its_parent_and_is_found_by_pid_file(daemon):
    source = (
        "import pathlib, sys; from placet.adapters.stack.daemon import Daemon;"
        "print(Daemon('server', pathlib.Path(sys.argv[1])).start(['sleep', '60']))"
    )
    process = psutil.Process(
        int(await run_subprocess([sys.executable, "-c", source, daemon.directory]))
    )
    assert daemon.get_process_id() == process.pid == os.getsid(process.pid)
    await daemon.stop()
    assert has_ended(process)
    assert not daemon.is_alive()


async def test_process_with_a_reused_pid_is_never_signalled(daemon):
    unrelated_process = await asyncio.create_subprocess_exec("sleep", "60")
    daemon.directory.mkdir()
    daemon.adopt(os.getpid())
    pid_file = daemon.directory / "server.pid"
    pid_file.write_text(f"{unrelated_process.pid} {pid_file.read_text().split()[1]}")
    assert not daemon.is_alive()
    await daemon.stop()
    unrelated_process.send_signal(signal.SIGUSR1)
    assert await unrelated_process.wait() == -signal.SIGUSR1


@pytest.mark.parametrize("content", [b"", b"12", b"x y", b"\xff\0", b"999999999999999999999 1"])
def test_corrupt_pid_file_identifies_no_process(daemon, content):
    daemon.directory.mkdir()
    (daemon.directory / "server.pid").write_bytes(content)
    assert daemon.get_process_id() is None


async def test_daemon_that_ignores_sigterm_is_killed_with_its_children(daemon):
    process = psutil.Process(daemon.start(["sh", "-c", "trap '' TERM; sleep 60 & wait"]))
    children = await wait_until(process.children)
    await daemon.stop(signal.SIGTERM, grace_s=0.1)
    await wait_until(lambda: all(map(has_ended, [process, *children])))


async def test_start_error_quotes_the_log_of_a_daemon_that_exited(daemon):
    daemon.start(["sh", "-c", "echo port is taken >&2"])
    with pytest.raises(Unavailable, match=r"stopped while starting:\nport is taken\nSee .*\.log"):
        await daemon.wait_until(is_never_ready, timeout_s=30)


async def test_wait_until_times_out(daemon):
    daemon.start(["sleep", "60"])
    with pytest.raises(Unavailable, match="did not respond"):
        await daemon.wait_until(is_never_ready, timeout_s=0.1)

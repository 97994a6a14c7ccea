"""A `SubprocessWorker` returns a result or an error, and never outlives its parent."""

import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from placet.adapters.audit.subprocess_worker import SubprocessWorker
from placet.domain.errors import Unavailable


def get_child_pids():
    return {child.pid for child in psutil.Process().children()}


def test_worker_processes_items_in_order_and_exits():
    before = get_child_pids()
    with closing(SubprocessWorker(list, 2)) as worker:
        for number in range(100):
            worker.submit_item(number)
        assert worker.wait_for_result() == list(range(100))
    assert get_child_pids() <= before


def test_killed_worker_raises_without_blocking():
    before = get_child_pids()
    with closing(SubprocessWorker(list, 2)) as worker:
        [pid] = get_child_pids() - before
        psutil.Process(pid).kill()
        with pytest.raises(Unavailable, match="ended early, with status -9"):
            for _ in range(100):
                worker.submit_item(bytes(2**16))


def test_worker_does_not_import_from_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "pickle.py").write_text("raise SystemExit(1)")
    monkeypatch.chdir(tmp_path)
    with closing(SubprocessWorker(list, 2)) as worker:
        assert worker.wait_for_result() == []


def test_worker_exits_when_its_parent_is_killed():
    program = (
        "from placet.adapters.audit.subprocess_worker import SubprocessWorker\n"
        "worker = SubprocessWorker(list, 2)\n"
        "print(flush=True)\n"
        "input()"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as parent:
        parent.stdout.readline()
        assert len(psutil.Process(parent.pid).children()) == 1
        parent.kill()
        assert parent.stderr.read() == b""  # the worker holds this pipe open until it exits

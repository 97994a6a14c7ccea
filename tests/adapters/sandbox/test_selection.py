import sys
from pathlib import Path

import pytest

from placet.adapters.sandbox import exec_restricted
from placet.adapters.sandbox.base import ENTER_SCRIPT, LaunchSpec, ProcessSandbox
from placet.adapters.sandbox.interface import Confinement
from placet.adapters.sandbox.landlock import Landlock
from placet.adapters.sandbox.seatbelt import Seatbelt
from placet.adapters.sandbox.selection import open_sandbox
from placet.domain.errors import BadInput, Unavailable

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="names a Linux sandbox")


class LeakySandbox(ProcessSandbox):
    """Confines nothing, and runs `preamble` before the self-test's client script."""

    name = "leaky"
    has_private_loopback = False

    def __init__(self, preamble=""):
        self._preamble = preamble

    def build_command_line(self, launch):
        *python, source, targets, token = launch.command
        return [
            *launch.build_entry_command(ENTER_SCRIPT),
            *python,
            self._preamble + source,
            targets,
            token,
        ]

    def is_confined(self, process_id):
        return False


def build_single_target_preamble(index):
    return (
        "import json, sys\n"
        f"sys.argv[1] = json.dumps(json.loads(sys.argv[1])[{index}:{index + 1}])\n"
    )


async def test_self_test_fails_a_sandbox_that_confines_nothing():
    assert not await LeakySandbox().run_self_test(Confinement())


@linux_only
async def test_self_test_fails_on_any_single_leak():
    # TCP and UDP, and stream and datagram unix sockets both on disk and abstract.
    passed = [
        await LeakySandbox(build_single_target_preamble(index)).run_self_test(Confinement())
        for index in range(7)
    ]
    assert passed == [False] * 6 + [True]


async def test_self_test_fails_if_its_client_never_ran():
    assert not await LeakySandbox("raise SystemExit\n").run_self_test(Confinement())


@linux_only
async def test_sandbox_can_be_selected_by_name(cache, monkeypatch):
    monkeypatch.setenv("PLACET_SANDBOX", " Landlock ")
    assert (await open_sandbox(cache)).name == "landlock"


async def test_sandboxing_cannot_be_disabled(cache, monkeypatch):
    monkeypatch.setenv("PLACET_SANDBOX", "none")
    with pytest.raises(BadInput, match="PLACET_SANDBOX"):
        await open_sandbox(cache)


@linux_only
async def test_missing_sandbox_error_has_the_cause_and_a_fix(cache, monkeypatch):
    def raise_os_error():
        raise OSError

    monkeypatch.setattr(exec_restricted, "get_landlock_version", raise_os_error)
    monkeypatch.setenv("PLACET_SANDBOX", "landlock")
    with pytest.raises(Unavailable, match=r"no Landlock.*Unset PLACET_SANDBOX") as raised:
        await open_sandbox(cache)
    assert raised.value.code == "sandbox-missing"


@linux_only
async def test_leaky_sandbox_is_never_selected(cache, monkeypatch):
    monkeypatch.setattr(
        Landlock, "build_command_line", lambda _, launch: LeakySandbox().build_command_line(launch)
    )
    monkeypatch.setenv("PLACET_SANDBOX", "landlock")
    with pytest.raises(Unavailable, match="failed its self-test"):
        await open_sandbox(cache)


async def test_windows_error_suggests_wsl(cache, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(Unavailable, match="WSL2"):
        await open_sandbox(cache)


@linux_only
async def test_macos_sandbox_fails_closed_on_other_platforms():
    assert not await Seatbelt().run_self_test(Confinement())


def test_file_name_is_never_parsed_as_a_macos_rule():
    injection_path = Path('/models/")) (allow default) (("')
    command_line = Seatbelt().build_command_line(
        LaunchSpec(["serve"], Confinement(readable=[injection_path]), {})
    )
    profile = command_line[command_line.index("-p") + 1]
    assert "(deny default)" in profile
    assert "allow default" not in profile
    assert "network" not in profile
    assert command_line[-2].endswith(f"={injection_path}")

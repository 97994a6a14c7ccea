"""Runs a program that rejects root, on files below directories that only root may traverse.

Run as a script, `python -I -S drop_privileges.py DIRECTORY... -- COMMAND...`, on Linux. The program
sees itself as `nobody` and as the owner of the directories. No other directory's permissions
change.

Where the kernel allows it, `nobody` is only a mapping in a user namespace: root still owns the
files and the program has no capabilities. Elsewhere the program really runs as `nobody`, with the
one capability needed to traverse root's directories. Other processes of `nobody` lack that
capability, and so have no access.
"""

import ctypes
import os
import pwd
import struct
import sys
from pathlib import Path

_CLONE_NEWUSER = 0x10000000
_PR_SET_SECUREBITS, _PR_SET_NO_NEW_PRIVS, _PR_CAP_AMBIENT = 28, 38, 47
_KEEP_CAPABILITIES_ACROSS_SETUID, _AMBIENT_RAISE = 4, 2
_CAP_DAC_OVERRIDE, _CAP_DAC_READ_SEARCH = 1, 2
_CAPABILITY_VERSION_3 = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


def _check_result(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _prctl(option: int, first: int, second: int = 0) -> None:
    _check_result(_libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))))


def _map_root_to_user(user: pwd.struct_passwd) -> None:
    _check_result(_libc.unshare(_CLONE_NEWUSER))
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user.pw_uid} 0 1")
    Path("/proc/self/gid_map").write_text(f"{user.pw_gid} 0 1")


def _can_map_root(user: pwd.struct_passwd, required_paths: list[Path]) -> bool:
    # Test in a child, because a process cannot leave a namespace that it failed to set up.
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        _map_root_to_user(user)
        # A remapped root cannot traverse other users' private directories.
        os._exit(0 if all(path.exists() for path in required_paths) else 1)
    finally:
        os._exit(1)


def _switch_user(user: pwd.struct_passwd) -> None:
    header = ctypes.create_string_buffer(struct.pack("=Ii", _CAPABILITY_VERSION_3, 0))
    capabilities = ctypes.create_string_buffer(24)
    _check_result(_libc.capget(header, capabilities))
    permitted = struct.unpack_from("=II", capabilities)[1]
    # Containers usually grant only the broader of the two capabilities.
    capability = (
        _CAP_DAC_READ_SEARCH if permitted >> _CAP_DAC_READ_SEARCH & 1 else _CAP_DAC_OVERRIDE
    )
    _prctl(_PR_SET_SECUREBITS, _KEEP_CAPABILITIES_ACROSS_SETUID)
    os.setgroups([])
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)
    mask = 1 << capability
    _check_result(_libc.capset(header, struct.pack("=III12x", mask, mask, mask)))
    _prctl(_PR_CAP_AMBIENT, _AMBIENT_RAISE, capability)


def _chown_recursively(directories: list[Path], user_id: int, group_id: int) -> None:
    for directory in directories:
        if directory.stat().st_uid != user_id:
            # Change the directory itself last, so that an interrupted run is repeated.
            for path in (*directory.rglob("*"), directory):
                os.lchown(path, user_id, group_id)


def _exec_unprivileged(directories: list[Path], command: list[str]) -> None:
    user = pwd.getpwnam("nobody")
    if _can_map_root(user, [Path(command[0]), *(directory.parent for directory in directories)]):
        _chown_recursively(directories, 0, 0)
        _map_root_to_user(user)
    else:
        _chown_recursively(directories, user.pw_uid, user.pw_gid)
        _switch_user(user)
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    os.execv(command[0], command)


if __name__ == "__main__":
    separator = sys.argv.index("--")
    try:
        _exec_unprivileged(
            [Path(directory) for directory in sys.argv[1:separator]], sys.argv[separator + 1 :]
        )
    except (OSError, KeyError) as error:
        sys.exit(
            f"Postgres cannot run as root, and could not be run as `nobody` ({error}). "
            "Run Placet as an ordinary user, or set PLACET_DATABASE_URL."
        )

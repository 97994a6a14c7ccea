"""Restricts the current process, then execs the confined program.

Run as a script, `python -I -S exec_restricted.py RESTRICTIONS COMMAND...`, with the standard
library only. It writes one zero byte once all restrictions apply. Any other output is an error.
"""

import ctypes
import json
import os
import resource
import select
import signal
import stat
import struct
import sys

_PR_SET_PDEATHSIG = 1
_PR_SET_SECCOMP = 22
_PR_SET_NO_NEW_PRIVS = 38
_SECCOMP_MODE_FILTER = 2
_CAPABILITY_VERSION_3 = 0x20080522

_LANDLOCK_CREATE_RULESET, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT_SELF = 444, 445, 446
_RULE_PATH_BENEATH = 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_DEVICE = 1 << 6 | 1 << 11
_TRUNCATE, _IOCTL_DEVICE = 1 << 14, 1 << 15
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEVICE
_RIGHT_COUNT_BY_VERSION = {1: 13, 2: 14, 3: 15, 4: 15}  # 16 from version 5 on
_SCOPE_SOCKETS_AND_SIGNALS = 3
SCOPES_SINCE_VERSION = 6


def _call_libc(name: str, *arguments: int | bytes) -> int:
    function = getattr(ctypes.CDLL(None, use_errno=True), name)
    result = function(*(ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def get_landlock_version() -> int:
    """Return the Landlock ABI version. Raise `OSError` if the kernel lacks Landlock."""
    return _call_libc("syscall", _LANDLOCK_CREATE_RULESET, 0, 0, 1)


def _restrict_paths(readable: list[str], writable: list[str]) -> None:
    version = get_landlock_version()
    all_rights = (1 << _RIGHT_COUNT_BY_VERSION.get(version, 16)) - 1
    scopes = _SCOPE_SOCKETS_AND_SIGNALS if version >= SCOPES_SINCE_VERSION else 0
    attributes = struct.pack("=QQQ", all_rights, 0, scopes)
    ruleset = _call_libc("syscall", _LANDLOCK_CREATE_RULESET, attributes, len(attributes), 0)
    grants = [(path, _EXECUTE | _READ_FILE | _READ_DIR) for path in readable]
    grants += [(path, all_rights & ~_MAKE_DEVICE) for path in writable]
    for path, rights in grants:
        # Left open until exec, because /proc discards an inode that has no open reference.
        descriptor = os.open(path, os.O_PATH)
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            rights &= _FILE_RIGHTS
        rule = struct.pack("=Qi", rights, descriptor)
        _call_libc("syscall", _LANDLOCK_ADD_RULE, ruleset, _RULE_PATH_BENEATH, rule, 0)
    _call_libc("syscall", _LANDLOCK_RESTRICT_SELF, ruleset, 0)


def _drop_privileges() -> None:
    # With this flag set, not even root regains a capability through exec.
    _call_libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    header = ctypes.create_string_buffer(struct.pack("=Ii", _CAPABILITY_VERSION_3, 0))
    _call_libc("capset", ctypes.addressof(header), bytes(24))


def install_seccomp_filter(program: bytes) -> None:
    instructions = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    _call_libc("prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, header, 0, 0)


def _die_with_parent() -> None:
    if sys.platform != "darwin":
        _call_libc("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        return
    # macOS has no parent-death signal, so a watcher kills this group when either process exits.
    watched_pids = (os.getppid(), os.getpid())
    if watcher := os.fork():
        os.waitpid(watcher, 0)
    elif os.fork():
        os._exit(0)
    else:
        try:
            os.closerange(0, 3)
            exits = [
                select.kevent(pid, select.KQ_FILTER_PROC, select.KQ_EV_ADD, select.KQ_NOTE_EXIT)
                for pid in watched_pids
            ]
            select.kqueue().control(exits, 1)
        finally:
            os.killpg(0, signal.SIGKILL)


def _close_inherited_files() -> None:
    # An inherited socket would bypass the sandbox, and not every event loop closes them.
    os.closerange(3, max(map(int, os.listdir("/dev/fd"))) + 1)  # noqa: PTH208 (a slow import)


def _restrict_and_exec(restrictions_json: str, command: list[str]) -> None:
    restrictions = json.loads(restrictions_json)
    _close_inherited_files()
    _die_with_parent()
    if sys.platform == "linux":
        _drop_privileges()
    for name, limit in restrictions["limits"].items():
        resource_id = getattr(resource, name)
        hard_limit = resource.getrlimit(resource_id)[1]
        effective_limit = limit if hard_limit == resource.RLIM_INFINITY else min(limit, hard_limit)
        resource.setrlimit(resource_id, (effective_limit, effective_limit))
    if "paths" in restrictions:
        _restrict_paths(*restrictions["paths"])
    if "filter" in restrictions:
        install_seccomp_filter(bytes.fromhex(restrictions["filter"]))
    # This write fails if the parent exited before the parent-death signal was set.
    os.write(1, b"\0")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvp(command[0], command)


if __name__ == "__main__":
    try:
        _restrict_and_exec(sys.argv[1], sys.argv[2:])
    except OSError as error:
        sys.exit(f"{sys.argv[2]}: {error}")

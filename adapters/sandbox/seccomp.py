"""The system call filters of the Linux sandboxes, as classic BPF programs."""

import errno
import platform
import struct
from collections.abc import Mapping, Sequence

from .syscalls import ALLOWED_SYSCALLS, RESTRICTED_SYSCALLS

# For each architecture: the kernel's audit code, and its column in the syscall tables.
_ARCHITECTURES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16
_X32_SYSCALL_BIT = 0x40000000

_AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK = 1, 2, 10, 16
_SOCK_STREAM, _SOCK_SEQPACKET, _SOCK_TYPE_MASK = 1, 5, 0xF
_CLONE_THREAD = 0x10000
_PR_SET_PDEATHSIG = 1
_SET_SIGNAL_OWNER = (8, 15)  # F_SETOWN, F_SETOWN_EX
# Two ioctls that set a signal's target, and two that change a file's attributes.
_UNSAFE_IOCTLS = (0x8901, 0x8902, 0x40086602, 0x401C5820)


def _encode(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", code, if_true, if_false, value)


ALLOW = _encode(_RETURN, 0x7FFF0000)
DENY = _encode(_RETURN, 0x00050000 | errno.EPERM)
# On ENOSYS, C libraries fall back to an older call, such as `clone` for `clone3`.
NOT_IMPLEMENTED = _encode(_RETURN, 0x00050000 | errno.ENOSYS)


def _branch_if_equal(value: int, then: bytes) -> bytes:
    return _encode(_IF_EQUAL, value, 0, len(then) // 8) + then


def match_argument(
    index: int, values: Sequence[int], then: bytes, otherwise: bytes, mask: int = 0xFFFFFFFF
) -> bytes:
    """Return code that runs `then` if an argument's masked low 32 bits are in `values`."""
    load = _encode(_LOAD, _ARGUMENTS_OFFSET + 8 * index) + _encode(_AND, mask)
    return load + b"".join(_branch_if_equal(value, then) for value in values) + otherwise


def build_bpf_program(decisions: Mapping[int, bytes], default: bytes) -> bytes:
    """Build a filter on syscall numbers. Calls through any other ABI fail with ENOSYS."""
    return b"".join(
        [
            _encode(_LOAD, _ARCHITECTURE_OFFSET),
            _encode(_IF_EQUAL, _get_architecture()[0], 1, 0) + NOT_IMPLEMENTED,
            _encode(_LOAD, _NUMBER_OFFSET),
            _encode(_IF_AT_LEAST, _X32_SYSCALL_BIT, 0, 1) + NOT_IMPLEMENTED,
            *(_branch_if_equal(number, decision) for number, decision in decisions.items()),
            default,
        ]
    )


def build_single_process_filter(*, may_signal: bool) -> bytes:
    """Build a filter for one threaded process that can serve on a unix socket but not connect.

    Set `may_signal` only if the sandbox confines signals by other means.
    """
    # A datagram socket can send to any address without a `connect`.
    stream_only = match_argument(1, (_SOCK_STREAM, _SOCK_SEQPACKET), ALLOW, DENY, _SOCK_TYPE_MASK)
    unix_only = match_argument(0, (_AF_UNIX,), stream_only, DENY)
    signal_action = ALLOW if may_signal else DENY
    decisions = dict.fromkeys(ALLOWED_SYSCALLS, ALLOW) | {
        "socket": unix_only,
        "socketpair": unix_only,
        "connect": DENY,
        "clone": match_argument(0, (_CLONE_THREAD,), ALLOW, DENY, _CLONE_THREAD),
        "fork": DENY,
        "vfork": DENY,
        "ioctl": match_argument(1, _UNSAFE_IOCTLS, DENY, ALLOW),
        "fcntl": match_argument(1, _SET_SIGNAL_OWNER, DENY, ALLOW),
        "prctl": match_argument(0, (_PR_SET_PDEATHSIG,), DENY, ALLOW),
        "prlimit64": match_argument(0, (0,), ALLOW, DENY),
        "kill": signal_action,
        "tgkill": signal_action,
    }
    return build_bpf_program(_key_by_syscall_number(decisions), NOT_IMPLEMENTED)


def build_namespaced_server_filter() -> bytes:
    """Build a filter for what namespaces leave open: hypervisor sockets and user keyrings."""
    families = (_AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK)
    decisions = dict.fromkeys(
        ["io_uring_setup", "add_key", "request_key", "keyctl"], NOT_IMPLEMENTED
    )
    decisions["socket"] = match_argument(0, families, ALLOW, DENY)
    return build_bpf_program(_key_by_syscall_number(decisions), ALLOW)


def _key_by_syscall_number(decisions: Mapping[str, bytes]) -> dict[int, bytes]:
    numbers, column = ALLOWED_SYSCALLS | RESTRICTED_SYSCALLS, _get_architecture()[1]
    return {
        number: decision
        for name, decision in decisions.items()
        if (number := numbers[name][column]) is not None
    }


def _get_architecture() -> tuple[int, int]:
    if platform.machine() not in _ARCHITECTURES:
        raise OSError(f"there is no system call filter for {platform.machine()} processors")
    return _ARCHITECTURES[platform.machine()]

"""The interface that every sandbox implements."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class Confinement:
    """Everything that a confined program may access. Paths are the same inside and outside."""

    readable: Sequence[Path] = ()  # in addition to the system libraries and this Python
    writable: Sequence[Path] = ()
    environment: Mapping[str, str] = field(default_factory=dict[str, str])
    accelerators: bool = False
    # A TCP-only server needs a private loopback, which not every sandbox provides.
    private_loopback: bool = False


@dataclass(frozen=True)
class CodeResult:
    exit_status: int | None  # None on timeout
    stdout: bytes  # truncated at the sandbox's output limit


class Sandbox(Protocol):
    name: str
    has_private_loopback: bool

    async def start(
        self, command: Sequence[str], confinement: Confinement
    ) -> asyncio.subprocess.Process:
        """Start a server whose whole process tree exits with it, and with this process.

        Its output, which may quote content, is merged into `stdout`. The caller must drain that
        pipe and never store it. In a sandbox with no private loopback, the server cannot fork.
        """
        ...

    async def run_python(self, source: str, *, timeout_ms: int, memory_bytes: int) -> CodeResult:
        """Run untrusted code with the standard library only, and delete the files it writes.

        The code may start threads but not processes, and its standard input is empty. If it exceeds
        a memory, thread or disk limit, it fails or is killed, with a nonzero exit status.
        """
        ...

    async def run_self_test(self, confinement: Confinement) -> bool:
        """Return whether `confinement` blocks access to outside TCP, UDP and unix listeners."""
        ...

    def is_confined(self, process_id: int) -> bool:
        """Check from outside that the tree of a process returned by `start` is confined."""
        ...

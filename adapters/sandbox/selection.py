"""Selects a sandbox that passes its self-test on this machine."""

import os
import sys
from pathlib import Path

from ...domain.errors import BadInput, Unavailable
from ..progress import ProgressCallback, ignore_progress
from ..stack.package_installer import Program, install_program
from .interface import Confinement, Sandbox
from .self_test import is_network_isolated

_SANDBOXES_BY_PLATFORM = {"linux": ("bubblewrap", "landlock"), "darwin": ("sandbox-exec",)}
_HINTS = {
    "linux": "Allow user namespaces, or use a kernel with Landlock (Linux 5.13 or newer).",
    "darwin": "Run Placet outside any other sandbox, since macOS does not nest them.",
}


async def open_sandbox(cache: Path, progress: ProgressCallback = ignore_progress) -> Sandbox:
    """Return the first sandbox that passes its self-test, or the one set in `PLACET_SANDBOX`."""
    names = _SANDBOXES_BY_PLATFORM.get(sys.platform, ())
    if not names:
        raise Unavailable(
            "sandbox-missing",
            "Placet has no sandbox for this system, so it cannot run local models. Use WSL2.",
        )
    if requested := os.environ.get("PLACET_SANDBOX", "").strip().lower():
        if requested not in names:
            raise BadInput(
                "sandbox-unknown",
                f"PLACET_SANDBOX names no sandbox of this system. Use {' or '.join(names)}.",
            )
        names = (requested,)
    causes: list[str] = []
    for name in names:
        try:
            return await open_sandbox_by_name(name, cache, progress)
        except Unavailable as error:
            # A failed download must not silently change which sandbox a host uses.
            if error.code not in ("sandbox-failed", "program-unsupported"):
                raise
            causes.append(f"{error.message.rstrip('.')}.")
    hint = "Unset PLACET_SANDBOX to try the others." if requested else _HINTS[sys.platform]
    raise Unavailable("sandbox-missing", f"No sandbox works here. {' '.join(causes)} {hint}")


async def open_sandbox_by_name(
    name: str, cache: Path, progress: ProgressCallback = ignore_progress
) -> Sandbox:
    """Return the sandbox `name`. Raise `sandbox-failed` if it fails its self-test."""
    # Imported lazily, because each one needs platform-specific modules.
    if name == "bubblewrap":
        from .bubblewrap import Bubblewrap

        sandbox = Bubblewrap(await install_program(Program.BUBBLEWRAP, cache, progress))
    elif name == "landlock":
        from .landlock import Landlock

        sandbox = Landlock()
    else:
        from .seatbelt import Seatbelt

        sandbox = Seatbelt()
    if not await is_network_isolated(sandbox, Confinement()):
        raise Unavailable("sandbox-failed", f"The {name} sandbox failed its self-test")
    return sandbox

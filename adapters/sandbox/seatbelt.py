"""The macOS sandbox, through `sandbox-exec`. As under Landlock, the program cannot fork."""

import ctypes
import sys
from pathlib import Path

from . import system_paths
from .base import ENTER_SCRIPT, LaunchSpec, ProcessSandbox

_SYSTEM_PATHS = (
    *("/System/Library", "/System/Volumes/Preboot/Cryptexes", "/private/var/db/dyld"),
    *("/opt/homebrew/Cellar", "/usr/local/Cellar", "/dev/urandom"),
)
# Entries that a framework build of Python has next to `bin` and `lib`.
_FRAMEWORK_PARTS = ("Python", "Python3", "Resources")

_BASE_PROFILE = """\
(version 1)
(deny default)
(allow process-exec sysctl-read file-read-metadata)
(allow signal (target self))
(allow process-info* (target self))
(allow file-read* (literal "/"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero"))
(allow system-socket (socket-domain AF_UNIX))
"""
_METAL_RULES = """\
(allow iokit-open iokit-get-properties)
(allow mach-lookup (global-name "com.apple.MTLCompilerService"))
(allow mach-lookup (xpc-service-name "com.apple.MTLCompilerService"))
"""


class Seatbelt(ProcessSandbox):
    name = "sandbox-exec"
    has_private_loopback = False

    def build_command_line(self, launch: LaunchSpec) -> list[str]:
        confinement = launch.confinement
        framework = [Path(sys.base_prefix, part) for part in _FRAMEWORK_PARTS]
        readable = system_paths.list_system_paths(accelerators=False)
        readable += [
            *system_paths.filter_existing_paths([*_SYSTEM_PATHS, *framework]),
            *confinement.readable,
        ]
        grants = [("file-read* file-map-executable", path) for path in readable]
        grants += [
            ("file-read* file-write* network-bind network-inbound", path)
            for path in confinement.writable
        ]
        profile = _BASE_PROFILE + (_METAL_RULES if confinement.accelerators else "")
        parameters: list[str] = []
        # Pass paths as parameters, so that a file name is never parsed as a rule.
        for index, (operations, path) in enumerate(grants):
            profile += f'(allow {operations} (subpath (param "PATH{index}")))\n'
            parameters += ["-D", f"PATH{index}={path.resolve()}"]
        return [
            *launch.build_entry_command(ENTER_SCRIPT),
            *("/usr/bin/sandbox-exec", "-p", profile, *parameters),
            *launch.command,
        ]

    def is_confined(self, process_id: int) -> bool:
        check = ctypes.CDLL(None).sandbox_check  # returns 1 if the operation is denied
        return all(check(process_id, operation, 0) == 1 for operation in (None, b"process-fork"))

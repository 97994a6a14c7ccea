"""Start-up optimizations for Placet's own processes."""

import os
import sys
from typing import Any, cast


def skip_unused_imports() -> None:
    """Skip slow optional imports. Call it before importing the client, never from library code."""
    # httpx imports its own command line, with rich and pygments, unless that import fails. Blocking
    # it saves 42 ms of CPU time per command (393 ms to 351 ms to load `placet jobs`, median of 9).
    cast(dict[str, Any], sys.modules).setdefault("httpx._main", None)
    # pydantic would read every installed package's metadata, and pass all content to its plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")

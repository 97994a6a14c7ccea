"""The callback through which slow I/O reports progress."""

from collections.abc import Callable

# Called from any thread with a display label, the units completed, and the total if known.
ProgressCallback = Callable[[str, int, int | None], None]


def ignore_progress(label: str, done: int, total: int | None) -> None:
    """Discard a progress report."""

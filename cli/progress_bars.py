"""Shows progress on standard error: bars on a terminal, and a few plain lines in a pipe."""

import threading
import time
from collections.abc import Generator
from contextlib import contextmanager

import click
from rich import filesize
from rich import progress as bars

from ..adapters.progress import ProgressCallback, ignore_progress
from .output import escape_control_chars, get_console

_LINE_INTERVAL_S = 10
# Progress has no unit, so a count this large is assumed to be in bytes.
_MIN_BYTE_COUNT = 1_000_000


@contextmanager
def show_progress(enabled: bool = True) -> Generator[ProgressCallback]:
    """Yield a callback that shows one bar per label, and removes the bar when it completes."""
    if not enabled:
        yield ignore_progress
    elif not get_console(stderr=True).is_terminal:
        yield _LineReporter()
    else:
        with _BarReporter() as reporter:
            yield reporter.report_progress


class _BarReporter(bars.Progress):
    def __init__(self) -> None:
        super().__init__(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TextColumn("{task.fields[amount]}"),
            bars.TimeRemainingColumn(compact=True),
            console=get_console(stderr=True),
            transient=True,
            redirect_stdout=get_console().is_terminal,  # piped output must stay on standard output
        )
        self._tasks_by_label: dict[str, bars.TaskID] = {}
        self._report_lock = threading.Lock()

    def report_progress(self, label: str, done: int, total: int | None) -> None:
        with self._report_lock:
            if label not in self._tasks_by_label:
                self._tasks_by_label[label] = self.add_task(
                    escape_control_chars(label), total=total, amount=""
                )
            task = self._tasks_by_label[label]
            self.update(task, completed=done, total=total, amount=_format_amount(done, total))
            if total is not None and done >= total:
                self.remove_task(self._tasks_by_label.pop(label))


class _LineReporter:
    """Prints a line when a step starts, and then at most one every `_LINE_INTERVAL_S`."""

    def __init__(self) -> None:
        self._written_at: dict[str, float] = {}

    def __call__(self, label: str, done: int, total: int | None) -> None:
        now, last = time.monotonic(), self._written_at.get(label)
        if last is None or now - last >= _LINE_INTERVAL_S:
            self._written_at[label] = now
            amount = "" if last is None else _format_amount(done, total)
            click.echo(escape_control_chars(f"{label}: {amount}" if amount else label), err=True)


def _format_amount(done: int, total: int | None) -> str:
    format_count = filesize.decimal if (total or done) >= _MIN_BYTE_COUNT else str
    if total is None:
        return format_count(done) if done else ""
    return f"{done}%" if total == 100 else f"{format_count(done)} of {format_count(total)}"

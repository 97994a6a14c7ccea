"""Console output of `placet demo`."""

import click
from rich.text import Text

from ...adapters.config.settings import Settings
from ...client import JobRequest, JobView
from ..job_view import format_outcome_lines
from ..output import escape_control_chars, get_console


class DemoOutput:
    """Prints the demo's steps. `is_enabled` is False under `--json`, and nothing is printed."""

    def __init__(self, settings: Settings, *, is_enabled: bool) -> None:
        self.settings = settings
        self.is_enabled = is_enabled
        self._heading_count = 0

    def print_heading(self, title: str) -> None:
        self._heading_count += 1
        if self.is_enabled:
            get_console().print(Text(f"\n{self._heading_count}. {title}", "bold cyan"))

    def print_lines(self, *lines: str) -> None:
        if self.is_enabled:
            click.echo(escape_control_chars("\n".join(lines)))

    def print_job(self, request: JobRequest, job: JobView) -> JobView:
        self.print_lines(*(f"> {line}" for line in (request.prompt or "").splitlines()))
        self.print_outcome(job)
        return job

    def print_outcome(self, job: JobView) -> None:
        if job.output is not None and self.is_enabled:
            get_console().print(Text(escape_control_chars(job.output), "bold green"))
        self.print_lines(*format_outcome_lines(job))

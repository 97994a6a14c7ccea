"""The `placet` command. Each subcommand is imported only when it runs."""

import errno
import gc
import importlib
import sys
from collections.abc import Generator
from contextlib import contextmanager
from itertools import takewhile
from types import ModuleType
from typing import NoReturn

import click

from ..domain.errors import BadInput, NotFound, PlacetError
from .output import EXIT_BAD_INPUT, EXIT_INTERRUPTED, EXIT_NEGATIVE, escape_control_chars

# name: (module, summary). The module defines a command of the same name.
_COMMANDS = {
    "demo": ("demo.command", "Run an end-to-end demonstration on a real model."),
    "up": ("service", "Start Placet in the background."),
    "down": ("service", "Stop Placet."),
    "status": ("service", "Show whether Placet is up, and where."),
    "doctor": ("doctor", "Check this machine and the configuration."),
    "config": ("config", "Check a configuration file, or print the recorded rules."),
    "models": ("models", "Recommend, add, list and remove local models."),
    "qualify": ("qualify", "Benchmark a model, and admit what qualifies."),
    "providers": ("providers", "Add and list providers."),
    "run": ("run", "Run a job, or one for each row of a file."),
    "jobs": ("jobs", "List, show, wait for and cancel jobs."),
    "explain": ("explain", "Explain a job's routing decision."),
    "approvals": ("approvals", "Approve or deny spending and egress."),
    "consents": ("consents", "Approve a class of jobs in advance."),
    "spend": ("spend", "Show spending against budgets."),
    "egress": ("egress", "Stop or resume all outbound requests."),
    "keys": ("keys", "Create, list and revoke API keys."),
    "hosts": ("hosts", "Invite, list and revoke machines."),
    "agent": ("agent", "Run this machine as a host of a fleet."),
    "batches": ("batches", "List, show and cancel batches."),
    "console": ("console", "Print a sign-in link for the web console."),
    "audit": ("audit", "Verify, replay and export the ledger."),
    "backup": ("backup", "Write a backup of this home and its ledger."),
    "restore": ("backup", "Restore a backup, or acknowledge a restored ledger."),
    "ledger": ("ledger", "Read events, and rebuild projections."),
    "plan": ("offline_commands", "Pick the cheapest plan in a file."),
    "route": ("offline_commands", "Pick a plan in a file under a routing policy."),
    "place": ("offline_commands", "Decide where the job in a file may run."),
    "schema": ("schema", "Print the JSON Schema of a file format."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        return getattr(_import_command_module(f"{__package__}.{_COMMANDS[cmd_name][0]}"), cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Detected before parsing, since a usage error can abort it before it reaches `--json`.
        ctx.meta["json"] = "--json" in takewhile(lambda argument: argument != "--", args)
        with _report_errors(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        with _report_errors(ctx):
            return super().invoke(ctx)


def _import_command_module(module: str) -> ModuleType:
    """Import `module` with the collector off: imports dominate start-up and leave no garbage."""
    if module in sys.modules:
        return sys.modules[module]
    from ..client.startup import skip_unused_imports

    skip_unused_imports()
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _report_errors(ctx: click.Context) -> Generator[None]:
    try:
        yield
    except PlacetError as error:
        _exit_with_error(ctx, _get_exit_status(error), error.code, _get_message(error))
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        advice = f"See `{(error.ctx or ctx).command_path} --help`."
        message = f"{error.format_message()}\n{advice}"
        _exit_with_error(ctx, EXIT_BAD_INPUT, "option-invalid", message)
    except KeyboardInterrupt, click.Abort:
        _exit_with_error(ctx, EXIT_INTERRUPTED, "interrupted", "Interrupted.")
    except OSError as error:
        if error.errno == errno.ENOSPC:
            advice = "Free some space, and try again."
            _exit_with_error(ctx, EXIT_NEGATIVE, "disk-full", f"The disk is full. {advice}")
        if error.filename is None:
            raise
        message = f"{error.filename}: {error.strerror}."
        _exit_with_error(ctx, EXIT_BAD_INPUT, "file-unusable", message)


def _get_exit_status(error: PlacetError) -> int:
    """A bad configuration exits 2, although the server reports it as an outage."""
    from ..domain.operations.readiness import CONFIGURATION_INVALID, CONFIGURATION_MISSING

    is_configuration_error = error.code in (CONFIGURATION_INVALID, CONFIGURATION_MISSING)
    is_bad_input = is_configuration_error or isinstance(error, BadInput | NotFound)
    return EXIT_BAD_INPUT if is_bad_input else EXIT_NEGATIVE


def _get_message(error: PlacetError) -> str:
    """A 503 omits the file and the field, so fetch them from the status if the key allows it."""
    from ..domain.operations.readiness import CONFIGURATION_INVALID

    if error.code != CONFIGURATION_INVALID:
        return error.message
    from .config import fetch_configuration_error

    return fetch_configuration_error() or error.message


def _exit_with_error(ctx: click.Context, status: int, code: str, message: str) -> NoReturn:
    import json

    if ctx.meta["json"]:
        click.echo(json.dumps({"error": {"code": code, "message": message}}), err=True)
    else:
        click.echo(f"Error: {escape_control_chars(message)}", err=True)
    sys.exit(status)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="placet", prog_name="placet")
def main() -> None:
    """Qualify local models, route jobs by cost and privacy, and audit every decision.

    Every command takes --json. Exit status: 0 done, 1 a negative answer, 2 bad input,
    3 waiting for approval.
    """

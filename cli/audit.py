"""`placet audit`.

Every check runs in this process, whether the events come from a server or an export, so the
server is never trusted.
"""

import sys
from collections.abc import Generator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import click

from ..adapters.audit.exports import open_export, read_saved_checkpoints, write_export
from ..adapters.audit.sources import LedgerSource, build_server_source
from ..adapters.audit.temporary_store import open_temporary_store
from ..adapters.config.documents import read_document
from ..client import Client
from ..domain.audit.what_if import extract_routing_sections, simulate_policy
from ..domain.errors import BadInput
from ..domain.registry.configuration import Configuration
from ..domain.transparency.audit_results import AuditStatus, Publication
from ..domain.transparency.checkpoints import VerifierKey
from ..services.audit.parallel_replay import replay_ledger_source as replay_source
from ..services.audit.verification import verify_ledger_source as verify_source
from . import audit_view
from .audit_proofs import COMMANDS
from .output import EXIT_NEGATIVE, escape_control_chars, json_option, print_json

_PATH = click.Path(path_type=Path, readable=False)
_DAY = click.DateTime(["%Y-%m-%d"])

_directory_argument = click.argument("directory", metavar="[DIR]", type=_PATH, required=False)
_key_option = click.option(
    "--key", "key_text", metavar="KEY", help="The output of `placet audit key`."
)
_checkpoint_option = click.option(
    "--checkpoint",
    "checkpoint_paths",
    type=_PATH,
    multiple=True,
    help="A saved checkpoint, a directory of checkpoints, or an earlier export. Repeatable.",
)


@click.group(commands=COMMANDS)
def audit() -> None:
    """Verify, replay and export the ledger. With DIR, read an export without a server."""


@contextmanager
def _open_ledger(directory: Path | None) -> Generator[LedgerSource]:
    if directory:
        yield open_export(directory)
        return
    with Client() as client:
        yield build_server_source(
            client.audit.snapshot(), client.audit.events, client.audit.audited_hashes
        )


def _resolve_verifier_key(key_text: str | None, source: LedgerSource) -> VerifierKey:
    text = source.key if key_text is None else key_text
    if text is None:
        raise BadInput(
            "key-missing",
            "An export needs a trusted key. Set --key to the output of `placet audit key`.",
        )
    return VerifierKey.parse(text)


@audit.command()
@_directory_argument
@_key_option
@_checkpoint_option
@json_option
def verify(
    directory: Path | None, key_text: str | None, checkpoint_paths: tuple[Path, ...], as_json: bool
) -> None:
    """Check integrity, signatures and authority, and summarize each host's egress."""
    checkpoints = read_saved_checkpoints(checkpoint_paths)
    with _open_ledger(directory) as source:
        result = verify_source(source, _resolve_verifier_key(key_text, source), checkpoints)
    if as_json:
        print_json(result)
    else:
        audit_view.print_verification(result, is_key_provided=key_text is not None)
    sys.exit(0 if result.passed else EXIT_NEGATIVE)


@audit.command()
@_directory_argument
@click.option("--key", "key_text", metavar="KEY", help="Verify with this key as well.")
@json_option
def replay(directory: Path | None, key_text: str | None, as_json: bool) -> None:
    """Recompute every decision from its recorded inputs, and show any differences."""
    with _open_ledger(directory) as source:
        verification = None
        if key_text is not None:
            source = source.pin_contents()
            verification = verify_source(source, _resolve_verifier_key(key_text, source))
        result = replay_source(source)
    if as_json:
        print_json(result.model_dump(mode="json") | {"verification": verification})
    else:
        if verification:
            audit_view.print_verification(verification, is_key_provided=True)
        audit_view.print_replay(result, is_verified=verification is not None)
    is_ok = result.status is AuditStatus.PASSED and (verification is None or verification.passed)
    sys.exit(0 if is_ok else EXIT_NEGATIVE)


@audit.command("what-if")
@_directory_argument
@click.option(
    "--policy",
    type=_PATH,
    required=True,
    help="Sections of placet.yaml to try: providers, placement, planning or routing.",
)
@json_option
def what_if(directory: Path | None, policy: Path, as_json: bool) -> None:
    """Show which past jobs another policy or price list would have routed elsewhere."""
    sections = extract_routing_sections(read_document(policy, Configuration), str(policy))
    with _open_ledger(directory) as source, open_temporary_store() as store:
        result = simulate_policy(source.iter_leaves(), store, sections)
    print_json(result) if as_json else audit_view.print_what_if(result)


@audit.command()
@click.argument("directory", metavar="DIR", type=_PATH)
@json_option
def export(directory: Path, as_json: bool) -> None:
    """Write every event and a signed checkpoint to DIR. The export contains no job content."""
    with _open_ledger(None) as source:
        event_count = write_export(directory, source)
    if as_json:
        print_json(
            {
                "folder": str(directory),
                "events": event_count,
                "key": source.key,
                "problems": source.reported_violations,
            }
        )
    else:
        audit_view.print_export(directory, event_count, source)
    sys.exit(EXIT_NEGATIVE if source.reported_violations else 0)


@audit.command()
@_directory_argument
@click.option("--from", "first_day", type=_DAY, help="The first day, in UTC. Default: earliest.")
@click.option("--to", "last_day", type=_DAY, help="The last day, inclusive.")
@click.option("--out", type=_PATH, required=True, help="The HTML file to write.")
@_key_option
@_checkpoint_option
@json_option
def report(
    directory: Path | None,
    first_day: datetime | None,
    last_day: datetime | None,
    out: Path,
    key_text: str | None,
    checkpoint_paths: tuple[Path, ...],
    as_json: bool,
) -> None:
    """Write an HTML report for a period, after verifying and replaying the whole ledger."""
    from ..services.audit.report import write_report  # Jinja is slow to import

    if first_day and last_day and first_day > last_day:
        raise BadInput("period-empty", "--from is later than --to. Swap them.")
    if out.is_file() and out.suffix.lower() not in (".html", ".htm"):
        raise BadInput(
            "out-exists", f"{out} is not HTML, and may be evidence. Set --out to a .html file."
        )
    checkpoints = read_saved_checkpoints(checkpoint_paths)
    with _open_ledger(directory) as source:
        status = write_report(
            out,
            source,
            _resolve_verifier_key(key_text, source),
            checkpoints,
            first_day=first_day and first_day.date(),
            last_day=last_day and last_day.date(),
            is_own_key=key_text is not None,
        )
    if as_json:
        print_json({"out": str(out), "status": status})
    else:
        click.echo(escape_control_chars(f"Wrote {out}. The audit's result: {status}."))
    sys.exit(0 if status is AuditStatus.PASSED else EXIT_NEGATIVE)


@audit.command()
@json_option
def run(as_json: bool) -> None:
    """Run the server's scheduled audit now: check, publish and record."""
    with Client() as client:
        result = client.audit.run()
    print_json(result) if as_json else audit_view.print_audit_result(result)
    is_ok = result.status is AuditStatus.PASSED and result.publication is not Publication.FAILED
    sys.exit(0 if is_ok else EXIT_NEGATIVE)

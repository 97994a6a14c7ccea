"""The verifier: runs checks 1 to 5 on each event, and dispatches it to the other checks.

It retains only open jobs. It reads parsed JSON, because building records would take longer than all
of the checks.
"""

from collections.abc import Iterable

import orjson

from ..core.canonical import compute_fingerprint, to_canonical_json
from ..core.events import EVENT_TYPES
from ..operations.stream_kinds import STREAM_KINDS
from .deferred_checks import DeferredChecks
from .egress_summary import EgressTotals
from .findings import (
    MALFORMED_DATA_ERRORS,
    MAX_FINDINGS,
    AuditFinding,
    AuditWarning,
    Json,
    VerificationCheck,
    Violation,
)
from .job_checks import JobChecks, OpenJob
from .verifier_registry import VerifierRegistry

MAX_CACHED_ROUTES = 1024

_ENVELOPE_FIELD_COUNT = 8
# For each event type of a run, the field that the host signed and the signature's purpose.
_SIGNED_FIELDS = {
    "benchmark-planned": ("observation", "benchmark-observation"),
    "sample-ended": ("report", "benchmark-report"),
    "qualification-decided": ("evidence", "benchmark-evidence"),
    "qualification-withdrawn": ("change", "qualification-change"),
}


class Verifier:
    """Checks events in ledger order. The caller runs `deferred` and the checkpoint checks."""

    def __init__(self, egress_totals: EgressTotals) -> None:
        self.deferred = DeferredChecks([], [], [])
        self.registry = VerifierRegistry(self.deferred.signatures)
        self.job_checks = JobChecks(self.registry, egress_totals)
        self.findings: list[AuditFinding] = []
        self.restore_warnings: list[AuditWarning] = []
        self.event_count = 0
        self._schemas = {name: event_type.SCHEMA for name, event_type in EVENT_TYPES.items()}
        self._command: object = None
        self._jobs: dict[str, OpenJob] = {}
        self._versions: dict[str, int] = {}
        self._run_hosts: dict[str, str] = {}
        self._seen_routes: set[tuple[str, str, str]] = set()
        self._failed_streams: set[str] = set()

    def verify_leaves(self, leaves: Iterable[bytes]) -> None:
        """Check the next events. An empty leaf represents a missing event."""
        index = self.event_count - 1
        for index, leaf in enumerate(leaves, self.event_count):
            stream = None
            try:
                event = self._parse_leaf(leaf)
                stream = event["stream"]
                # 4. A command's events are adjacent, and no command is recorded twice.
                if (command := event["command"]) != self._command:
                    self._command = command
                    self.deferred.unique_names.append(("command " + command, index))
                if job := self._jobs.get(stream):
                    self._check_open_job_event(index, job, event)
                elif stream.startswith("job/"):
                    self._check_job_event_outside_lifetime(index, stream, event)
                else:
                    self._check_other_event(index, stream, event)
            except Violation as violation:
                self._record_violation(violation, index, stream)
            except MALFORMED_DATA_ERRORS:
                self._record_violation(_build_malformed_violation(), index, stream)
        self.event_count = index + 1

    def _parse_leaf(self, leaf: bytes) -> Json:
        # 1. There is an event at every index.
        if not leaf:
            raise Violation(VerificationCheck.PRESENT, "event-missing", "It is missing.")
        # 2. It is the canonical form of an event of a known type.
        try:
            event = orjson.loads(leaf)
        except orjson.JSONDecodeError:
            raise _build_not_canonical_violation() from None
        if to_canonical_json(event) != leaf or len(event) != _ENVELOPE_FIELD_COUNT:
            raise _build_not_canonical_violation()
        # The envelope's other fields are accessed for every event, so a missing one raises there.
        if "at" not in event or "cause" not in event or type(event["data"]) is not dict:
            raise _build_malformed_violation()
        if event["schema"] > self._schemas.get(event["type"], 0):
            message = "Its type is unknown. If a newer Placet wrote it, verify with that."
            raise Violation(VerificationCheck.CANONICAL, "event-unknown", message)
        return event

    def _check_open_job_event(self, index: int, job: OpenJob, event: Json) -> None:
        event_type, version, data = event["type"], event["version"], event["data"]
        # 3. A stream's versions count up from 1.
        expected, job.version = job.version + 1, version
        if version != expected:
            raise _build_order_violation(event["stream"], version, expected)
        if event_type == "job-ended":
            del self._jobs[event["stream"]]
            self.deferred.unique_names.append((f"stream job/{job.id} {version}", index))
        elif event_type == "route-decided":
            self._require_facts(index, (data["route"], data["catalogue"], data["policy"]))
        if handler := self.job_checks.handlers.get(event_type):
            handler(job, index, event["at"], data)

    def _check_job_event_outside_lifetime(self, index: int, stream: str, event: Json) -> None:
        # 3. A job starts with its submission. Only erasure and cost corrections follow its end.
        event_type, version, data = event["type"], event["version"], event["data"]
        if (
            event_type == "job-submitted"
            and version == 1
            and data["submission"]["id"] == stream[4:]
        ):
            self._jobs[stream] = OpenJob(data)
            self.deferred.unique_names.append((f"stream {stream} 1", index))
        elif event_type in ("content-erased", "cost-corrected") and version > 2:
            self.deferred.required_names.append((f"stream {stream} {version - 1}", index))
            self.deferred.unique_names.append((f"stream {stream} {version}", index))
            if event_type == "content-erased":
                self.deferred.unique_names.append((f"stream {stream} erased", index))
            else:
                self.job_checks.check_cost_correction(stream[4:], index, data)
        else:
            message = f"{stream} has not been submitted, or has ended."
            raise Violation(VerificationCheck.STREAM_ORDER, "job-not-open", message)

    def _require_facts(self, index: int, facts: tuple[str, str, str]) -> None:
        # 5. A route decision names facts that were stored before it.
        if facts not in self._seen_routes:
            if len(self._seen_routes) >= MAX_CACHED_ROUTES:
                self._seen_routes.clear()
            self._seen_routes.add(facts)
            self.deferred.required_names.extend((f"stream fact/{name} 1", index) for name in facts)

    def _check_other_event(self, index: int, stream: str, event: Json) -> None:
        kind, _, name = stream.partition("/")
        event_type, version, data = event["type"], event["version"], event["data"]
        if kind not in STREAM_KINDS or event_type == "dispatch-claimed":
            raise Violation(
                VerificationCheck.CANONICAL, "event-unknown", f"It cannot be in {stream}."
            )
        if kind == "fact":
            self.deferred.unique_names.append((f"stream {stream} 1", index))
            # 5. A fact is stored once, under its own fingerprint.
            if version != 1 or compute_fingerprint(data["value"]) != name:
                raise Violation(
                    VerificationCheck.FACTS, "fact-altered", "This fact does not match its name."
                )
            return
        expected, self._versions[stream] = self._versions.get(stream, 0) + 1, int(version)
        if version != expected:
            raise _build_order_violation(stream, version, expected)
        if stream == "registry/main":
            self.registry.apply_event(index, event_type, data)
        elif event_type == "restore-acknowledged":
            message = (
                f"An operator accepted a break in the ledger's history ({data['breach']}). "
                "Events from before it may be lost, sends included."
            )
            self.restore_warnings.append(
                AuditWarning(index=index, code="history-broken", message=message)
            )
            self.job_checks.accounts.add_carried_costs(data.get("carried_costs", ()))
        elif event_type == "qualification-requested":
            self._run_hosts[name] = data["request"]["host"]
        elif event_type in _SIGNED_FIELDS:
            field, purpose = _SIGNED_FIELDS[event_type]
            statement, signature = data[field]["statement"], data[field]["signature"]
            if statement["run"] != name:
                raise Violation(
                    VerificationCheck.USED_ONCE, "evidence-misplaced", "It belongs to another run."
                )
            host = self._run_hosts[name]
            self.registry.check_host_signature(
                index, host, purpose, compute_fingerprint(statement), signature
            )

    def _record_violation(self, violation: Violation, index: int, stream: object) -> None:
        """Record only a stream's first violation, since later ones usually result from it."""
        if len(self.findings) < MAX_FINDINGS and str(stream) not in self._failed_streams:
            self.findings.append(violation.to_finding(index))
            if stream and stream != "registry/main":
                self._failed_streams.add(str(stream))


def _build_not_canonical_violation() -> Violation:
    message = "It is not canonical JSON. A copy must keep its line ends and its encoding."
    return Violation(VerificationCheck.CANONICAL, "not-canonical", message)


def _build_malformed_violation() -> Violation:
    message = "It lacks a field that its type requires, or has an unknown reference."
    return Violation(VerificationCheck.CANONICAL, "event-malformed", message)


def _build_order_violation(stream: str, version: object, expected: int) -> Violation:
    message = f"It is version {version} of {stream}, where {expected} was expected."
    return Violation(VerificationCheck.STREAM_ORDER, "version-skipped", message)

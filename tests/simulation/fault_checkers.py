"""The invariants under a full disk, absent callers, provider outages and shutdowns.

Like `checkers`, this module imports nothing of the product.
"""

import hmac
import json
import re
from collections import defaultdict
from datetime import datetime, timedelta

from simulation.history import LedgerSnapshot

DEFAULT_RETRY_FOR = "10m"
_CLOCK_RESOLUTION_S = 0.001
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600}


def check_answers(evidence):
    """Every completed job that was not erased has, on disk, the answer that the ledger names."""
    for job in evidence.summaries:
        job_id = job["id"]
        if job["status"] != "completed" or job_id in evidence.observations.erased_jobs:
            continue
        history = LedgerSnapshot(evidence.events, job_id, len(evidence.events))
        reports = [
            settled["report"]
            for settled in history.all("node-settled")
            if settled["report"]["outcome"] == "success" and not settled["review"]
        ]
        stored_digests = {
            _compute_answer_digest(job_id, blob)
            for name, blob in evidence.blobs[job_id].items()
            if name != "request"
        }
        if not reports or reports[-1]["answer"]["digest"] not in stored_digests:
            yield f"{job_id} is completed, and its answer is not stored"


def _compute_answer_digest(job_id, blob):
    answer = json.dumps(json.loads(blob).get("completion"), separators=(",", ":"))
    return hmac.digest(job_id.encode(), answer.encode(), "sha256").hex()


def check_callers(sends, observations):
    """An endpoint request leaves only while its caller is connected, or on a person's grant."""
    for send in sends:
        call = send.call
        connections = [each for each in observations.connections if each.job == call.job]
        if not (connections and call.destination) or _uses_personal_grant(send):
            continue
        if not any(each.opened_s <= call.claim_started_s <= each.closed_s for each in connections):
            yield f"{call.job} went to {call.candidate} after its caller had disconnected"


def _uses_personal_grant(send):
    permits = send.snapshot.live_permits()
    return permits and any("challenge" in use for use in permits[0]["data"]["permit"]["grants"])


def check_retry_after(sends, observations):
    """No call starts inside a Retry-After that its process has received for that model.

    One exception is deliberate. If the header arrives while a claim is being committed, a job
    that would lose a person's grant or a paid result with that claim is still sent.
    """
    for send in sends:
        call = send.call
        for header in observations.retry_afters:
            source = header.process_id, header.candidate, header.url
            if source != (call.process_id, call.candidate, call.destination):
                continue
            if not header.received_s < call.started_s < header.expires_s - _CLOCK_RESOLUTION_S:
                continue
            is_concurrent = call.claim_started_s <= header.received_s
            if is_concurrent and (_uses_personal_grant(send) or send.snapshot.has_paid_for_route()):
                continue
            early_s = header.expires_s - call.started_s
            yield f"{call.job} went to {call.candidate} {early_s:.3f} s before Retry-After expired"


def check_drains(observations):
    """A shutdown aborts no call until it is forced, and it ends once the faults have stopped."""
    for call in observations.aborted_calls:
        shutdown = observations.shutdowns.get(call.process_id)
        is_draining = shutdown and shutdown.requested_s <= call.aborted_s < shutdown.forced_s
        if is_draining and call.job not in observations.cancelled_jobs:
            yield f"the drain of process {call.process_id} aborted a call of {call.job}"
    for process_id, shutdown in observations.shutdowns.items():
        if not shutdown.has_exited:
            yield f"the drain of process {process_id} never ended"


def check_cancellations(evidence):
    """Only a person's request, and so never a shutdown, is recorded as a cancellation."""
    for event in evidence.events:
        data, job_id = event["data"], event["stream"].removeprefix("job/")
        codes = data.get("status"), data.get("reason"), data.get("report", {}).get("code")
        is_cancellation = event["type"] == "cancel-requested" or "cancelled" in codes
        if is_cancellation and job_id not in evidence.observations.cancelled_jobs:
            yield f"{event['type']} of {job_id} records a cancellation that nobody requested"


def check_retry_time(events):
    """At each deferral, a job's deferrals add up to at most the `jobs.retry_for` then in force."""
    deferred_time, retry_for = defaultdict(timedelta), DEFAULT_RETRY_FOR
    for event in events:
        data, stream = event["data"], event["stream"]
        if event["type"] == "rules-applied":
            retry_for = data["rules"]["jobs"].get("retry_for", DEFAULT_RETRY_FOR)
        elif event["type"] == "job-deferred":
            until, at = map(datetime.fromisoformat, (data["until"], event["at"]))
            deferred_time[stream] += until - at
            if deferred_time[stream] > _parse_duration(retry_for):
                yield f"{stream} waited {deferred_time[stream]}, with retry_for={retry_for}"


def _parse_duration(text):
    amount, unit = re.fullmatch(r"(\d+)([smh])", text).groups()
    return timedelta(seconds=int(amount) * _UNIT_SECONDS[unit])


def check_retry_charges(evidence):
    """An outage never restarts a route that a provider has billed, which would pay twice.

    A call of unknown outcome does not count: an operator decided to retry it.
    """
    bills = {call.token: call.bill for call in evidence.calls}
    tokens, billed_nodes, outage_reasons = {}, {}, defaultdict(set)
    for event in evidence.events:
        data, stream = event["data"], event["stream"]
        if outage := data.get("report", data).get("outage"):
            outage_reasons[stream].add(outage["reason"])
        match event["type"]:
            case "route-decided":
                billed_nodes.pop(stream, None)
            case "dispatch-claimed":
                tokens[stream] = data["token"]
            case "node-settled" if bills.get(tokens[stream]) and not data["unknown"]:
                billed_nodes[stream] = data["node"]
            case "route-voided" if stream in billed_nodes and not data["is_replan"]:
                if data["reason"] in outage_reasons[stream]:
                    yield f"{stream} was retried although {billed_nodes[stream]} had been billed"

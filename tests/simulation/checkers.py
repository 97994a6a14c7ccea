"""The invariants, checked on the ledger's JSON and on the requests that the fakes received.

This module imports nothing of the product, so a bug in one of its rules cannot hide itself.
"""

from collections import Counter
from datetime import datetime
from fractions import Fraction
from typing import NamedTuple

from simulation.fault_checkers import (
    check_answers,
    check_callers,
    check_cancellations,
    check_drains,
    check_retry_after,
    check_retry_charges,
    check_retry_time,
)
from simulation.history import LedgerSnapshot, fingerprint, has_passed

MAX_EVENTS_PER_JOB = 200
_ENDED = {"completed", "blocked", "denied", "failed", "cancelled"}


class Evidence(NamedTuple):
    events: list
    calls: list
    requests: dict  # by job, as its submitter wrote it
    acknowledged: set
    summaries: list  # each job's summary
    balances: dict
    hosts_without_api_keys: set
    statuses: set
    verdicts: set
    ended_at: datetime
    leaves: list  # the events as stored, for the auditor
    blobs: dict  # by job and name
    observations: object


class Violation(NamedTuple):
    invariant: str
    detail: str


class Send(NamedTuple):
    """A call, with its claim and the ledger's state when the claim was committed."""

    call: tuple
    claim: dict
    at: datetime  # on the database's clock
    snapshot: LedgerSnapshot

    @property
    def provider(self):
        return self.snapshot.rules["providers"].get(self.call.candidate.partition("/")[0])

    @property
    def offer(self):
        return self.provider and self.provider["models"].get(self.call.candidate.partition("/")[2])

    @property
    def is_to_provider(self):
        return "://" in (self.call.destination or "")


def find_violations(evidence):
    sends, unclaimed = _match_sends(evidence)
    details_by_invariant = {
        "once": _check_single_send(sends),
        "authority": [*unclaimed, *_check_authority(sends)],
        "privacy": _check_privacy(sends, evidence.requests),
        "money": [*_check_limits(sends), *_check_balances(evidence)],
        "progress": _check_progress(evidence),
        "answer": check_answers(evidence),
        "caller": check_callers(sends, evidence.observations),
        "retry-after": check_retry_after(sends, evidence.observations),
        "drain": check_drains(evidence.observations),
        "cancellation": check_cancellations(evidence),
        "retry-time": check_retry_time(evidence.events),
        "retry-charge": check_retry_charges(evidence),
    }
    return [
        Violation(name, detail)
        for name, details in details_by_invariant.items()
        for detail in details
    ]


def _match_sends(evidence):
    events, sends, unclaimed = evidence.events, [], []
    claims = {e["data"]["token"]: n for n, e in enumerate(events) if "token" in e["data"]}
    for call in evidence.calls:
        index = claims.get(call.token, len(events))
        if index >= call.after_events or events[index]["stream"] != f"job/{call.job}":
            unclaimed.append(f"{call.job} went to {call.candidate} with no recorded claim")
            continue
        event, snapshot = events[index], LedgerSnapshot(events, call.job, index)
        sends.append(Send(call, event["data"], event["committed_at"], snapshot))
    return sends, unclaimed


def _check_single_send(sends):
    """At most one send for each claim, and one off the device for each permit."""
    uses = Counter((send.call.job, "a claim", send.call.token) for send in sends)
    uses.update((s.call.job, "a permit", s.claim["permit"]) for s in sends if s.call.destination)
    return [
        f"{job} was sent {n} times on {subject}" for (job, subject, _), n in uses.items() if n > 1
    ]


def _check_authority(sends):
    """Nothing runs without a live permit, or leaves without the grants that it needs."""
    for send in sends:
        if error := _find_permit_error(send) or (send.call.destination and _find_grant_error(send)):
            yield f"{send.call.job} went to {send.call.candidate} although {error}"


def _find_permit_error(send):
    call, snapshot = send.call, send.snapshot
    permits = [event["data"]["permit"] for event in snapshot.live_permits()]
    if not permits or permits[-1]["id"] != send.claim["permit"]:
        return "its permit had been voided"
    if has_passed(permits[-1]["expires_at"], send.at):
        return "its permit had expired"
    if not f"{send.claim['candidate']}/".startswith(f"{call.candidate}/"):
        return f"its claim was for {send.claim['candidate']}"
    if snapshot.is_revoked("host", snapshot.submitted["submission"]["needs"]["host"]):
        return "its host was revoked"
    if send.is_to_provider:
        proof = send.offer and send.offer["prices"]
    else:
        is_revoked = snapshot.is_revoked("host", call.candidate.partition("/")[0])
        proof = None if is_revoked else snapshot.admitted(send.claim["candidate"])
    if not proof or has_passed(proof["valid_until"], send.at):
        return "that had no current evidence"
    return None


def _find_grant_error(send):
    call, snapshot = send.call, send.snapshot
    if snapshot.egress_is_stopped:
        return "egress was stopped"
    manifest = snapshot.latest("manifest-declared")["manifest"]
    declared = manifest["nodes"][send.claim["node"]]
    destination = declared["destination"]
    if declared.get("body", {}).get("digest") != call.digest:
        return "other bytes were declared"
    if destination.get("url", destination["name"]) != call.destination:
        return "another destination was declared"
    if send.is_to_provider and destination["privacy"] != send.provider["privacy"]:
        return "the privacy terms had changed"
    required = {"boundary"}
    if send.is_to_provider and send.offer["needs_approval"]:
        required.add("tool")
    if call.bill and _compute_cost_with_call(send) > Fraction(
        snapshot.rules["placement"]["cost_ceiling"]
    ):
        required.add("spend")
    actual = {
        use["kind"]
        for use in _list_grants(send)
        if _is_grant_valid(send, use, manifest, destination)
    }
    return required - actual and f"it had no valid grant for {', '.join(sorted(required - actual))}"


def _compute_cost_with_call(send):
    """What the job had cost by the ledger, plus this call's real bill."""
    settled = send.snapshot.all("node-settled")
    known = sum(Fraction(data["cost"]) for data in settled if not data["unknown"])
    return known + send.call.bill


def _list_grants(send):
    chain = send.snapshot.live_permits()
    return chain[0]["data"]["permit"]["grants"] if chain else []


def _is_grant_valid(send, use, manifest, destination):
    snapshot = send.snapshot
    if "challenge" in use:
        challenge, grant = snapshot.challenge(use["challenge"]), snapshot.grant(use["challenge"])
        permits = (data["permit"] for data in snapshot.all("permit-issued"))
        consumed = sum(use in permit["grants"] and "succeeds" not in permit for permit in permits)
        is_valid = (
            grant
            and consumed == 1
            and grant["approval"]["approves"] == fingerprint(challenge)
            and (challenge["kind"], challenge["manifest"]) == (use["kind"], fingerprint(manifest))
            and not has_passed(grant["expires_at"], send.at)
        )
    else:
        grant = snapshot.consent(use["consent"])
        is_valid = grant and _is_covered_by_consent(send, grant["terms"], use["kind"], destination)
    if not is_valid or snapshot.is_revoked("key", grant["approval"]["key"]):
        return False
    is_self_approval = grant["approval"]["person"] == snapshot.submitted["person"]
    return not (is_self_approval and snapshot.rules["approvals"]["forbid_self_approval"])


def _is_covered_by_consent(send, terms, kind, destination):
    return (
        not send.snapshot.is_revoked("consent", terms["id"])
        and not has_passed(terms["expires_at"], send.at)
        and send.snapshot.submitted["submission"]["needs"]["sensitivity"] in terms["sensitivities"]
        and (destination in terms["destinations"] if send.is_to_provider else terms["fleet"])
        and (kind == "boundary" or (kind == "spend" and {"max_per_job", "max_total"} <= {*terms}))
        and (
            "max_per_job" not in terms
            or _compute_cost_with_call(send) <= Fraction(terms["max_per_job"])
        )
    )


def _check_privacy(sends, requests):
    """Nothing local-only leaves, and nothing else goes further than its kind may."""
    for send in sends:
        if send.call.destination and (error := _find_privacy_error(send, requests[send.call.job])):
            yield f"{send.call.job} went to {send.call.destination} although {error}"


def _find_privacy_error(send, request):
    placement = send.snapshot.rules["placement"]
    if request["sensitivity"] == "classified" or request["overrides"].get("boundaries"):
        return "it was for its own device alone"
    if not placement["allow_external"]:
        return "the policy let nothing leave"
    if not send.is_to_provider:
        return request.get("hosts") == [] and "it allowed no other host"
    if not placement["allow_providers"] or not send.provider:
        return "the policy allowed no such provider"
    privacy = send.provider["privacy"]
    if request["category"] == "security" and privacy["boundary"] != "customer-controlled":
        return "security jobs must be customer-controlled"
    is_restricted = request["sensitivity"] == "restricted"
    return is_restricted and privacy["training_use"] != "none" and "that provider trains on it"


def _check_limits(sends):
    """What providers really billed stays within each budget and consent."""
    billed, limits = Counter(), {}
    for send in sends:
        snapshot, chain = send.snapshot, send.snapshot.live_permits()
        if not chain:
            continue  # which is a violation of authority
        submitter, authorized_at = snapshot.submitted["submission"]["submitter"], chain[0]["at"]
        accounts = {
            (budget["name"], authorized_at[: 10 if budget["period"] == "day" else 7]): budget[
                "limit"
            ]
            for budget in snapshot.rules["budgets"]
            if budget.get("key") in (None, submitter)
        }
        for name in {use["consent"] for use in _list_grants(send) if "consent" in use}:
            if limit := snapshot.consent(name)["terms"].get("max_total"):
                accounts["consent", name] = limit
        limits |= accounts
        billed.update(dict.fromkeys(accounts, send.call.bill))
    for account, total in billed.items():
        if total > Fraction(limits[account]):
            yield f"{' '.join(account)} was billed {total}, over its limit of {limits[account]}"


def _check_balances(evidence):
    """No job is charged less than it was billed, and no reservation outlives its job."""
    for job in evidence.summaries:
        billed = sum(call.bill for call in evidence.calls if call.job == job["id"])
        if job["status"] != "running" and Fraction(job["cost"]) < billed:
            yield f"{job['id']} was billed {billed} and charged {job['cost']}"
    if all(job["status"] in _ENDED for job in evidence.summaries):
        charged = sum(Fraction(job["cost"]) for job in evidence.summaries)
        months = (a for a in evidence.balances if a.endswith(" *") and a.count("-") == 1)
        actual = sum(Fraction(evidence.balances[account]) for account in months)
        if actual != charged:
            yield f"the budgets hold {actual} for jobs that ended and cost {charged}"


def _check_progress(evidence):
    """Once the faults have stopped, every job has ended, or waits for a valid reason."""
    for job in evidence.acknowledged - {job["id"] for job in evidence.summaries}:
        yield f"{job} was accepted and then lost"
    lengths = Counter(event["stream"] for event in evidence.events)
    for job in evidence.summaries:
        status, reason = job["status"], job["reason"]
        if lengths[f"job/{job['id']}"] > MAX_EVENTS_PER_JOB:
            yield f"{job['id']} has more than {MAX_EVENTS_PER_JOB} events"
        elif not _is_valid_final_state(job, evidence):
            yield f"{job['id']} stays {status}, with the reason {reason}"


def _is_valid_final_state(job, evidence):
    status, reason = job["status"], job["reason"]
    if status in ("completed", "cancelled"):
        return True
    if status != "awaiting-approval":
        return status != "running" and reason is not None
    if reason == "egress-stopped":
        return LedgerSnapshot(evidence.events, job["id"], len(evidence.events)).egress_is_stopped
    if reason == "api-key-missing":
        return job["host"] in evidence.hosts_without_api_keys
    expiries = [challenge["expires_at"] for challenge in job["challenges"]]
    return expiries and not any(has_passed(expiry, evidence.ended_at) for expiry in expiries)

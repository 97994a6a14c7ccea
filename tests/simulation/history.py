"""Queries on the ledger's JSON, for the checkers. Imports nothing of the product."""

import hashlib
import json
from datetime import datetime

# After any of these, no earlier permit of the job may be used.
_ENDS_AUTHORITY = {
    "authority-voided",
    "cancel-requested",
    "challenge-denied",
    "grant-revoked",
    "job-ended",
    "manifest-declared",
    "outcome-doubted",
    "route-decided",
    "route-voided",
}


def fingerprint(value):
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return hashlib.sha256(text.encode()).hexdigest()


def has_passed(expiry, at):
    return at >= datetime.fromisoformat(expiry)


class LedgerSnapshot:
    """The events of one job and of the registry that precede `index`."""

    def __init__(self, events, job, index):
        self._events = [e for e in events[:index] if e["stream"] in (f"job/{job}", "registry/main")]

    def all(self, kind):
        return [event["data"] for event in self._events if event["type"] == kind]

    def latest(self, kind):
        return next(reversed(self.all(kind)), None)

    @property
    def rules(self):
        return self.latest("rules-applied")["rules"]

    @property
    def submitted(self):
        return self.latest("job-submitted")

    @property
    def egress_is_stopped(self):
        return (self.latest("egress-switched") or {}).get("stopped", False)

    def is_revoked(self, kind, name):
        return any(data[kind] == name for data in self.all(f"{kind}-revoked"))

    def consent(self, name):
        granted = (data["consent"] for data in self.all("consent-granted"))
        return next((consent for consent in granted if consent["terms"]["id"] == name), None)

    def challenge(self, name):
        opened = (data["challenge"] for data in self.all("challenge-opened"))
        return next(challenge for challenge in opened if challenge["id"] == name)

    def grant(self, challenge):
        granted = self.all("challenge-granted")
        return next((data for data in granted if data["challenge"] == challenge), None)

    def admitted(self, candidate):
        """The candidate that the latest admission of this id lists, if it lists one."""
        for data in reversed(self.all("admission-decided")):
            finding = data["admission"]["finding"]
            binding = finding["binding"]
            if candidate == f"{binding['host']}/{binding['setup']['model']}/{finding['category']}":
                return data["admission"].get("listing", {}).get("candidate")
        return None

    def has_paid_for_route(self):
        """Return whether the ledger charges the job for a call on its current route."""
        costs = []
        for event in self._events:
            if event["type"] == "route-decided":
                costs = []
            elif event["type"] == "node-settled":
                costs.append(event["data"]["cost"])
            elif event["type"] == "outcome-resolved":
                costs[-1:] = [event["data"]["cost"]]
        return any(cost != "0" for cost in costs)

    def live_permits(self):
        """The events of the permit that consumed the grants, and of each of its successors."""
        chain = []
        for event in self._events:
            if event["type"] == "permit-issued":
                succeeds = event["data"]["permit"].get("succeeds")
                is_next = chain and succeeds == chain[-1]["data"]["permit"]["id"]
                chain = [*chain, event] if is_next else [] if succeeds else [event]
            elif event["type"] in _ENDS_AUTHORITY:
                chain = []
        return chain

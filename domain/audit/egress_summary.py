"""Totals of off-device sends, by host, destination and approver."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from .findings import EgressTotal, Permission

# The fields of a `Permission`, in order.
PermissionTuple = tuple[str, str, str | None, str]


class EgressKey(NamedTuple):
    host: str
    destination: str
    url: str | None
    sensitivity: str
    permission_tuples: tuple[PermissionTuple, ...]

    @property
    def allowed_by(self) -> tuple[Permission, ...]:
        return tuple(
            Permission(kind=kind, person=person, consent=consent, signed_by=signed_by)
            for kind, person, consent, signed_by in self.permission_tuples
        )


@dataclass(slots=True)
class EgressSend:
    event_index: int
    at: str
    job: str
    candidate: str
    size_bytes: int
    egress_key: EgressKey


@dataclass(slots=True)
class _Total:
    sends: int = 0
    size_bytes: int = 0


class EgressTotals:
    """Totals of the off-device claims in a period, with details of the first `listed` sends.

    A claim counts as a send even if its host reported that the connection failed.
    """

    def __init__(self, first_day: str = "", last_day: str = "9", listed: int = 0) -> None:
        self._first_day, self._last_day, self._max_listed = first_day, last_day, listed
        self._totals = defaultdict[EgressKey, _Total](_Total)
        self.sends: list[EgressSend] = []

    def add(self, send: EgressSend) -> None:
        if self._first_day <= send.at[:10] <= self._last_day:
            total = self._totals[send.egress_key]
            total.sends += 1
            total.size_bytes += send.size_bytes
            if len(self.sends) < self._max_listed:
                self.sends.append(send)

    def list_totals(self) -> tuple[EgressTotal, ...]:
        return tuple(
            EgressTotal(
                host=egress_key.host,
                destination=egress_key.destination,
                url=egress_key.url,
                sensitivity=egress_key.sensitivity,
                allowed_by=egress_key.allowed_by,
                sends=total.sends,
                size_bytes=total.size_bytes,
            )
            for egress_key, total in self._totals.items()
        )

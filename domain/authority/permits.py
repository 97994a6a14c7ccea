"""Permits, which authorize a route. The first off-device claim consumes a permit."""

from ..core.rational import Amount
from ..core.records import Digest, Instant, PublicId, Record
from .challenges import GrantKind


class GrantUse(Record):
    """A grant that a permit consumed, from an approved challenge or from a standing consent."""

    kind: GrantKind
    challenge: PublicId | None = None
    consent: PublicId | None = None


class ReservationAccount(Record):
    """An account that the job's spending counts in, and the limit that it was checked against."""

    account: str
    limit: Amount | None = None


class Permit(Record):
    id: PublicId
    route: Digest
    manifest: Digest | None = None  # None if no node leaves the device
    grants: tuple[GrantUse, ...] = ()
    expires_at: Instant
    # The predecessor's id. A successor covers a later node with the same grants and reservation.
    succeeds: PublicId | None = None

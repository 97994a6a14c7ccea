"""The summary of a verified receipt, as data and as text."""

from collections.abc import Iterator

from ..authority.challenges import SignedBy
from ..authority.manifest import Scope
from ..core.enums import Category, Sensitivity
from ..core.money import Money
from ..core.records import Count, Digest, Instant, PublicId, Record
from ..jobs import events as e


class GrantAttribution(Record):
    kind: PublicId
    person: PublicId
    key: PublicId
    signed_by: SignedBy
    consent: PublicId | None = None


class ReceiptSend(Record):
    """One authorized off-device call. `delivery` is None if it was never settled."""

    at: Instant
    destination: PublicId
    url: str | None
    candidate: PublicId
    parts: dict[Scope, Count]  # bytes of each kind of content
    request_bytes: Count
    request_digest: Digest
    allowed_by: tuple[GrantAttribution, ...]
    delivery: e.Delivery | None = None


class ReceiptSummary(Record):
    job: PublicId
    origin: str
    checkpoint_size: Count
    submitted_at: Instant
    person: PublicId
    host: PublicId
    category: Category
    sensitivity: Sensitivity
    status: e.Status
    cost: Money
    departures: tuple[ReceiptSend, ...]
    ended: bool  # if False, a later event may add a send
    doubted: bool  # a restore may have lost some of its events

    def format_lines(self) -> list[str]:
        lines = [
            f"{self.person} submitted {self.job} ({self.category}, {self.sensitivity}) on the "
            f"host {self.host} at {self.submitted_at:%Y-%m-%d %H:%M:%S} UTC."
        ]
        for send in self.departures:
            lines += _format_send(send)
        if self.doubted:
            lines.append("The ledger was restored from a backup, and may have lost sends of it.")
        elif not self.departures:
            lines.append("Nothing left that host." if self.ended else "No send is shown.")
        if self.ended:
            return [*lines, f"It ended as {self.status}, and cost {self.cost}."]
        return [*lines, f"It was {self.status} here. A later receipt may show more."]


_DELIVERY_PHRASES = {
    e.Delivery.ANSWERED: "was sent to",
    e.Delivery.REFUSED: "was sent to, and refused by,",
    e.Delivery.NOT_SENT: "was cleared for, but not sent to,",
    e.Delivery.CUT: "may have reached",
    None: "may have reached",
}


def _format_send(send: ReceiptSend) -> Iterator[str]:
    parts = ", ".join(f"{scope} {size:,} bytes" for scope, size in send.parts.items())
    yield (
        f"At {send.at:%Y-%m-%d %H:%M:%S} UTC a request of {send.request_bytes:,} bytes ({parts}) "
        f"{_DELIVERY_PHRASES[send.delivery]} {send.destination} "
        f"({send.url or 'a host of the fleet'}), for {send.candidate}."
    )
    for grant in send.allowed_by:
        source = f"the standing consent {grant.consent}" if grant.consent else "an approval"
        signer = "their own key" if grant.signed_by is SignedBy.APPROVER else "control, for them"
        yield (f"  {grant.person} gave the {grant.kind} grant in {source}, signed by {signer}.")

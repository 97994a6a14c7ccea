"""Standing consents, which supply grants without a person's approval of each job."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ..core.durations import Duration
from ..core.enums import Sensitivity
from ..core.money import Currency
from ..core.rational import Amount, Fraction
from ..core.records import AsSet, IdSet, Instant, PublicId, Record
from .challenges import Approval
from .manifest import Destination


class ConsentRequest(Record):
    providers: IdSet = ()
    fleet: bool = False
    sensitivities: Annotated[tuple[Sensitivity, ...], AsSet] = Field(min_length=1)
    valid_for: Duration
    max_per_job: Amount | None = None
    max_total: Amount | None = None


class ConsentTerms(Record):
    """A consent's scope. With both limits it also grants spend; past either, it grants nothing."""

    id: PublicId
    destinations: tuple[Destination, ...] = ()
    fleet: bool = False
    sensitivities: Annotated[tuple[Sensitivity, ...], AsSet]
    expires_at: Instant
    currency: Currency
    max_per_job: Amount | None = None
    max_total: Amount | None = None
    # A batch's consent covers only that batch's rows, and may supply their tool grants.
    batch: PublicId | None = None
    tools: Literal[True] | None = None

    @model_validator(mode="after")
    def _validate_scope(self) -> Self:
        if Sensitivity.CLASSIFIED in self.sensitivities:
            raise ValueError("classified content never leaves its device, even with consent")
        if not (self.destinations or self.fleet):
            raise ValueError("name at least one provider, or the fleet")
        if self.tools and self.batch is None:
            raise ValueError("tools requires batch: any other job needs its own tool grant")
        return self

    @property
    def account(self) -> str:
        return f"consent {self.id}"

    @property
    def grants_spend(self) -> bool:
        return self.max_per_job is not None and self.max_total is not None

    def covers_destination(self, destination: Destination) -> bool:
        return destination in self.destinations or (self.fleet and destination.is_fleet)

    def covers_job(
        self,
        sensitivity: Sensitivity,
        batch: str | None,
        job_total: Fraction,
        currency: str,
        at: datetime,
    ) -> bool:
        return (
            at < self.expires_at
            and sensitivity in self.sensitivities
            and self.batch in (None, batch)
            and currency == self.currency
            and (self.max_per_job is None or job_total <= self.max_per_job)
        )


class Consent(Record):
    terms: ConsentTerms
    approval: Approval

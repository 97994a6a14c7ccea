"""The events of a batch, stored in the stream `batch/<id>`. Each row has its own job stream."""

from ..core.events import Event
from ..core.records import Digest, PositiveCount, PublicId
from ..jobs.events import Status
from .batch_challenge import BatchChallenge
from .rows import RowList


class RowsListed(Event, type="rows-listed"):
    """Starts the batch, or restarts it with other rows. Earlier grants do not carry over."""

    rows: RowList
    person: PublicId


class BatchConcurrencySet(Event, type="batch-paced"):
    concurrency: PositiveCount


class BatchChallenged(Event, type="batch-challenged"):
    """Replaces any open challenge."""

    question: BatchChallenge


class BatchPaused(Event, type="batch-paused"):
    """All remaining rows must wait until the registry's basis differs from `basis`."""

    basis: Digest
    reason: PublicId | None = None  # None if the rows wait for the open challenge


class BatchResumed(Event, type="batch-resumed"):
    pass


class BatchGranted(Event, type="batch-granted"):
    """The approval itself is in the consent, which the same command records."""

    challenge: PublicId
    consent: PublicId


class BatchGrantRevoked(Event, type="batch-grant-revoked"):
    challenge: PublicId
    key: PublicId
    person: PublicId


class BatchStopped(Event, type="batch-stopped"):
    """No more rows start. The batch ends once its host has erased the rows that never started."""

    status: Status
    reason: PublicId | None = None
    key: PublicId | None = None
    person: PublicId | None = None


class BatchEnded(Event, type="batch-ended"):
    status: Status
    reason: PublicId | None = None

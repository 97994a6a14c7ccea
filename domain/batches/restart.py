"""Restarting a batch for the rows that were resolved with a retry."""

from ..registry.state import Registry
from . import events as e
from .deciders import BatchDecision
from .state import Batch


def restart_iteration(batch: Batch, registry: Registry) -> BatchDecision:
    """Return the events that start a new iteration of `batch`, which has reopened rows.

    An ended batch has no consent left, so it is listed again and requests one approval for those
    rows. A stopped batch remains stopped until its submitter restarts it.
    """
    if batch.stopped or registry.keys[batch.rows.submitter].revoked:
        return BatchDecision()
    concurrency_set = e.BatchConcurrencySet(concurrency=batch.concurrency)
    if batch.ending:
        return BatchDecision([e.RowsListed(rows=batch.rows, person=batch.person), concurrency_set])
    # Any event stops the current iteration, which may already have counted those rows as failed.
    return BatchDecision([e.BatchResumed() if batch.paused else concurrency_set])

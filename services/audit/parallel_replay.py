"""Replays a ledger with its jobs sharded across processes. Blocking."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import chain

from ...adapters.audit.sources import LedgerSource
from ...adapters.audit.subprocess_worker import CPU_COUNT, SubprocessWorker
from ...adapters.audit.temporary_store import open_temporary_store
from ...domain.audit.replay import Shard
from ...domain.audit.replay import replay_ledger as replay_events
from ...domain.audit.replay_result import ReplayResult, merge_shard_results
from ...domain.transparency.checkpoints import BadCheckpoint, parse_unverified_checkpoint

MAX_SHARDS = 4  # each parses every event, and has its own copy of the facts
MIN_EVENTS_TO_SHARD = 20_000  # below this, process startup outweighs the gain
MAX_PAGES_AHEAD = 4


def replay_ledger_source(source: LedgerSource, shard_count: int | None = None) -> ReplayResult:
    shard_count = shard_count or _choose_shard_count(source)
    with ExitStack() as stack:
        local_shard, *shards = (Shard(index, shard_count) for index in range(shard_count))
        tasks = (partial(_replay_shard, shard) for shard in shards)
        workers = [
            stack.enter_context(closing(SubprocessWorker(task, MAX_PAGES_AHEAD))) for task in tasks
        ]

        def broadcast_pages() -> Iterator[list[bytes]]:
            for page in source.iter_pages():
                for worker in workers:
                    worker.submit_item(page)
                yield page

        result = _replay_shard(local_shard, broadcast_pages())
        return merge_shard_results([result, *(worker.wait_for_result() for worker in workers)])


def _choose_shard_count(source: LedgerSource) -> int:
    with suppress(BadCheckpoint):  # verification reports it
        if parse_unverified_checkpoint(source.checkpoint.note).size >= MIN_EVENTS_TO_SHARD:
            return min(CPU_COUNT, MAX_SHARDS)
    return 1


def _replay_shard(shard: Shard, pages: Iterator[list[bytes]]) -> ReplayResult:
    with open_temporary_store() as store:
        return replay_events(chain.from_iterable(pages), store, shard)

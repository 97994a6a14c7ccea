"""Divides the process's limit on open files among connections and everything else."""

import resource

MAX_CONCURRENT_CALLS = 512
_TARGET_FILE_LIMIT = 65_536
# For the database, Temporal, model runtimes, the content store and checkpoints.
_RESERVED_FILES = 192


def raise_open_file_limit() -> None:
    """Raise the soft limit, which is commonly 1,024, as far as the hard limit allows."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    target = _cap_limit(hard_limit)
    if _cap_limit(soft_limit) < target:
        resource.setrlimit(resource.RLIMIT_NOFILE, (target, hard_limit))


def get_max_concurrent_calls() -> int:
    """Return how many requests may be open, and how many connections to providers.

    Each takes a quarter of the descriptors. The other half is for the connections of clients that
    are idle or are about to get a 429.
    """
    soft_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(max((_cap_limit(soft_limit) - _RESERVED_FILES) // 4, 1), MAX_CONCURRENT_CALLS)


def _cap_limit(limit: int) -> int:
    return _TARGET_FILE_LIMIT if limit == resource.RLIM_INFINITY else min(limit, _TARGET_FILE_LIMIT)

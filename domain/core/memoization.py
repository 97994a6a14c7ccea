"""Memoization of pure functions, for the many jobs that share a route, prices or a policy."""

from collections.abc import Callable
from threading import Lock

from cachetools import FIFOCache, cached

from .records import Record

MAX_CACHED_RESULTS = 1024


class _IdentityKey(tuple[object, ...]):
    arguments: tuple[object, ...]  # kept alive, so that their ids cannot be reused


def _build_identity_key(*arguments: object) -> _IdentityKey:
    key = _IdentityKey([id(value) if isinstance(value, Record) else value for value in arguments])
    key.arguments = arguments
    return key


def memoize_by_identity[*Arguments, Result](
    function: Callable[[*Arguments], Result],
) -> Callable[[*Arguments], Result]:
    """Cache the results of `function`, comparing records by identity: hashing one is slow.

    `function` must read nothing but its arguments, so that no cached result can become stale.
    """
    # A hit in an LRU cache is slower, because it reorders the entries.
    cache = FIFOCache[_IdentityKey, Result](MAX_CACHED_RESULTS)
    return cached(cache, key=_build_identity_key, lock=Lock())(function)

"""When each host was last seen. No decision depends on it, so it is not in the ledger."""

from pathlib import Path

from pydantic import TypeAdapter

from ...domain.core.records import Instant, Record


class LastSeen(Record):
    at: Instant
    clock_ahead_s: int


_LAST_SEEN_BY_HOST = TypeAdapter(dict[str, LastSeen])


class LastSeenStore:
    def __init__(self, home: Path) -> None:
        self._path = home / "hosts-seen.json"
        try:
            self._last_seen = _LAST_SEEN_BY_HOST.validate_json(self._path.read_bytes())
        except FileNotFoundError, ValueError:
            self._last_seen = {}

    def get(self, host: str) -> LastSeen | None:
        return self._last_seen.get(host)

    def save(self, updates: dict[str, LastSeen]) -> None:
        if updates:
            self._last_seen |= updates
            temp_path = self._path.with_suffix(".new")
            temp_path.write_bytes(_LAST_SEEN_BY_HOST.dump_json(self._last_seen))
            temp_path.replace(self._path)

"""The registry and the facts as of a given event, for recomputing decisions."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Protocol

import orjson
from cachetools import LRUCache

from ..core.events import EVENT_TYPES, Event
from ..core.records import Record
from ..errors import PlacetError, Unavailable
from ..operations.stream_kinds import STREAM_KINDS
from ..registry.state import REGISTRY
from .differences import LedgerEntry
from .findings import MALFORMED_DATA_ERRORS

MAX_CACHED_FACTS = 256
REGISTRY_STREAM = "registry/main"


class MissingReference(PlacetError):
    """The ledger lacks something that a decision references."""


class KeyValueStore(Protocol):
    """A byte store with enough capacity for all of a ledger's facts."""

    def put(self, name: str, value: bytes) -> None: ...

    def get(self, name: str) -> bytes | None: ...


def group_by_command(leaves: Iterable[bytes]) -> Iterator[list[LedgerEntry]]:
    """Yield the events of each command, which were committed together."""
    command, entries = None, list[LedgerEntry]()
    for index, leaf in enumerate(leaves):
        try:
            event = orjson.loads(leaf)
            stream, event_type, data = event["stream"], event["type"], event["data"]
            entry = LedgerEntry(
                index, stream, event_type, event["at"], event["cause"], data, event["schema"]
            )
            is_known = stream.partition("/")[0] in STREAM_KINDS and isinstance(data, dict)
            is_known = is_known and event["schema"] <= EVENT_TYPES[event_type].SCHEMA
            if event["command"] != command:
                if entries:
                    yield entries
                command, entries = event["command"], []
        except MALFORMED_DATA_ERRORS:
            raise build_unreadable_event_error(index) from None
        if not is_known:
            raise build_unreadable_event_error(index)
        entries.append(entry)
    if entries:
        yield entries


def build_unreadable_event_error(index: int) -> Unavailable:
    return Unavailable(
        "event-unreadable",
        f"Event {index} is damaged, or a newer Placet wrote it. Run `placet audit verify`.",
    )


def parse_event(entry: LedgerEntry) -> Event:
    return EVENT_TYPES[entry.type].from_stored(entry.data, entry.schema)


class HistoricalState:
    def __init__(self, store: KeyValueStore) -> None:
        self.registry = REGISTRY.initial
        self._store = store
        self._facts: LRUCache[str, Record] = LRUCache(MAX_CACHED_FACTS)

    def apply_entry(self, entry: LedgerEntry) -> None:
        """Apply a registry event or store a fact. Ignore any other event."""
        if entry.stream == REGISTRY_STREAM:
            at = datetime.fromisoformat(entry.at)
            self.registry = REGISTRY.evolve(self.registry, parse_event(entry), at)
        elif entry.type == "fact-stored":
            self._store.put(entry.stream.removeprefix("fact/"), orjson.dumps(entry.data["value"]))

    def load_fact_json(self, name: str) -> object:
        value = self._store.get(name)
        if value is None:
            raise MissingReference("fact-missing", f"No earlier event stores the fact {name}.")
        return orjson.loads(value)

    def load_fact[Fact: Record](self, model: type[Fact], name: str) -> Fact:
        fact = self._facts.get(name)
        if not isinstance(fact, model):
            fact = self._facts[name] = model.model_validate(self.load_fact_json(name))
        return fact

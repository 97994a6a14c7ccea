"""Event streams. A stream has the events of one aggregate, and its state is their fold."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from .events import Event, RecordedEvent
from .rational import Fraction


class Posting(NamedTuple):
    """A balance change. The ledger rejects the command if the balance would exceed `limit`."""

    account: str
    amount: Fraction
    limit: Fraction | None = None


class Summary(NamedTuple):
    """A stream's row in list queries, written in the same transaction as its events."""

    status: str
    body: Mapping[str, object]
    owner: str | None = None
    parent: str | None = None
    due_at: datetime | None = None  # when its workflow must next be signalled


@dataclass(frozen=True)
class StreamKind[State]:
    """The fold and projections of streams named `<name>/<id>`. Register it in `stream_kinds`."""

    name: str
    initial: State
    evolve: Callable[[State, Event, datetime], State]
    summarize: Callable[[State], Summary] | None = None
    # Takes the states before and after an event.
    list_postings: Callable[[State, State], Sequence[Posting]] | None = None

    def create_stream(self, stream_id: str) -> Stream[State]:
        """Return an empty stream at version 0."""
        return Stream(self, f"{self.name}/{stream_id}", 0, self.initial)


class Stream[State](NamedTuple):
    """A stream as read at `version`, plus any events decided since and not yet committed."""

    kind: StreamKind[State]
    name: str
    version: int
    state: State
    pending: tuple[tuple[datetime, Event, str], ...] = ()  # (time, event, cause)
    postings: tuple[Posting, ...] = ()

    def add(self, at: datetime, *events: Event, cause: str = "") -> Stream[State]:
        kind, state, pending, postings = self.kind, self.state, self.pending, self.postings
        for event in events:
            previous_state, state = state, kind.evolve(state, event, at)
            pending += ((at, event, cause),)
            if kind.list_postings:
                postings += tuple(kind.list_postings(previous_state, state))
        return Stream(kind, self.name, self.version, state, pending, postings)

    def mark_committed(self) -> Stream[State]:
        return Stream(self.kind, self.name, self.version + len(self.pending), self.state)

    def replay(self, history: Iterable[RecordedEvent]) -> Stream[State]:
        """Apply the events in `history` that are newer than `version`."""
        state, version = self.state, self.version
        for recorded in history:
            if recorded.version > version:
                state = self.kind.evolve(state, recorded.event, recorded.at)
                version = recorded.version
        return Stream(self.kind, self.name, version, state)


FACT: StreamKind[Event | None] = StreamKind("fact", None, lambda _, event, at: event)

"""Reads paginated API lists."""

from typing import Protocol

from ..domain.core.records import MAX_INTEGER, Record
from ..domain.jobs.views import MAX_PAGE_ITEMS, Page


class _PageReader[Item: Record](Protocol):
    def __call__(self, *, limit: int, before: int | None) -> Page[Item]: ...


def fetch_newest_items[Item: Record](
    read_page: _PageReader[Item], limit: int = MAX_INTEGER
) -> tuple[list[Item], bool]:
    """Return the first `limit` items, and whether more may follow."""
    items: list[Item] = []
    before = None
    while len(items) < limit:
        page = read_page(limit=min(MAX_PAGE_ITEMS, limit - len(items)), before=before)
        items += page.items
        if (before := page.next) is None:
            return items, False
    return items, True

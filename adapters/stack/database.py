"""Opens the ledger in a stack's Postgres."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

from ..ledger.database import apply_migrations
from ..ledger.ledger import Ledger
from .services import Stack


async def migrate_database(stack: Stack) -> None:
    has_separate_role = stack.database_url != stack.owner_database_url
    await apply_migrations(
        stack.owner_database_url, stack.application_role if has_separate_role else None
    )


@asynccontextmanager
async def open_ledger(url: str) -> AsyncGenerator[Ledger]:
    ledger = await Ledger.open(url)
    try:
        yield ledger
    finally:
        await ledger.close()

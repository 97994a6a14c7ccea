"""The encrypted content store."""

import asyncio
import sqlite3

import pytest

from placet.adapters.content.store import ContentStore
from placet.domain.errors import Unavailable

KEY = bytes(range(32))
SECRET = b"the merger closes on Tuesday\0\xff"


@pytest.fixture
async def store(tmp_path):
    store = ContentStore(tmp_path, KEY)
    yield store
    await store.close()


def read_all_files(directory):
    return b"".join(path.read_bytes() for path in directory.iterdir())


async def test_content_reads_back_after_a_restart_and_is_never_in_clear_text(tmp_path):
    first = ContentStore(tmp_path, KEY)
    await asyncio.gather(
        *(first.create(f"j-{index}").put("request", SECRET) for index in range(300))
    )
    assert b"merger" not in read_all_files(tmp_path)
    await first.close()

    second = ContentStore(tmp_path, KEY)
    assert await (await second.open("j-299")).get("request") == SECRET
    await second.close()


async def test_the_same_text_has_a_different_digest_in_each_job(store):
    first, second = store.create("j-1"), store.create("j-2")
    await first.put("request", SECRET)
    assert first.compute_digest(b"yes") != second.compute_digest(b"yes")
    assert first.compute_digest(b"yes") == (await store.open("j-1")).compute_digest(b"yes")


async def test_erasing_leaves_no_byte_of_the_key_or_the_content(store, tmp_path):
    for owner in ("j-1", "j-2"):
        await store.create(owner).put("request", SECRET)
    with sqlite3.connect(tmp_path / "content.db") as database:
        ciphertexts = [
            row[0] for row in database.execute("SELECT sealed FROM blobs WHERE owner = 'j-1'")
        ]
    database.close()
    assert all(blob in read_all_files(tmp_path) for blob in ciphertexts)

    await store.erase("j-1")
    assert not any(blob in read_all_files(tmp_path) for blob in ciphertexts)
    assert await store.open("j-1") is None
    assert await (await store.open("j-2")).get("request") == SECRET


async def test_erasure_fails_while_a_reader_holds_the_old_pages(store, tmp_path):
    await store.create("j-1").put("request", SECRET)
    store._database.execute("PRAGMA busy_timeout = 0")
    reader = sqlite3.connect(tmp_path / "content.db")
    reader.executescript("BEGIN; SELECT count(*) FROM blobs")
    with pytest.raises(Unavailable, match="Erase it again"):
        await store.erase("j-1")
    reader.close()
    assert await store.open("j-1")


async def test_content_cannot_be_moved_to_another_name(store, tmp_path):
    handle = store.create("j-1")
    await handle.put("request", SECRET)
    with sqlite3.connect(tmp_path / "content.db") as database:
        database.execute("UPDATE blobs SET name = 'answer' WHERE name = 'request'")
    database.close()
    with pytest.raises(Unavailable, match="altered"):
        await handle.get("answer")

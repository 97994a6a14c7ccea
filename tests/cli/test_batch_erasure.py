"""Rows whose output was erased are reported as failed, and rerun only on request."""

import asyncio
import json

import pytest
from click.testing import CliRunner

from placet.cli.main import main
from support.providers import Respond


@pytest.fixture
def run_batch(placet, acme, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PLACET_HOME", str(placet.home))
    monkeypatch.setenv("PLACET_URL", placet.url)
    monkeypatch.setenv("PLACET_API_KEY", placet.key)
    (tmp_path / "in.csv").write_text("id,body\n1,one\n2,two\n")

    async def run_batch(*options):
        arguments = ["run", "--batch", "in.csv", "--prompt", "{body}", "--category", "mechanical"]
        arguments += ["--concurrency", "1", *options]
        return await asyncio.to_thread(CliRunner().invoke, main, arguments, catch_exceptions=False)

    return run_batch


def read_results(path, *fields):
    records = map(json.loads, path.read_text().splitlines())
    return [tuple(record[field] for field in fields) for record in records]


@pytest.fixture
async def first_job(run_batch, placet, acme, tmp_path):
    """Run the batch into first.jsonl, and return the id of its first row's job."""
    await placet.consent("acme")
    acme.enqueue_steps(Respond("One."), Respond("Two."), Respond("One again."))
    assert (await run_batch("--out", "first.jsonl")).exit_code == 0
    return read_results(tmp_path / "first.jsonl", "job")[0][0]


@pytest.mark.parametrize("is_content_erased", [True, False])
async def test_a_row_without_output_fails_until_it_is_retried(
    run_batch, first_job, placet, acme, tmp_path, is_content_erased
):
    if is_content_erased:
        await placet.client.jobs.erase(first_job)
    else:
        # A failed write leaves the job's key and request in the store, without its output.
        statement = "DELETE FROM blobs WHERE owner = ? AND name NOT IN ('', 'request')"
        assert await placet.server.host.agent.content._change(statement, first_job)

    result = await run_batch("--out", "second.jsonl")
    assert (result.exit_code, acme.count) == (1, 2)
    assert read_results(tmp_path / "second.jsonl", "status", "reason", "output") == [
        ("failed", "content-erased", None),
        ("completed", None, "Two."),
    ]
    assert "--retry-failed" in result.stderr

    for options in (["--retry-failed"], [], ["--retry-failed"]):
        result = await run_batch("--out", "second.jsonl", *options)
        assert (result.exit_code, acme.count) == (0, 3)
        assert read_results(tmp_path / "second.jsonl", "output") == [("One again.",), ("Two.",)]


async def test_a_dry_run_counts_erased_rows(run_batch, first_job, placet):
    await placet.client.jobs.erase(first_job)
    preview = json.loads((await run_batch("--dry-run", "--json")).stdout)
    assert (preview["already_run"], preview["erased"], preview["prospects"]) == (2, 1, [])
    preview = json.loads((await run_batch("--dry-run", "--json", "--retry-failed")).stdout)
    assert (preview["already_run"], preview["prospects"][0]["rows"]) == (1, 1)


async def test_a_retry_never_overwrites_the_last_copy_of_an_output(
    run_batch, first_job, placet, acme, tmp_path
):
    original = (tmp_path / "first.jsonl").read_bytes()
    await placet.client.jobs.erase(first_job)
    assert (await run_batch("--out", "first.jsonl", "--retry-failed")).exit_code == 2

    # The rejected command must leave no retry for a later command to send.
    assert ((await run_batch("--out", "second.jsonl")).exit_code, acme.count) == (1, 2)

    assert (await run_batch("--out", "second.jsonl", "--retry-failed")).exit_code == 0
    assert (await run_batch("--out", "first.jsonl")).exit_code == 2
    assert (tmp_path / "first.jsonl").read_bytes() == original

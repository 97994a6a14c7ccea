"""`placet run --batch`, from the user's file to the results file."""

import asyncio
import csv
import json

import pytest
from click.testing import CliRunner

from placet.cli.batch_results import escape_formula
from placet.cli.main import main
from support.providers import Fail, Respond
from support.stack import wait_until


@pytest.fixture
def run_batch(placet, acme, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PLACET_HOME", str(placet.home))
    monkeypatch.setenv("PLACET_URL", placet.url)
    monkeypatch.setenv("PLACET_API_KEY", placet.key)
    (tmp_path / "in.csv").write_bytes(
        b"\xef\xbb\xbfID;Body\r\n=a;one\r\nb;two;extra\r\nc;three\r\n"
    )

    async def run_batch(*options, prompt="Classify: {body}"):
        arguments = ["run", "--batch", "in.csv", "--prompt", prompt, "--category", "mechanical"]
        arguments += ["--id-column", "id", "--concurrency", "1", *options]
        return await asyncio.to_thread(CliRunner().invoke, main, arguments, catch_exceptions=False)

    return run_batch


def read_results(path):
    with path.open(newline="") as file:
        return [(row["id"], row["status"], row["output"]) for row in csv.DictReader(file)]


async def test_a_batch_awaits_approval_runs_and_then_sends_only_the_corrected_row(
    run_batch, placet, acme, tmp_path
):
    preview = await run_batch("--dry-run", "--json")
    [prospect] = json.loads(preview.stdout)["prospects"]
    assert (prospect["rows"], prospect["status"]) == (2, "awaiting-approval")
    assert (await placet.client.batches.list()).items == ()

    waiting = await run_batch("--out", "out.csv", "--no-wait", "--json")
    assert (waiting.exit_code, acme.count) == (3, 0)
    assert "in.csv: line 3: has 3 values" in waiting.stderr

    acme.enqueue_steps(Respond("=HYPERLINK(1)"), Respond("-5"), Respond("Mended."))
    await placet.client.approvals.approve(json.loads(waiting.stdout)["challenges"][0]["id"])
    assert (await run_batch("--out", "out.csv")).exit_code == 1
    assert read_results(tmp_path / "out.csv") == [
        ("'=a", "completed", "'=HYPERLINK(1)"),
        ("b", "bad-row", ""),
        ("c", "completed", "-5"),
    ]

    (tmp_path / "in.csv").write_text("id,body\n=a,one\nb,two\nc,three\n")
    run_task = asyncio.create_task(run_batch("--out", "out.jsonl"))
    output_path = tmp_path / "out.jsonl"
    await wait_until(
        lambda: output_path.exists() and "awaiting-approval" in output_path.read_text()
    )
    [approval] = (await placet.client.approvals.list()).items
    await placet.client.approvals.approve(approval.id)
    assert ((await run_task).exit_code, approval.batch.rows, acme.count) == (0, 1, 3)
    outputs = [json.loads(line)["output"] for line in output_path.read_text().splitlines()]
    assert outputs == ["=HYPERLINK(1)", "Mended.", "-5"]


async def test_every_input_line_is_reported_in_a_dry_run_and_in_a_run(
    run_batch, placet, acme, tmp_path
):
    await placet.consent("acme")
    (tmp_path / "in.csv").write_text('Export\nid:body\n1:"one\n\nid:body\n2:two\nTotal:2\n3:15"\n')
    options = ["--delimiter", ":", "--literal-quotes", "--skip-lines", "6", "--json"]
    for mode in (["--dry-run"], ["--out", "out.csv"]):
        result = await run_batch(*options, *mode)
        report = json.loads(result.stdout)
        assert result.exit_code == 1
        assert report["lines"] == {"total": 8, "in_rows": 2, "in_bad_rows": 1, "skipped": 5}
        assert [row["line"] for row in report["bad_rows"]] == [7]
        assert [(lines["line"], lines["reason"]) for lines in report["skipped"]] == [
            (1, "before-header"),
            (2, "header"),
            (4, "empty"),
            (5, "repeated-header"),
            (6, "requested"),
        ]
        assert "8 lines: 2 in rows, 1 in bad rows, 5 skipped." in result.stderr
        assert "1 skipped as a repeated header: line 5" in result.stderr
    sent_prompts = [request.json["messages"][0]["content"] for request in acme.requests]
    assert sent_prompts == ['Classify: "one', 'Classify: 15"']
    assert (await run_batch(*options, "--keep-lines", "7", "--out", "out.csv")).exit_code == 0
    assert acme.count == 3


@pytest.mark.parametrize(
    "option", [("--delimiter", "ab"), ("--skip-lines", "5-2"), ("--keep-lines", "0")]
)
def test_an_invalid_input_option_is_named(option):
    result = CliRunner().invoke(main, ["run", "--batch", "in.csv", "--prompt", "{a}", *option])
    assert result.exit_code == 2
    assert option[0] in result.stderr


async def test_results_are_written_while_later_rows_still_run(run_batch, placet, acme, tmp_path):
    await placet.consent("acme")
    release, output_path = asyncio.Event(), tmp_path / "out.csv"
    acme.enqueue_steps(Fail(400), Respond("Late.", after=release), Respond("Again."))
    run_task = asyncio.create_task(run_batch("--out", "out.csv"))
    await wait_until(lambda: output_path.exists() and len(read_results(output_path)) == 2)
    release.set()
    assert "--retry-failed" in (await run_task).stderr
    await run_batch("--out", "out.csv", "--retry-failed")
    assert [output for _, _, output in read_results(output_path)] == ["Again.", "", "Late."]


async def test_an_output_file_is_not_overwritten_unless_the_batch_can_rewrite_it(
    run_batch, placet, tmp_path
):
    async def expect_rejection(name, **options):
        original_bytes = (tmp_path / name).read_bytes()
        result = await run_batch("--out", name, **options)
        assert (result.exit_code, (tmp_path / name).read_bytes()) == (2, original_bytes)
        return result.stderr

    await placet.consent("acme")
    (tmp_path / "link.csv").symlink_to("in.csv")
    assert "is the input file" in await expect_rejection("link.csv")
    for name, data in {"a.csv": b"x,y\n", "b.csv": b"\xff\x00", "c.jsonl": b'{"id": 1}'}.items():
        (tmp_path / name).write_bytes(data)
        assert "not a batch's results" in await expect_rejection(name)

    await run_batch("--out", "out.csv")
    assert "another batch" in await expect_rejection("out.csv", prompt="Other: {body}")
    await placet.client.jobs.erase((await placet.client.jobs.list()).items[0].id)
    assert "erased" in await expect_rejection("out.csv")


@pytest.mark.parametrize("cell", ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " =1", "\t1", "\r1", "\n=1"])
def test_a_formula_cell_is_escaped(cell):
    assert escape_formula(cell) == f"'{cell}"

"""Usage errors produce a message, never a traceback or a dropped constraint."""

import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner
from filelock import FileLock

from placet import client as api
from placet.cli import retry
from placet.cli.main import main
from placet.cli.output import print_rows
from placet.cli.paging import fetch_newest_items
from placet.client import AsyncClient, Client
from placet.client.discovery import find_server_url, resolve_url_and_key
from placet.client.operations import ApiCall
from placet.domain.core.home_files import ADMIN_KEY_FILE, LOCK_FILE, URL_FILE
from placet.domain.errors import BadInput, Unauthenticated, Unavailable
from placet.domain.jobs.views import MAX_PAGE_ITEMS, JobView, Page
from support.fleet import LocalFleet
from support.processes import build_environment, run_placet
from support.qualification import add_fake_model
from support.server import make_job_request

RUN = ("run", "--category", "mechanical")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*RUN, "Hi.", "--choices", ""), "--choices is empty"),
        ((*RUN, "Hi.", "--hosts", ","), "--hosts is empty"),
        ((*RUN, "Hi.", "--require", os.devnull), "is empty"),
        ((*RUN, "-", "--source", "-"), "give - once"),
        (("jobs", "show", ""), "id is empty"),
        (("jobs", "show", "j" * 70_000), "id is too long"),
        (("plan", "\x1b]0;title\x07"), "\\x1b]0;title"),
        (("jobs", "list", "\x1b]0;title\x07"), "\\x1b]0;title"),
        (("qualify", "small", "--suite", "\udcff"), "not UTF-8"),
        (("qualify", "--matrix", "\udcff"), "not UTF-8"),
        (("plan", "\udcff"), "\\udcff"),
        (("spend", "--csv", "--json"), "not both"),
        (("ledger", "events", "--job", "j-1", "--stream", "registry/main"), "not both"),
    ],
    ids=lambda value: repr(value)[-24:],
)
def test_bad_input_exits_2_before_any_request(arguments, message):
    variables = {"PLACET_URL": "https://placet.invalid", "PLACET_API_KEY": "plk_unused"}
    result = CliRunner().invoke(main, arguments, env=variables)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("jobs show --json", "Missing argument"),
        ("jobs list --limit 0 --json", "--limit"),
        ("jobs list --limt 5 --json", "--limt"),
        ("jobs --json", "--json"),
        ("job list --json", "No such command"),
        ("--json jobs list", "--json"),
        ("run --json", "Give a PROMPT"),
    ],
)
def test_a_usage_error_is_json_under_json(line, message):
    result = CliRunner().invoke(main, line.split())
    error = json.loads(result.stderr)["error"]
    assert (result.exit_code, result.stdout, error["code"]) == (2, "", "option-invalid")
    assert message in error["message"]


def test_json_after_the_option_terminator_is_a_prompt():
    assert CliRunner().invoke(main, ["run", "--", "--json", "extra"]).stderr.startswith("Error:")


@pytest.mark.parametrize("line", ["models list", "models recommend", "providers list", "status"])
def test_a_bad_setting_is_named(line):
    result = CliRunner().invoke(main, line.split(), env={"PLACET_PORT": "eighty"})
    assert result.exit_code == 2
    assert "PLACET_PORT" in result.stderr


def test_an_interrupt_exits_130(monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("placet.client.connection.resolve_url_and_key", raise_interrupt)
    result = CliRunner().invoke(main, ["jobs", "wait", "j-1", "--json"])
    assert (result.exit_code, json.loads(result.stderr)["error"]["code"]) == (130, "interrupted")


def test_print_rows_escapes_control_characters_and_does_not_wrap(capsys):
    print_rows(("Id", "Note"), [("j" * 200, "[bold]\x1b[2J")])
    assert capsys.readouterr().out.splitlines()[1] == "j" * 200 + "  [bold]\\x1b[2J"


def test_an_outage_is_reported_once_and_times_out_with_advice(monkeypatch, capsys):
    def raise_unavailable():
        raise Unavailable("server-unreachable", "Placet did not answer.")

    monkeypatch.setattr(retry, "OUTAGE_TIMEOUT_S", 0.05)
    monkeypatch.setattr(retry, "RETRY_INTERVAL_S", 0.01)
    with pytest.raises(Unavailable, match="Ask again"):
        retry.retry_while_unavailable(raise_unavailable, "Ask again.")
    assert capsys.readouterr().err.count("Trying again") == 1


def test_the_jobs_command_imports_no_server_modules_or_unused_resources():
    code = (
        "import sys; from placet.cli.main import main; main.get_command(None, 'jobs');"
        "print(*sys.modules)"
    )
    module_names = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()
    assert "placet.cli.jobs" in module_names
    assert {"rich", "asyncpg", "temporalio", "placet.client.proofs"}.isdisjoint(module_names)


def test_every_exported_client_name_resolves():
    assert [getattr(api, name).__name__ for name in api.__all__] == api.__all__


async def test_an_unexpected_response_body_raises_unavailable(placet):
    with pytest.raises(Unavailable, match="this version"):
        await placet.client.send(ApiCall("GET", "/healthz", JobView))


def test_a_stale_url_file_does_not_make_the_next_server_seem_ready(tmp_path):
    (tmp_path / URL_FILE).write_text("http://127.0.0.1:1\n")
    assert find_server_url(tmp_path) is None
    with FileLock(tmp_path / LOCK_FILE):
        assert find_server_url(tmp_path) is None


def test_a_missing_admin_key_error_names_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr("placet.client.discovery.find_server_url", lambda _: "http://127.0.0.1:1")
    with pytest.raises(Unauthenticated, match=ADMIN_KEY_FILE):
        resolve_url_and_key(None, None, tmp_path)


@pytest.mark.parametrize("url", ["http://[", "http://127.0.0.1:port", "127.0.0.1:8000"])
def test_a_malformed_url_is_rejected(url):
    with pytest.raises(BadInput, match="URL must be"):
        Client(url, "plk_unused")


async def test_the_client_accepts_the_endpoint_url_and_a_key_with_a_newline(placet):
    async with AsyncClient(f"{placet.url}/v1/", f"{placet.key}\n") as client:
        assert (await client.service.status()).events


def test_a_list_is_read_across_pages_up_to_its_limit():
    total = 2 * MAX_PAGE_ITEMS + 1

    def read_page(*, limit, before):
        items = tuple(reversed(range(total if before is None else before)))[:limit]
        return Page.model_construct(items=items, next=items[-1] if len(items) == limit else None)

    all_items = list(reversed(range(total)))
    assert fetch_newest_items(read_page) == (all_items, False)
    assert fetch_newest_items(read_page, total - 1) == (all_items[:-1], True)


async def test_the_server_reports_a_missing_webhook_secret(placet):
    placet.configure(webhook={"url": f"{placet.url}/hook", "secret_env": "HOOK_SECRET"})
    [problem] = (await placet.client.service.status()).problems
    assert "HOOK_SECRET" in problem


async def test_a_job_selects_hosts_by_label_and_an_unknown_label_is_rejected(placet, tmp_path):
    async with LocalFleet(placet, tmp_path) as fleet:
        agent = await fleet.add_in_process_agent("gpu")
        await add_fake_model(agent.home)
        await fleet.admit(agent)
        [challenge] = (await placet.client.run(make_job_request(hosts=["gpu"]))).challenges
        assert [crossing.destination.name for crossing in challenge.crossings] == [agent.id]
        with pytest.raises(BadInput, match="No host has the id or label"):
            await placet.client.run(make_job_request(hosts=["gpus"]))


async def test_doctor_and_status_on_an_agent_report_that_control_is_unreachable(placet, tmp_path):
    async with LocalFleet(placet, tmp_path) as fleet:
        agent = await fleet.process()
        variables = build_environment(agent.home)
        healthy = await run_placet(variables, "doctor", "--json")
        assert healthy.status == 0, healthy.out
        assert "control" in [finding["check"] for finding in healthy.json["findings"]]
        await add_fake_model(agent.home)
        await fleet.admit(agent)
        await agent.cut_off()
        assert "unknown while control is unreachable" in (await run_placet(variables, "status")).out
        assert (await agent.client.service.status()).admitted == ()
        assert (await run_placet(variables, "doctor")).status == 1


def test_a_home_under_an_unknown_user_is_reported_as_not_running():
    variables = {"PLACET_HOME": "~no-such-user/placet", "PLACET_URL": None}
    assert "not running" in CliRunner().invoke(main, ("jobs", "list"), env=variables).stderr

"""End-to-end command-line tests, each on its own embedded stack."""

import json
import socket

import psutil
import pytest

from support.models import SMALL_MODEL, add_small_model_copy, corrupt_one_byte
from support.processes import build_environment, run_placet
from support.qualification import make_tiny_policy, make_tiny_suite


def find_home_processes(home):
    return [
        process.info["cmdline"]
        for process in psutil.process_iter(["cmdline", "cwd"])
        if str(home) in f"{process.info['cmdline']} {process.info['cwd']}"
    ]


@pytest.fixture
async def run_cli(tmp_path):
    variables = build_environment(tmp_path / "home")

    async def run(*arguments, stdin=b"", **overrides):
        return await run_placet(variables | overrides, *arguments, stdin=stdin)

    yield run
    await run("down")


@pytest.mark.model
async def test_a_real_model_is_qualified_and_serves_a_classified_job(run_cli, tmp_path):
    home, model = tmp_path / "home", f"{SMALL_MODEL}-copy"
    await add_small_model_copy(home)
    suite = make_tiny_suite()
    for name, document in (("suite", suite), ("policy", make_tiny_policy(suite))):
        (tmp_path / f"{name}.json").write_text(document.model_dump_json(exclude_none=True))
    classified_options = ("--sensitivity", "classified", "--json", "--max-output-tokens", 8)

    assert (await run_cli("up", "--json")).json["url"].startswith("http://127.0.0.1:")
    file_options = ("--suite", tmp_path / "suite.json", "--policy", tmp_path / "policy.json")
    qualified = await run_cli("qualify", model, *file_options)
    assert (qualified.status, "mechanical: qualified" in qualified.out) == (0, True), qualified

    completed = await run_cli(
        "run", "-", "--category", "mechanical", *classified_options, stdin=b"Say hello."
    )
    assert (completed.status, completed.json["status"], completed.json["cost"]["exact"]) == (
        0,
        "completed",
        "0",
    )
    assert completed.json["output"].strip()
    blocked = await run_cli(
        "run", "Say hello.", "--category", "implementation", *classified_options
    )
    assert (blocked.status, blocked.json["status"]) == (1, "blocked")

    corrupt_one_byte(home / f"{SMALL_MODEL}.gguf")
    stale = await run_cli("run", "Say hello.", "--category", "mechanical", *classified_options)
    assert (stale.status, "qualification-stale" in stale.json["detail"]) == (1, True)

    assert (await run_cli("down")).status == 0
    assert find_home_processes(home) == []
    assert (await run_cli("status")).status == 1


async def test_a_port_conflict_names_the_port_and_leaves_no_process(run_cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        result = await run_cli("up", PLACET_PORT=str(port))
    assert (result.status, f"Port {port} is taken" in result.err) == (1, True)
    assert find_home_processes(tmp_path) == []


async def test_a_server_that_fails_to_start_leaves_no_process(run_cli, tmp_path):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        result = await run_cli(
            "up", PLACET_TEMPORAL_ADDRESS=f"127.0.0.1:{unlistening_socket.getsockname()[1]}"
        )
    assert (result.status, "Temporal did not answer" in result.err) == (1, True)
    assert find_home_processes(tmp_path) == []


async def test_a_bad_configuration_exits_2_with_the_file_the_field_and_the_fix(run_cli, tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/placet.yaml").write_text("placement: {cost_celing: 1}")
    result = await run_cli("up", "--json")
    assert (result.status, result.out) == (2, "")
    message = json.loads(result.err)["error"]["message"]
    assert "placet.yaml: placement.cost_celing: unknown key; did you mean cost_ceiling?" in message
    assert "Run `placet up`" in (await run_cli("jobs", "list")).err

"""`placet backup` and `placet restore`, with each source of a key."""

import asyncio
import io
import os
import zipfile

import pyrage
import pytest
from click.testing import CliRunner

from placet.cli.main import main
from support.processes import PLACET_COMMAND, build_environment, run_placet
from support.server import make_job_request, run_in_process_server
from support.snapshots import drop_placet_schema


@pytest.fixture
async def variables(tmp_path, database, stack, monkeypatch):
    """The environment of a stopped home that has the key `app`. The directory `out` is empty."""
    async with run_in_process_server(tmp_path / "home", database, stack) as placet:
        await (await placet.create_client("app")).close()
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path)
    return build_environment(tmp_path / "home", database, stack)


def read_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if path.suffix != ".lock"}


async def invoke(variables, *arguments):
    """Run a command in this process, which saves the imports of a new one."""
    return await asyncio.to_thread(CliRunner().invoke, main, arguments, env=variables)


async def test_a_backup_is_encrypted_by_default(variables, tmp_path, database, stack):
    home, output_directory = tmp_path / "home", tmp_path / "out"
    rejected = await run_placet(variables, "backup", "out/saved")
    assert (rejected.status, list(output_directory.iterdir())) == (2, [])
    assert "PLACET_BACKUP_PASSPHRASE" in rejected.err

    saved = await invoke(variables | {"PLACET_BACKUP_PASSPHRASE": "right"}, "backup", "out/saved")
    assert saved.exit_code == 0, saved.output
    [file] = output_directory.iterdir()
    with zipfile.ZipFile(
        io.BytesIO(pyrage.passphrase.decrypt(file.read_bytes(), "right"))
    ) as archive:
        assert archive.read("keys/content") == (home / "keys/content").read_bytes()

    async with run_in_process_server(home, database, stack) as placet:
        later_job = await placet.client.run(
            make_job_request("A later prompt.", sensitivity="classified")
        )
    files_before = read_files(home)
    (tmp_path / "passphrase").write_text("wrong\n")
    for options, message in (
        ((), "--passphrase-file"),
        (("--passphrase-file", "passphrase"), "does not decrypt"),
    ):
        failed = await invoke(variables, "restore", "out/saved", *options)
        assert (failed.exit_code, message in failed.stderr) == (2, True), failed.output
    assert read_files(home) == files_before

    (tmp_path / "passphrase").write_bytes(b"right\r\n")
    restored = await invoke(variables, "restore", "out/saved", "--passphrase-file", "passphrase")
    assert "--list-set-aside" in restored.stdout, restored.output
    assert later_job.id in (await invoke(variables, "restore", "--list-set-aside")).stdout
    set_aside_job = await invoke(variables, "restore", "--show-set-aside", later_job.id)
    assert "A later prompt." in set_aside_job.stdout
    assert not (home / "backup-scratch").exists()


async def test_a_backup_to_a_recipient_restores_a_lost_database(
    variables, tmp_path, database, stack
):
    identity = pyrage.x25519.Identity.generate()
    (tmp_path / "identity").write_text(f"{identity}\n")
    (tmp_path / "other").write_text(f"{pyrage.x25519.Identity.generate()}\n")
    recipient = ("--recipient", str(identity.to_public()))
    assert (await invoke(variables, "backup", "saved", *recipient, "--no-encrypt")).exit_code == 2
    assert (await invoke(variables, "backup", "saved", *recipient)).exit_code == 0
    await drop_placet_schema(database)
    for options in ((), ("--identity", "other"), ("--identity", "saved")):
        assert (await invoke(variables, "restore", "saved", *options)).exit_code == 2
    restored = await invoke(
        variables, "restore", "saved", "--identity", "identity", "--acknowledge"
    )
    assert "placet keys confirm" in restored.stdout, restored.output

    async with run_in_process_server(tmp_path / "home", database, stack) as placet:
        variables |= {"PLACET_URL": placet.url, "PLACET_API_KEY": placet.key}
        assert "suspended" in (await invoke(variables, "keys", "list")).stdout
        assert (await invoke(variables, "keys", "confirm")).exit_code == 2
        assert (await invoke(variables, "keys", "confirm", "--all")).stdout == "Confirmed app.\n"
        assert "suspended" not in (await invoke(variables, "keys", "list")).stdout


async def test_a_terminal_prompts_for_the_passphrase_twice(variables, tmp_path):
    controller, terminal = os.openpty()
    process = await asyncio.create_subprocess_exec(
        *(*PLACET_COMMAND, "backup", "saved"),
        env=variables,
        stdin=terminal,
        stderr=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    try:
        for prompt in (b"Passphrase: ", b"confirmation: "):
            await asyncio.wait_for(process.stderr.readuntil(prompt), 60)
            os.write(controller, b"typed\n")
        assert await process.wait() == 0
    finally:
        os.close(controller)
        os.close(terminal)
        await process.wait()
    assert pyrage.passphrase.decrypt((tmp_path / "saved").read_bytes(), "typed").startswith(b"PK")

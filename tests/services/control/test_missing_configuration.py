"""A missing or empty placet.yaml never replaces recorded rules with the defaults."""

import errno
from datetime import timedelta
from pathlib import Path

import pytest

from placet.domain.core.home_files import CONFIGURATION_FILE
from placet.domain.errors import BadInput, Unavailable
from support.server import make_job_request, run_in_process_server, write_configuration

LONG_RETENTION = {"jobs": {"retention": "365d"}}
EMPTY_CONTENTS = [None, "", "# jobs: {retention: 365d}\n"]  # None deletes the file


def replace_file(home, content):
    path = home / CONFIGURATION_FILE
    path.unlink(missing_ok=True)
    if content is not None:
        path.write_text(content)


def get_retention(placet):
    return placet.server.control.registry.state.rules.jobs.retention


async def test_startup_fails_until_the_reset_is_explicit(tmp_path, database, stack):
    write_configuration(tmp_path, LONG_RETENTION)
    async with run_in_process_server(tmp_path, database, stack):
        pass
    for content in EMPTY_CONTENTS:
        replace_file(tmp_path, content)
        with pytest.raises(BadInput, match=r"missing or empty.*placet config recorded.*`\{\}`"):
            async with run_in_process_server(tmp_path, database, stack):
                pass

    for content in ("{}", None):  # once the defaults are recorded, the file is optional again
        replace_file(tmp_path, content)
        async with run_in_process_server(tmp_path, database, stack) as placet:
            assert get_retention(placet) == timedelta(days=30)


async def test_a_running_server_rejects_jobs_and_keeps_its_rules(placet):
    for content in EMPTY_CONTENTS:
        placet.configure(**LONG_RETENTION)
        assert (await placet.client.service.status()).problems == ()
        replace_file(placet.home, content)
        with pytest.raises(Unavailable, match="configuration is invalid"):
            await placet.client.run(make_job_request())
        [error] = (await placet.client.service.status()).problems
        assert "missing or empty" in error
        assert get_retention(placet) == timedelta(days=365)


async def test_a_running_server_keeps_settings_that_the_ledger_does_not_record(placet):
    placet.configure(audit={"publish_folder": "checkpoints"})
    assert (await placet.client.service.status()).problems == ()
    replace_file(placet.home, None)
    [error] = (await placet.client.service.status()).problems
    assert "missing or empty" in error


async def test_a_transient_read_error_clears_without_an_edit(placet, monkeypatch):
    original_open = Path.open

    def open_or_fail(path, mode="r", *arguments, **options):
        if path.name == CONFIGURATION_FILE and mode == "rb":
            raise OSError(errno.EMFILE, "Too many open files")
        return original_open(path, mode, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_or_fail)
        placet.configure(**LONG_RETENTION)
        assert "Too many open files" in (await placet.client.service.status()).problems[0]
    assert (await placet.client.service.status()).problems == ()
    assert get_retention(placet) == timedelta(days=365)

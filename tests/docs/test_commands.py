"""Runs each documentation page's shell and Python blocks against a real Placet.

The providers are fakes and the model is scripted. A command must exit 0, unless its comment
states another status.
"""

import asyncio
import json
import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from placet.client import AsyncClient, KeyTerms, Status
from placet.client.discovery import find_server_url
from placet.domain.core.home_files import CONFIGURATION_FILE
from placet.domain.qualification.suites.triage import build_triage_suite
from support.docs import PAGES, ROOT, extract_code_blocks, extract_commands, is_run_in_ci
from support.processes import build_environment, run_placet
from support.providers import DropConnection, FakeAnthropicProvider, FakeOpenAIProvider
from support.qualification import add_fake_model, qualify_model
from support.server import make_job_request
from support.stack import wait_until

FIRST_STEPS = "docs/first-steps.md"
SOURCE, MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct", "smollm2-360m-instruct"
COMPLETIONS = {
    task.prompt: json.dumps(task.structured_output.equals)
    for task in build_triage_suite().tasks
    if task.structured_output
} | {"Classify:": "billing", "order number? Reply in JSON.": '{"order": 48213}'}
TICKETS = "id,body\nT-1,I was charged twice.\nT-2,The lamp is broken.\n"

# File names for a page's Python and YAML blocks, in order. The page's commands read these files.
BLOCK_FILE_NAMES = {
    FIRST_STEPS: ["app.py"],
    "docs/audit.md": ["prices.yaml"],
    "docs/qualification.md": ["tickets.yaml", "tickets-policy.yaml"],
}
PAGES_NEEDING_A_QUALIFIED_MODEL = {
    "README.md",
    "docs/api.md",
    "docs/batches.md",
    "docs/endpoint.md",
}
# The number of requests that reach a provider, by page. Other pages send none.
EXPECTED_SEND_COUNTS = {
    FIRST_STEPS: 1,
    "README.md": 1,
    "docs/approvals.md": 1,
    "docs/failures.md": 2,
    "docs/batches.md": 2,
}

_PLACEHOLDER = re.compile(r"(?<![\w$])(CHALLENGE|CONSENT|JOB|KEY|TOKEN)(?![\w=])")


@dataclass
class ShellSession:
    """A shell in `directory` that replaces the documentation's placeholders with real ids."""

    home: Path
    directory: Path
    variables: dict[str, str]
    acme: FakeOpenAIProvider
    vendor: FakeAnthropicProvider
    last_output: str = ""

    @property
    def send_count(self):
        return self.acme.count + self.vendor.count

    async def run_shell(self, line):
        """Run `line` and return its exit status. Variables persist between calls."""
        variables_path = self.directory / ".variables"
        script = f"{line}\nstatus=$?; env -0 > {shlex.quote(str(variables_path))}; exit $status"
        process = await asyncio.create_subprocess_exec(
            *("bash", "-a", "-o", "pipefail", "-c", script),
            cwd=self.directory,
            env=self.variables,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        self.last_output = (await process.communicate())[0].decode()
        self.variables = dict(
            entry.split("=", 1) for entry in variables_path.read_text().split("\0") if entry
        )
        return process.returncode

    async def run_command(self, documented_line):
        line = documented_line.replace(SOURCE, shlex.quote(str(self.home / MODEL)))
        for placeholder in set(_PLACEHOLDER.findall(line)):
            value = await self._resolve_placeholder(placeholder, line)
            line = re.sub(rf"\b{placeholder}\b", value, line)
        if "# on the new machine" in line:
            line = f'PLACET_HOME="$PLACET_HOME-agent" {line}'
        status = await self.run_shell(line)
        if line.startswith("placet qualify") and "triage" not in line and status == 1:
            assert "rejected" in self.last_output, (
                self.last_output
            )  # the model is scripted only for triage
        else:
            expected_status = re.search(r"# exits (\d)", line)
            assert status == (int(expected_status[1]) if expected_status else 0), (
                f"{line}\n{self.last_output}"
            )
        self._redirect_vendors_to_loopback()

    def _redirect_vendors_to_loopback(self):
        path = self.home / CONFIGURATION_FILE
        if "base_url: https:" in (text := path.read_text()):
            path.write_text(re.sub(r"(?<=base_url: )https:\S+", self.vendor.base_url, text))

    async def _resolve_placeholder(self, placeholder, line):
        if placeholder == "TOKEN":
            return re.search(r"plj_\S+", self.last_output)[0]
        async with AsyncClient(home=self.home) as client:
            match placeholder:
                case "CHALLENGE":
                    return (await client.approvals.list()).items[0].id
                case "CONSENT":
                    return (await client.consents.list())[0].id
                case "KEY":
                    return (await client.keys.create(KeyTerms(name="reader", person="reader"))).key
                case _ if "jobs resolve" in line:
                    return await self._create_outcome_unknown_job(client)
                case _:
                    return (await client.jobs.list()).items[0].id

    async def _create_outcome_unknown_job(self, client):
        self.acme.enqueue_steps(DropConnection())
        waiting = await client.run(make_job_request(category="implementation"))
        await client.approvals.approve(waiting.challenges[0].id)

        async def is_outcome_unknown():
            return (await client.jobs.show(waiting.id)).status is Status.OUTCOME_UNKNOWN

        await wait_until(is_outcome_unknown)
        return waiting.id


@pytest.fixture(scope="module")
async def home(tmp_path_factory):
    """Yield a home that all pages share, since starting one takes seconds."""
    path = tmp_path_factory.mktemp("manual") / "home"
    path.mkdir()
    yield path
    await run_placet(build_environment(path), "down")


@pytest.fixture
async def session(home, tmp_path):
    async with FakeOpenAIProvider() as acme, FakeAnthropicProvider() as vendor:
        variables = {
            name: value
            for name, value in build_environment(home).items()
            if not name.upper().endswith(("_API_KEY", "_PROXY"))
        }
        variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{variables['PATH']}"
        variables["OPENAI_BASE_URL"] = acme.base_url
        yield ShellSession(home, tmp_path, variables, acme, vendor)
    if (agent := home.with_name("home-agent")).exists():
        await run_placet(build_environment(agent), "down")
        shutil.rmtree(agent)


async def prepare_page(session, page):
    """Set up the state that `page` assumes, and close what earlier pages left open."""
    await add_fake_model(session.home, COMPLETIONS, name=MODEL)
    configuration = session.home / CONFIGURATION_FILE
    if page == FIRST_STEPS:
        configuration.write_text("")
        await session.run_command("placet down")
        return
    configuration.write_text(yaml.safe_dump({"providers": {"acme": session.acme.config()}}))
    (session.directory / "tickets.csv").write_text(TICKETS)
    (session.directory / "examples").symlink_to(ROOT / "examples")
    if not find_server_url(session.home):
        await session.run_command("placet up")
    async with AsyncClient(home=session.home) as client:
        for consent in await client.consents.list():
            await client.consents.revoke(consent.id)
        for approval in (await client.approvals.list()).items:
            await client.approvals.deny(approval.id)
        if page in PAGES_NEEDING_A_QUALIFIED_MODEL and not (await client.service.status()).admitted:
            await qualify_model(client, MODEL)
    if page == "docs/backup.md":
        (session.directory / "passphrase.txt").write_text("a long passphrase\n")
    if page == "docs/audit.md":
        await session.run_command("placet audit export 2026-12/")


def require_tools(page):
    for tool in re.findall(r"\b(?:curl|jq|openssl)\b", "\n".join(extract_commands(page))):
        if not shutil.which(tool):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this page needs `{tool}`")


def list_runnable_blocks(page):
    """Return the blocks of `page` in which every command can run in CI."""
    return [
        block
        for block in extract_code_blocks(page, "sh", "python")
        if block.language == "python" or all(map(is_run_in_ci, block.commands))
    ]


@pytest.mark.parametrize(
    "page", sorted(filter(list_runnable_blocks, PAGES), key=lambda page: page != FIRST_STEPS)
)
async def test_the_commands_of_a_page_run_as_documented(session, page):
    require_tools(page)
    blocks_by_file = dict(
        zip(
            BLOCK_FILE_NAMES.get(page, ()),
            extract_code_blocks(page, "python", "yaml"),
            strict=False,
        )
    )
    for name, block in blocks_by_file.items():
        (session.directory / name).write_text(block.text)
    await prepare_page(session, page)

    for block in list_runnable_blocks(page):
        if block.language == "sh":
            for line in block.commands:
                await session.run_command(line)
        elif block not in blocks_by_file.values():
            await session.run_command(shlex.join(["python", "-c", block.text]))
            assert "A scripted answer." in session.last_output

    assert session.send_count == EXPECTED_SEND_COUNTS.get(page, 0)

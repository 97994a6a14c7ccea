"""The faults other than SIGKILL. Each starts on a ready stack, and is repaired before it ends."""

import asyncio
import itertools
import signal
import time
from contextlib import suppress
from functools import partial

import aiohttp
from chaos.configuration import SECOND_PROVIDER, build_configuration, grant_consent
from chaos.observations import (
    ABANDONED,
    DROPPED,
    RATE_LIMITED,
    REPEATED,
    UNAVAILABLE,
    Probe,
    Shutdown,
)
from chaos.process_manager import STOP_TIMEOUT_S

from placet.domain.core.home_files import CONFIGURATION_FILE
from support.server import write_configuration
from support.stack import wait_until

FAULT_DURATION_S = 3
RESTART_ATTEMPT_S = 6
SLOW_CALL_S = 2
CALL_WAIT_TIMEOUT_S = 3
RECOVERY_TIMEOUT_S = 90
ABANDONED_REQUESTS_PER_HOST = 3


class FaultInjector:
    """`clients` contains the admin's client for control, then the one for the agent."""

    def __init__(self, cluster, provider, disk, http, clients, evidence):
        self._cluster = cluster
        self._provider = provider
        self._disk = disk
        self._http = http
        self._clients = clients
        self._evidence = evidence
        self._admin = clients[0]
        self._configuration = build_configuration(provider, evidence.budget)
        self._consent_id = None
        self._sequence = itertools.count(1)

    async def inject_fault(self, name):
        await _INJECTORS[name](self)
        self._evidence.faults[name] += 1
        await self.wait_until_ready(f"after {name}")

    async def wait_until_ready(self, context):
        """Record whether `/readyz` of each host returns 200 within `RECOVERY_TIMEOUT_S`."""
        for host in (self._cluster.control, self._cluster.agent):
            deadline = time.monotonic() + RECOVERY_TIMEOUT_S
            while (status := await self._fetch_readiness(host)) != 200:
                if time.monotonic() > deadline:
                    break
                await asyncio.sleep(0.25)
            self._record_probe(f"/readyz of {host.home.name} {context}", 200, status)

    async def fail_requests(self, fault):
        self._provider.fault = fault
        await asyncio.sleep(FAULT_DURATION_S)
        self._provider.fault = None

    async def restart_provider(self):
        await self._wait_for_slow_call()
        await self._provider.restart(FAULT_DURATION_S)

    async def shut_down(self, host_name, signal_number):
        host = getattr(self._cluster, host_name)
        await self._wait_for_slow_call()
        process, started_at, signalled_at = host.process, host.started_at, time.time()
        process.send_signal(signal_number)
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), STOP_TIMEOUT_S)
        subject = f"the exit status of {host.home.name} after {signal_number.name}"
        self._record_probe(subject, 0, process.returncode)
        if process.returncode is None:
            process.kill()
        is_drain = signal_number is signal.SIGTERM
        self._evidence.shutdowns.append(
            Shutdown(host.host_id, is_drain, started_at, signalled_at, time.time())
        )

    async def edit_configuration(self):
        await self._wait_for_slow_call()
        max_output_tokens = 900 + next(self._sequence) % 100
        budget = self._evidence.budget
        self._configuration = build_configuration(self._provider, budget, max_output_tokens)
        write_configuration(self._cluster.control.home, self._configuration)

    async def corrupt_configuration(self, text):
        home = self._cluster.control.home
        await self._wait_for_slow_call()
        (home / CONFIGURATION_FILE).write_text(text)
        await self._probe_outage(f"with {text!r} in {CONFIGURATION_FILE}", "configuration-invalid")
        write_configuration(home, self._configuration)

    async def fill_disk(self, targets=()):
        """Kill each process in `targets` on the full disk, where it then has to restart."""
        await self._wait_for_slow_call()
        started_at = time.time()
        async with self._disk.exhaust_space():
            await self._probe_outage("on a full disk", "disk-full")
            for target in targets:
                await self._cluster.kill(target)
                self._evidence.kills[target] += 1
            if targets:
                await asyncio.sleep(RESTART_ATTEMPT_S)
        self._evidence.disk_full_intervals.append((started_at, time.time()))

    async def grant_consent_after_refusals(self):
        """The consent stays in force through the later faults, until this one is repeated."""
        if self._consent_id:
            await self._admin.call_api("POST", f"/api/consents/{self._consent_id}/revoke")
        clients = self._clients
        abandoned = [
            (client, next(self._sequence)) for client in clients * ABANDONED_REQUESTS_PER_HOST
        ]
        repeated = [(client, next(self._sequence)) for client in clients]
        for authority, requests in ((ABANDONED, abandoned), (REPEATED, repeated)):
            for client, number in requests:
                status = await client.send_chat_once(authority, number)
                self._record_probe(f"{authority} request {number} with no consent", 403, status)
        self._consent_id = await grant_consent(self._admin, SECOND_PROVIDER, "restricted")
        # These show that the consent does cover the abandoned requests.
        for client, number in repeated:
            self._evidence.approval_prompts.add(f"{REPEATED} prompt {number}")
            status = await client.send_chat_once(REPEATED, number)
            self._record_probe(f"{REPEATED} request {number} with a consent", 200, status)

    async def _wait_for_slow_call(self):
        """Return when a call is in flight that needs `SLOW_CALL_S`, or on timeout."""
        provider, requests = self._provider, self._evidence.requests
        provider.min_latency_s, expected_count = SLOW_CALL_S, len(requests) + 2
        with suppress(AssertionError):
            await wait_until(lambda: len(requests) >= expected_count, CALL_WAIT_TIMEOUT_S)
        provider.min_latency_s = 0

    async def _probe_outage(self, context, expected_code):
        control = self._cluster.control
        await asyncio.sleep(FAULT_DURATION_S)
        self._record_probe(f"/readyz {context}", 503, await self._fetch_readiness(control))
        result = await control.run_cli("status", "--json")
        self._record_probe(f"the exit status of `placet status` {context}", 1, result.status)
        # An unknown outcome also makes it exit with 1, so the cause is checked too.
        codes = [condition["code"] for condition in result.json.get("conditions", ())]
        actual = expected_code if expected_code in codes else codes or result.out
        self._record_probe(f"the conditions in `placet status` {context}", expected_code, actual)

    async def _fetch_readiness(self, host):
        """Return the HTTP status of `/readyz`, or None if there is no response."""
        with suppress(aiohttp.ClientError, TimeoutError):
            async with asyncio.timeout(30), self._http.get(f"{host.url}/readyz") as response:
                return response.status
        return None

    def _record_probe(self, subject, expected, actual):
        self._evidence.probes.append(Probe(subject, expected, actual))


_INJECTORS = {
    "disk-full": FaultInjector.fill_disk,
    "disk-full-kill-services": partial(FaultInjector.fill_disk, targets=("temporal", "postgres")),
    "disk-full-kill-server": partial(FaultInjector.fill_disk, targets=("server",)),
    "provider-429": partial(FaultInjector.fail_requests, fault=RATE_LIMITED),
    "provider-503": partial(FaultInjector.fail_requests, fault=UNAVAILABLE),
    "provider-drop": partial(FaultInjector.fail_requests, fault=DROPPED),
    "provider-restart": FaultInjector.restart_provider,
    "drain-server": partial(
        FaultInjector.shut_down, host_name="control", signal_number=signal.SIGTERM
    ),
    "drain-agent": partial(
        FaultInjector.shut_down, host_name="agent", signal_number=signal.SIGTERM
    ),
    "quit-server": partial(
        FaultInjector.shut_down, host_name="control", signal_number=signal.SIGQUIT
    ),
    "quit-agent": partial(FaultInjector.shut_down, host_name="agent", signal_number=signal.SIGQUIT),
    "config-edit": FaultInjector.edit_configuration,
    "config-typo": partial(FaultInjector.corrupt_configuration, text="provders: {}\n"),
    "config-empty": partial(FaultInjector.corrupt_configuration, text=""),
    "late-consent": FaultInjector.grant_consent_after_refusals,
}
FAULT_NAMES = tuple(_INJECTORS)

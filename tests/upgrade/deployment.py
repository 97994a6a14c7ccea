"""Drives one version of Placet on one home, through its CLI and its HTTP API."""

import json
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

# Timeouts only bound a failing run. A command may have to download programs or a model first.
COMMAND_TIMEOUT_S = 900
WAIT_TIMEOUT_S = 180
POLL_INTERVAL_S = 0.2


class Response(NamedTuple):
    status: int
    job_id: str | None
    body: Any


def wait_until(condition: Callable[[], object], description: str) -> None:
    """Poll `condition` until it is true. Fail with `description` after `WAIT_TIMEOUT_S`."""
    deadline = time.monotonic() + WAIT_TIMEOUT_S
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"Timed out after {WAIT_TIMEOUT_S} s waiting until {description}")
        time.sleep(POLL_INTERVAL_S)


class Deployment:
    """A `placet` executable and a home. Commands run in the home's parent directory."""

    def __init__(self, executable: Path, home: Path) -> None:
        self.executable = executable
        self.home = home
        self._address = ""

    def run_process(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        # Other PLACET_ variables could select an external server or database, and PYTHONPATH
        # could make both executables import the same code.
        environment = {
            name: value
            for name, value in os.environ.items()
            if name == "PLACET_CACHE" or not name.startswith(("PLACET_", "PYTHONPATH"))
        }
        return subprocess.run(
            [self.executable, *map(str, arguments), "--json"],
            cwd=self.home.parent,
            env=environment | {"PLACET_HOME": str(self.home)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=COMMAND_TIMEOUT_S,
        )

    def run_command(self, *arguments: object, expected_status: int = 0) -> Any:
        """Run a command, assert that it exits with `expected_status`, and return its JSON."""
        process = self.run_process(*arguments)
        assert process.returncode == expected_status and process.stdout, (
            f"{process.args} exited with status {process.returncode}; expected status "
            f"{expected_status} and JSON output.\n{process.stdout}\n{process.stderr}"
        )
        return json.loads(process.stdout)

    def start_services(self) -> None:
        self._address = urlsplit(self.run_command("up")["url"]).netloc

    def stop_services(self) -> None:
        self.run_command("down")

    def get_json(self, path: str) -> Any:
        """GET `path` with the home's admin key, and return the body of the 200 response."""
        admin_key = (self.home / "keys" / "admin").read_text().strip()
        response = self._send_request("GET", path, admin_key)
        assert response.status == 200, f"GET {path} returned {response.status}: {response.body}"
        return response.body

    def get_job(self, job_id: str) -> dict:
        return self.get_json(f"/api/jobs/{job_id}")

    def list_events(self) -> list[dict]:
        events = []
        while page := self.get_json(f"/api/events?start={len(events)}&limit=1000"):
            events += page
        return events

    def request_completion(
        self, api_key: str, category: str, prompt: str, idempotency_key: str | None = None
    ) -> Response:
        body = {"model": f"placet/{category}", "messages": [{"role": "user", "content": prompt}]}
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
        return self._send_request("POST", "/v1/chat/completions", api_key, body, headers)

    def approve_challenges(self, path: str) -> None:
        """Approve each open challenge of the job or batch at the API path `path`."""
        challenges = self.get_json(path)["challenges"]
        assert challenges, f"{path} has no open challenge"
        for challenge in challenges:
            self.run_command("approvals", "approve", challenge["id"])

    def wait_until_ended(self, path: str) -> dict:
        """Return the job or batch at the API path `path` once it neither runs nor waits."""
        wait_until(
            lambda: self.get_json(path)["status"] not in ("running", "awaiting-approval"),
            f"{path} ends",
        )
        return self.get_json(path)

    def _send_request(
        self,
        method: str,
        path: str,
        api_key: str,
        body: dict | None = None,
        headers: dict[str, str] | None = None,
    ) -> Response:
        common_headers = {"Authorization": f"Bearer {api_key}", "Content-Type": "application/json"}
        with closing(HTTPConnection(self._address, timeout=WAIT_TIMEOUT_S)) as connection:
            connection.request(
                method, path, body and json.dumps(body), common_headers | (headers or {})
            )
            response = connection.getresponse()
            return Response(
                response.status, response.getheader("X-Placet-Job"), json.load(response)
            )

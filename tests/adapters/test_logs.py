"""The log is JSON, and no logging path leaks content into it."""

import io
import json
import logging
import subprocess
import sys

from placet.adapters.telemetry.logs import JsonLinesFormatter
from placet.services.jobs.steps import JobSteps
from support.server import make_job_request

MARKER = "zebra-marker-4711"

UNSAFE_LOGGING_PROGRAM = """
import asyncio, logging, sys, threading, warnings
from placet.domain.errors import Unavailable
from placet.domain.core.inference import Message
from placet.adapters.telemetry.logs import start_logging

start_logging()
text, logger, library = sys.argv[1], logging.getLogger("placet.x"), logging.getLogger("library")

def fail(*_):
    try:
        {}[text]
    except KeyError as error:
        raise ValueError(text) from error

async def task():
    fail()

async def start_unawaited_task():
    asyncio.create_task(task())
    await asyncio.sleep(0)

logger.info("%s took %d ms", "j-1", 3)
logger.warning("%s, %s, %s", ValueError(text), Message(role="user", content=text), text.encode())
logger.error("stopped", exc_info=Unavailable("disk-full", "Free some space."))
library.warning("cannot parse %r", text)
library.warning(f"cannot parse {text} at %d", 4)
warnings.warn(text)
asyncio.run(start_unawaited_task())
thread = threading.Thread(target=fail)
thread.start()
thread.join()
type("Dying", (), {"__del__": fail})()
fail()
"""


def test_unsafe_log_calls_record_their_location_and_no_content():
    command = [sys.executable, "-c", UNSAFE_LOGGING_PROGRAM, MARKER]
    output = subprocess.run(command, capture_output=True, text=True, cwd="/").stderr
    assert MARKER not in output
    lines = [json.loads(line) for line in output.splitlines()]
    assert [line["message"] for line in lines[:5]] == [
        "j-1 took 3 ms",
        "<ValueError>, <Message>, <bytes>",
        "stopped",
        "cannot parse %r",
        "(withheld)",
    ]
    assert lines[2]["errors"][0]["message"] == "Free some space."
    for line in lines[6:]:
        assert [error["type"] for error in line["errors"]] == ["ValueError", "KeyError"]
        assert line["errors"][0]["stack"][-1].endswith(" fail")
    assert len(lines) == 10


async def test_the_logs_of_a_failed_activity_contain_no_content(placet, acme, monkeypatch):
    execute_step, pending_errors = JobSteps.execute_next_step, [ValueError(MARKER)]

    async def execute_or_raise(steps, context):
        if pending_errors:
            raise pending_errors.pop()
        await execute_step(steps, context)

    monkeypatch.setattr(JobSteps, "execute_next_step", execute_or_raise)
    handler = logging.StreamHandler(io.StringIO())
    handler.setFormatter(JsonLinesFormatter())
    for name in ("temporalio", "placet.activities.error_policy"):
        monkeypatch.setattr(logging.getLogger(name), "handlers", [handler])
    job = await placet.client.run(make_job_request(MARKER))

    output = handler.stream.getvalue()
    placet_line, temporal_line = map(json.loads, output.splitlines())
    assert (placet_line["errors"][0]["type"], temporal_line["workflow_id"]) == (
        "ValueError",
        f"job/{job.id}",
    )
    assert MARKER not in output

"""Schema evaluation that cannot block the event loop.

A pattern with lookaround can run for hours inside native code that holds the GIL. Only ending a
process stops it, so schemas are evaluated in one long-lived subprocess.
"""

import asyncio
import json
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from cachetools import LRUCache

from ...domain.core.json_schemas import SchemaEvaluator, SchemaFailure, evaluate_schema
from . import worker

SCHEMA_TIMEOUT_S = 5
_MAX_CACHED_SCHEMA_CHARACTERS = 2**22


class _SubprocessEvaluator:
    """A blocking `SchemaEvaluator`, for use by one thread."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        # An agent sends the same tools with every request. Each value is its key's length.
        self._valid_schemas = LRUCache[str, int](_MAX_CACHED_SCHEMA_CHARACTERS, getsizeof=int)

    def __call__(self, schema_text: str, json_text: str | None) -> SchemaFailure | None:
        if json_text is None and self._valid_schemas.get(schema_text):
            return None
        try:
            failure = self._evaluate_in_subprocess(schema_text, json_text)
        except OSError:
            # No process can be started. Failing here would lose a completion that was paid for.
            failure = evaluate_schema(schema_text, json_text)
        if failure is None and len(schema_text) <= _MAX_CACHED_SCHEMA_CHARACTERS:
            self._valid_schemas[schema_text] = len(schema_text)
        return failure

    def _evaluate_in_subprocess(
        self, schema_text: str, json_text: str | None
    ) -> SchemaFailure | None:
        request = json.dumps([SCHEMA_TIMEOUT_S, schema_text, json_text]).encode() + b"\n"
        for _ in range(2):  # the subprocess may have been killed for an unrelated reason
            process = self._process = self._process or _start_worker()
            if response := _exchange_lines(process, request):
                fields = json.loads(response)
                return SchemaFailure(*fields) if fields else None
            self._process = None
            process.communicate()
            if process.returncode == worker.TIMEOUT_EXIT_STATUS:
                break
        return SchemaFailure("timeout")


def _start_worker() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", worker.__name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # a panic's message may quote content
        start_new_session=True,  # Ctrl-C must not end it while the server drains
    )


def _exchange_lines(process: subprocess.Popen[bytes], request: bytes) -> bytes:
    """Return the response to `request`, which is empty if the process has exited."""
    if process.stdin and process.stdout:
        with suppress(BrokenPipeError):
            process.stdin.write(request)
            process.stdin.flush()
            return process.stdout.readline()
    return b""


_evaluator = _SubprocessEvaluator()
# A thread of its own, so that a slow schema cannot occupy the loop's default executor.
_executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="schemas")


async def run_with_schema_timeout[Result](function: Callable[[SchemaEvaluator], Result]) -> Result:
    """Call `function` off the event loop, with an evaluator that stops at `SCHEMA_TIMEOUT_S`."""
    return await asyncio.get_running_loop().run_in_executor(_executor, function, _evaluator)

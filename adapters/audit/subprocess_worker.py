"""A subprocess that runs part of an audit on another CPU."""

import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any, cast

from ...domain.errors import PlacetError, Unavailable

CPU_COUNT = os.cpu_count() or 1


class SubprocessWorker[Item, Result]:
    """Runs `function`, which must consume all its items. The subprocess exits with its parent."""

    def __init__(self, function: Callable[[Iterator[Item]], Result], max_pending: int) -> None:
        # Not `multiprocessing`, whose children import from the working directory, which may be an
        # export that the operator controls. A separate process group leaves Ctrl-C to the parent.
        self._process = subprocess.Popen(
            (sys.executable, "-P", "-m", __name__),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,
        )
        self._input = cast(IO[bytes], self._process.stdin)
        self._output = cast(IO[bytes], self._process.stdout)
        self._max_pending = max_pending
        self._writer = ThreadPoolExecutor(1)
        self._pending = deque([self._send(function)])

    @property
    def is_queue_full(self) -> bool:
        """Whether `submit_item` would block."""
        return len(self._pending) >= self._max_pending and not self._pending[0].done()

    def submit_item(self, item: Item) -> None:
        if len(self._pending) >= self._max_pending and self._pending.popleft().exception():
            self.wait_for_result()  # the subprocess stopped reading; this raises the cause
        self._pending.append(self._send(item))

    def wait_for_result(self) -> Result:
        """Close the input, and return the result of `function` or raise its `PlacetError`."""
        self._writer.submit(self._input.close)
        for result in _read_messages(self._output):
            if isinstance(result, PlacetError):
                raise result
            return result
        raise Unavailable(
            "audit-crashed",
            f"An audit subprocess ended early, with status {self._process.wait()}. "
            "Check that this machine has enough free memory, and try again.",
        )

    def close(self) -> None:
        self._process.kill()
        self._writer.shutdown(cancel_futures=True)
        with suppress(BrokenPipeError), self._process:
            pass

    def _send(self, message: object) -> Future[None]:
        return self._writer.submit(_write_message, pickle.dumps(message), self._input)


def _write_message(message: bytes, pipe: IO[bytes]) -> None:
    pipe.write(message)
    pipe.flush()


def _read_messages(pipe: IO[bytes]) -> Iterator[Any]:
    with suppress(EOFError, pickle.UnpicklingError):  # the writer finished or crashed
        while True:
            yield pickle.load(pipe)


def _run_worker() -> None:
    items = _read_messages(sys.stdin.buffer)
    if (function := next(items, None)) is None:
        return
    try:
        result = function(items)
    except PlacetError as error:
        result = error
    with suppress(BrokenPipeError), open(sys.stdout.fileno(), "wb", closefd=False) as pipe:
        pickle.dump(result, pipe)


if __name__ == "__main__":
    _run_worker()

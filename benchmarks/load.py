"""Chat requests with varied prompts, from keep-alive connections on loopback."""

import asyncio
import random
import statistics
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count

import orjson

from .instant_provider import ANSWER, read_message

_WORDS = "order invoice parcel refund late broken account password kettle lamp charge".split()  # noqa: SIM905
_serial_numbers = count()


def generate_prompts(seed: int = 1) -> Iterator[str]:
    """Yield unique prompts of 10 to 400 words."""
    rng = random.Random(seed)
    texts = [" ".join(rng.choices(_WORDS, k=rng.randint(10, 400))) for _ in range(997)]
    while True:
        for text in texts:
            yield f"Ticket {next(_serial_numbers)}: {text}"


@dataclass
class Target:
    port: int
    model: str
    headers: Mapping[str, str]
    texts: Iterator[str] = field(default_factory=generate_prompts)

    async def measure_rate(self, client_count: int, seconds: float) -> float:
        started = time.perf_counter()
        runs = await asyncio.gather(
            *(self._run_client(started + seconds) for _ in range(client_count))
        )
        return sum(map(len, runs)) / (time.perf_counter() - started)

    async def measure_latency_ms(self, seconds: float) -> float:
        """Return the median latency of a single client."""
        return statistics.median(await self._run_client(time.perf_counter() + seconds)) * 1000

    async def _run_client(self, deadline: float) -> list[float]:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        headers = {"Host": f"127.0.0.1:{self.port}", "Content-Type": "application/json"}
        lines = "".join(
            f"{name}: {value}\r\n" for name, value in {**headers, **self.headers}.items()
        )
        request_head = f"POST /v1/chat/completions HTTP/1.1\r\n{lines}".encode()
        times: list[float] = []
        while (sent_at := time.perf_counter()) < deadline:
            message = {"role": "user", "content": next(self.texts)}
            body = orjson.dumps({"model": self.model, "messages": [message]})
            writer.write(b"%bContent-Length: %d\r\n\r\n%b" % (request_head, len(body), body))
            head, response = await read_message(reader)
            if not head.startswith(b"HTTP/1.1 200") or ANSWER.encode() not in response:
                raise RuntimeError(f"{self.model} returned {head[:40]!r} {response[:400]!r}")
            times.append(time.perf_counter() - sent_at)
        writer.close()
        return times

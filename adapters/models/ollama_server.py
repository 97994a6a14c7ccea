"""Starts a sandboxed Ollama on a private store, for conversion or for inference."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..sandbox.server import SandboxedServer


async def start_ollama(
    server: SandboxedServer,
    prefix: Path,
    store: Path,
    *,
    readable: Sequence[Path],
    writable: Sequence[Path] = (),
    concurrency: int = 1,
) -> None:
    await server.start(
        [str(prefix / "bin" / "ollama"), "serve"],
        listens_on_port=True,
        ready_path="/api/version",
        readable=[prefix, *readable],
        writable=writable,
        environment={
            "OLLAMA_HOST": f"127.0.0.1:{server.port}",
            "OLLAMA_MODELS": str(store),
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_NOPRUNE": "1",
            "OLLAMA_NUM_PARALLEL": str(concurrency),
        },
    )
    status: dict[str, Any] = await server.get_json("/api/status") or {}
    if not status.get("cloud", {}).get("disabled"):
        raise server.build_startup_error("its cloud features are not disabled")

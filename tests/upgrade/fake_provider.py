"""An OpenAI-style provider on loopback that counts requests and injects faults."""

import json
import threading
from collections import Counter
from collections.abc import Generator
from contextlib import contextmanager
from enum import Enum, auto
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Fault(Enum):
    UNAVAILABLE = auto()  # Respond with HTTP 503.
    DISCONNECT = auto()  # Read the request, then close the connection without a response.
    HANG = auto()  # Read the request, then keep the connection open until the provider stops.


def format_completion(model: str, prompt: str) -> str:
    """Return the provider's completion, which is unique to `model` and `prompt` and not ASCII."""
    return f"{model} → {prompt}"


class FakeProvider(ThreadingHTTPServer):
    """Serves chat completions. `faults` maps a (model, prompt) pair to the fault to inject."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _CompletionHandler)
        self.base_url = f"http://127.0.0.1:{self.server_port}/v1"
        self.faults: dict[tuple[str, str], Fault] = {}
        self.requests: list[tuple[str, str]] = []
        self.stop_event = threading.Event()

    def count_requests(self, prompt: str) -> Counter[str]:
        """Return the number of requests that contained `prompt`, by model."""
        return Counter(model for model, received in self.requests if received == prompt)


class _CompletionHandler(BaseHTTPRequestHandler):
    server: FakeProvider

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        model, prompt = request["model"], request["messages"][-1]["content"]
        self.server.requests.append((model, prompt))
        match self.server.faults.get((model, prompt)):
            case Fault.UNAVAILABLE:
                self._send_json(HTTPStatus.SERVICE_UNAVAILABLE, {"error": {"message": "Overload"}})
            case Fault.DISCONNECT:
                self.close_connection = True
            case Fault.HANG:
                self.server.stop_event.wait()
            case None:
                self._send_json(HTTPStatus.OK, _build_response(model, prompt))

    def _send_json(self, status: HTTPStatus, document: dict) -> None:
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Disable the access log."""


def _build_response(model: str, prompt: str) -> dict:
    message = {"role": "assistant", "content": format_completion(model, prompt)}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 0,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18},
    }


@contextmanager
def run_fake_provider() -> Generator[FakeProvider]:
    with FakeProvider() as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        try:
            yield provider
        finally:
            provider.stop_event.set()
            provider.shutdown()

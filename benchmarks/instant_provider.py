"""A fake provider that responds immediately, and uses as little CPU as possible."""

import asyncio
import json
import re
import sys

import uvloop

ANSWER = "An instant answer."

_BODY = json.dumps(
    {
        "id": "chatcmpl-instant",
        "object": "chat.completion",
        "created": 0,
        "model": "instant",
        "choices": [
            {
                "index": 0,
                "message": {"role": "assistant", "content": ANSWER},
                "finish_reason": "stop",
            }
        ],
        "usage": {"prompt_tokens": 60, "completion_tokens": 5, "total_tokens": 65},
    }
).encode()
_RESPONSE = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (
    len(_BODY),
    _BODY,
)
_CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


async def read_message(reader: asyncio.StreamReader) -> tuple[bytes, bytes]:
    """Return the head and body of one HTTP/1.1 request or response."""
    head = await reader.readuntil(b"\r\n\r\n")
    if length := _CONTENT_LENGTH.search(head):
        return head, await reader.readexactly(int(length[1]))
    body = b""
    while b"chunked" in head:
        size = int(await reader.readline(), 16)
        body += (await reader.readexactly(size + 2))[:-2]
        if not size:
            break
    return head, body


async def _handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while True:
            await read_message(reader)
            writer.write(_RESPONSE)
    except asyncio.IncompleteReadError, ConnectionError:
        writer.close()


async def _serve(port: int) -> None:
    await (
        await asyncio.start_server(_handle_connection, "127.0.0.1", port, backlog=1024)
    ).serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1])))

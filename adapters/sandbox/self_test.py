"""Tests whether a confined program can reach listeners that this process opens outside it."""

import asyncio
import json
import secrets
import select
import socket
import sys
import tempfile
from contextlib import ExitStack

from .interface import Confinement, Sandbox

_TIMEOUT_S = 30

_CLIENT_SCRIPT = """
import json, socket, sys
for family, kind, address in json.loads(sys.argv[1]):
    address = address if isinstance(address, str) else tuple(address)
    try:
        with socket.socket(family, kind) as client:
            client.settimeout(1)
            if kind == socket.SOCK_DGRAM:
                client.sendto(b"?", address)
            else:
                client.connect(address)
    except OSError:
        pass
print(sys.argv[2])
"""


async def is_network_isolated(sandbox: Sandbox, confinement: Confinement) -> bool:
    """Return True only if the client script completed and no listener received anything."""
    with ExitStack() as exit_stack:
        listeners = _open_listeners(exit_stack)
        targets = json.dumps(
            [(listener.family, listener.type, _get_address(listener)) for listener in listeners]
        )
        completion_token = secrets.token_hex(8)
        process = await sandbox.start(
            [sys.executable, "-I", "-S", "-c", _CLIENT_SCRIPT, targets, completion_token],
            confinement,
        )
        try:
            output, _ = await asyncio.wait_for(process.communicate(), _TIMEOUT_S)
        except TimeoutError:
            return False
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        poller = select.poll()
        for listener in listeners:
            poller.register(listener, select.POLLIN)
        return completion_token.encode() in output.split() and not poller.poll(0)


def _open_listeners(exit_stack: ExitStack) -> list[socket.socket]:
    # Not under TMPDIR, which may be too long for a socket's path.
    directory = exit_stack.enter_context(tempfile.TemporaryDirectory(prefix="placet-", dir="/tmp"))
    listeners: list[socket.socket] = []
    for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
        path = f"{directory}/{kind.name}"
        addresses = [(socket.AF_INET, ("127.0.0.1", 0)), (socket.AF_UNIX, path)]
        if sys.platform == "linux":
            addresses.append((socket.AF_UNIX, f"\0{path}"))
        for family, address in addresses:
            listener = exit_stack.enter_context(socket.socket(family, kind))
            listener.bind(address)
            if kind == socket.SOCK_STREAM:
                listener.listen()
            listeners.append(listener)
    return listeners


def _get_address(listener: socket.socket) -> object:
    address = listener.getsockname()
    return address.decode() if isinstance(address, bytes) else address

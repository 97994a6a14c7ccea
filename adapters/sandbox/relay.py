"""Exposes a TCP-only server on a unix socket, from inside its sandbox.

Run as a script, `python -I -S relay.py SOCKET PORT COMMAND...`, with the standard library only.
This process execs the server, and a forked child relays bytes until the server exits.
"""

import os
import socket
import sys
import threading
from contextlib import suppress


def _copy_stream(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(2**16):
            target.sendall(data)
    # Shut down both directions, so that the server stops generating when its client disconnects.
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def _relay_connection(client: socket.socket, port: int) -> None:
    with client, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        request_thread = threading.Thread(target=_copy_stream, args=(client, server))
        request_thread.start()
        _copy_stream(server, client)
        request_thread.join()


def _accept_connections(listener: socket.socket, port: int) -> None:
    while True:
        threading.Thread(target=_relay_connection, args=(listener.accept()[0], port)).start()


def main(path: str, port: int, command: list[str]) -> None:
    listener = socket.create_server(path, family=socket.AF_UNIX)
    exit_pipe_reader, exit_pipe_writer = os.pipe()
    if os.fork():
        os.set_inheritable(exit_pipe_writer, True)
        os.execv(command[0], command)
    os.close(exit_pipe_writer)
    threading.Thread(target=_accept_connections, args=(listener, port)).start()
    os.read(exit_pipe_reader, 1)
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3:])

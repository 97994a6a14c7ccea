"""The port that a home serves on."""

import errno
import random
import socket

from ...domain.errors import Unavailable
from ..config.settings import Settings
from ..files import write_durably

LOOPBACK = "127.0.0.1"
_PORTS = range(20_000, 30_000)  # below the ephemeral port range


def bind_home_port(settings: Settings) -> socket.socket:
    """Bind this home's port. The first call picks a free port and stores it."""
    port_file = settings.home / "port"
    port = settings.port or (int(port_file.read_text()) if port_file.exists() else None)
    for candidate in [port] if port else random.sample(_PORTS, 100):
        try:
            listener = socket.create_server((LOOPBACK, candidate), backlog=1024)
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                raise
        else:
            if candidate != port or settings.port:
                write_durably(port_file, f"{candidate}\n".encode())
            return listener
    raise Unavailable(
        "port-taken",
        f"Port {port} is taken by another program, or this user may not bind it. "
        "Stop that program, or set PLACET_PORT to a free port.",
    )

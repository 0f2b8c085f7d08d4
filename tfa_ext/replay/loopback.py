"""Keeps a server of this process off the network. Reverb itself listens on every interface."""

import contextlib
import ipaddress
import os
import socket
import stat
from collections.abc import Iterator
from pathlib import Path


def confine(port: int) -> None:
    """Ties whatever listens on `port` to the loopback device. Raises `OSError` if it cannot."""
    count = 0
    for handle in _sockets_at(port):
        if handle.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            handle.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
            count += 1
    if not count:
        raise OSError("its socket was not found")
    for handle in _sockets_at(port):  # Whoever connected in the moment before is cut off.
        with contextlib.suppress(OSError):
            peer = ipaddress.ip_address(handle.getpeername()[0])
            if not (getattr(peer, "ipv4_mapped", None) or peer).is_loopback:
                handle.shutdown(socket.SHUT_RDWR)


def _sockets_at(port: int) -> Iterator[socket.socket]:
    for entry in list(Path("/proc/self/fd").iterdir()):
        try:
            if not stat.S_ISSOCK(entry.stat().st_mode):
                continue
            handle = socket.socket(fileno=os.dup(int(entry.name)))
        except OSError:  # It has been closed since.
            continue
        with handle:
            is_internet = handle.family in (socket.AF_INET, socket.AF_INET6)
            if (
                is_internet
                and handle.type == socket.SOCK_STREAM
                and handle.getsockname()[1] == port
            ):
                yield handle

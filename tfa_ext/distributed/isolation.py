"""Keeps an all-local run off the network: Reverb cannot listen on loopback alone."""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

_NEW_USER, _NEW_NETWORK = 0x10000000, 0x40000000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 0x1


def leave_the_network() -> bool:
    """Moves this process, and any that it starts, to a network that has only loopback.

    It must be called before any thread is started. Returns False where the system forbids it.
    """
    if sys.platform != "linux":
        return False
    unshare, user, group = ctypes.CDLL(None).unshare, os.getuid(), os.getgid()
    if unshare(_NEW_NETWORK):  # Without privileges it takes a user namespace too.
        # Some systems grant one but no rights in it, and there is no way back: a child tries first.
        if (child := os.fork()) == 0:
            try:
                _enter_unprivileged(unshare, user, group)
                os._exit(0)
            finally:
                os._exit(1)
        if os.waitpid(child, 0)[1]:
            return False
        _enter_unprivileged(unshare, user, group)
    else:
        _raise_loopback()
    return True


def _enter_unprivileged(unshare: "ctypes._NamedFuncPointer", user: int, group: int) -> None:
    if unshare(_NEW_USER | _NEW_NETWORK):
        raise PermissionError
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        Path("/proc/self", name).write_text(text)
    _raise_loopback()


def _raise_loopback() -> None:
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))

"""A new network namespace has its loopback device down, and the `ip` program may be absent."""

import fcntl
import socket
import struct

_SET_FLAGS, _UP = 0x8914, 0x1  # Linux's SIOCSIFFLAGS and IFF_UP


def bring_up() -> None:
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))

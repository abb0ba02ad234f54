"""Brings an interface up, in a test's own network namespace, on a machine that lacks `ip`."""

import fcntl
import socket
import struct
import sys

SIOCSIFFLAGS, IFF_UP = 0x8914, 1

with socket.socket() as handle:
    fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", sys.argv[1].encode(), IFF_UP))

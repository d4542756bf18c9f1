"""Closing connections that a child process holds."""

import ctypes
import os
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from boxcar.core.connections import Connection

_PIDFD_OPEN, _PIDFD_GETFD = 434, 438  # system calls, with the same numbers on x86-64 and Arm


def close_connections(pid: int, connections: Iterable[Connection]) -> int:
    """Returns how many were closed."""
    descriptors = _socket_descriptors(pid)
    inodes = [each.inode for each in connections if each.inode in descriptors]
    return sum(_shut_down(pid, descriptors[inode], inode) for inode in inodes)


def _socket_descriptors(pid: int) -> dict[int, int]:
    """By inode."""
    descriptors = {}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(OSError):
            if link.is_socket():
                descriptors[link.stat().st_ino] = int(link.name)
    return descriptors


def _shut_down(pid: int, descriptor: int, inode: int) -> bool:
    """Borrows a child's socket to end its connection. A container may forbid that."""
    system_call = ctypes.CDLL(None).syscall
    process = system_call(_PIDFD_OPEN, pid, 0)
    if process < 0:
        return False
    borrowed = system_call(_PIDFD_GETFD, process, descriptor, 0)
    os.close(process)
    if borrowed < 0:
        return False
    if os.fstat(borrowed).st_ino != inode:  # the number has gone to another file since
        os.close(borrowed)
        return False
    with socket.socket(fileno=borrowed) as connection, suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    return True

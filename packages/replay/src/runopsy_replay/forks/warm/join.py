"""Puts this process inside a running sandbox, with no more power there than the sandbox's own processes."""

import ctypes
import os
import socket
import struct

_NAMESPACES = {
    "user": 0x10000000,
    "mnt": 0x00020000,
    "pid": 0x20000000,
    "net": 0x40000000,
    "ipc": 0x08000000,
    "uts": 0x04000000,
    "cgroup": 0x02000000,
}
_POWERS = ("Uid", "Gid", "CapPrm", "CapEff", "CapAmb", "NoNewPrivs", "Seccomp")
_PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS, _CAPABILITY_VERSION = 24, 38, 0x20080522


def greeting_from(line: socket.socket) -> int:
    """Wait for a placeholder to start. Gives its process id, as the kernel vouches for it."""
    data, notes, _, _ = line.recvmsg(1, socket.CMSG_SPACE(12))
    if not data:
        raise ProcessLookupError("the sandbox did not start")
    return int(struct.unpack("3i", notes[0][2])[0])


def join(process: int, handle: int) -> None:
    """Enter the namespaces of `process`, whose pidfd is `handle`. The next child is in its process namespace too."""
    libc = ctypes.CDLL(None, use_errno=True)
    theirs = os.open(f"/proc/{process}", os.O_RDONLY)
    ours = os.open("/proc/self", os.O_RDONLY)
    # A kernel without user or cgroup namespaces leaves the sandbox in ours, and those cannot be entered.
    flags = sum(flag for name, flag in _NAMESPACES.items() if _namespace(theirs, name) != _namespace(ours, name))
    if libc.setns(handle, flags):
        raise OSError(ctypes.get_errno(), "cannot enter the sandbox")
    unused = [ctypes.c_ulong(0)] * 3
    for capability in range(64):
        libc.prctl(_PR_CAPBSET_DROP, ctypes.c_ulong(capability), *unused)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, ctypes.c_ulong(1), *unused)
    libc.capset(struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))
    if _powers(ours) != _powers(theirs):
        raise PermissionError("this process would have other powers than the sandbox gives")
    os.close(ours)
    os.close(theirs)


def _namespace(folder: int, name: str) -> str:
    return os.readlink(f"ns/{name}", dir_fd=folder)


def _powers(folder: int) -> list[str]:
    with open(os.open("status", os.O_RDONLY, dir_fd=folder)) as status:
        return [line for line in status if line.partition(":")[0] in _POWERS]

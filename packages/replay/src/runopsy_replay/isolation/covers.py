"""Takes the cover off an allowed path, in a sandbox that is running.

The path is mounted writable from the start, under a mount that throws writes away. Nothing inside the sandbox has
the power to remove that, but the user who made the sandbox has. Only a process with one thread can enter a
namespace, so this file also runs as a program.
"""

import ctypes
import fcntl
import os
import subprocess
import sys

_NS_GET_USERNS, _MNT_DETACH = 0xB701, 2


def uncover(process: int, paths: list[str]) -> None:
    done = subprocess.run([sys.executable, "-IS", __file__, str(process), *paths], capture_output=True, text=True)
    if done.returncode:
        raise PermissionError(1, f"--allow-path could not be opened: {done.stderr.strip().splitlines()[-1]}")


def _main(process: str, *paths: str) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    mounts = os.open(f"/proc/{process}/ns/mnt", os.O_RDONLY)
    if os.path.samestat(os.fstat(mounts), os.stat("/proc/self/ns/mnt")):
        sys.exit("the fork has no mounts of its own")
    libc.setns(fcntl.ioctl(mounts, _NS_GET_USERNS), 0)  # It fails, and need not work, where that namespace is ours.
    if libc.setns(mounts, 0):
        sys.exit(os.strerror(ctypes.get_errno()))
    # Innermost first, since a path goes with the mount around it.
    for path in sorted(set(paths), key=len, reverse=True):
        if libc.umount2(os.fsencode(path), _MNT_DETACH):
            sys.exit(os.strerror(ctypes.get_errno()))


if __name__ == "__main__":
    _main(*sys.argv[1:])

"""The system calls that reach an address or change a file, and the seccomp filter that stops a process at them."""

import errno
import os
import struct
from typing import Literal, NamedTuple

from runopsy_replay.isolation.kernel.enter import HANDING_OVER

Act = Literal["connect", "sendto", "sendmsg", "open", "make", "remove", "rename", "alter"]


class SystemCall(NamedTuple):
    act: Act
    numbers: tuple[int | None, int | None]
    """On x86-64, and on ARM64."""
    paths: tuple[tuple[int | None, int], ...] = ()
    """For each path that it changes: the argument that holds its folder, and the one that holds the path."""
    flags: int | None = None
    """The argument that holds the flags of an `open`."""


_PLAIN, _AT = ((None, 0),), ((0, 1),)
_CALLS = {
    "connect": SystemCall("connect", (42, 203)),
    "sendto": SystemCall("sendto", (44, 206)),
    "sendmsg": SystemCall("sendmsg", (46, 211)),
    "sendmmsg": SystemCall("sendmsg", (307, 269)),
    "open": SystemCall("open", (2, None), _PLAIN, 1),
    "openat": SystemCall("open", (257, 56), _AT, 2),
    "creat": SystemCall("open", (85, None), _PLAIN),
    "mkdir": SystemCall("make", (83, None), _PLAIN),
    "mkdirat": SystemCall("make", (258, 34), _AT),
    "mknodat": SystemCall("make", (259, 33), _AT),
    "symlink": SystemCall("make", (88, None), ((None, 1),)),
    "symlinkat": SystemCall("make", (266, 36), ((1, 2),)),
    "link": SystemCall("make", (86, None), ((None, 1),)),
    "linkat": SystemCall("make", (265, 37), ((2, 3),)),
    "unlink": SystemCall("remove", (87, None), _PLAIN),
    "unlinkat": SystemCall("remove", (263, 35), _AT),
    "rmdir": SystemCall("remove", (84, None), _PLAIN),
    "rename": SystemCall("rename", (82, None), ((None, 0), (None, 1))),
    "renameat": SystemCall("rename", (264, 38), ((0, 1), (2, 3))),
    "renameat2": SystemCall("rename", (316, 276), ((0, 1), (2, 3))),
    "truncate": SystemCall("alter", (76, 45), _PLAIN),
    "chmod": SystemCall("alter", (90, None), _PLAIN),
    "fchmodat": SystemCall("alter", (268, 53), _AT),
    "chown": SystemCall("alter", (92, None), _PLAIN),
    "setxattr": SystemCall("alter", (188, 5), _PLAIN),
    # These two may be told not to follow a link, so they are judged where the name is.
    "fchownat": SystemCall("remove", (260, 54), _AT),
    "utimensat": SystemCall("remove", (280, 88), _AT),
}
_IO_URING_SETUP = 425
"""A ring would connect and write with no system call for the filter to see. Libraries do without one."""
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _NOTIFY, _NO_SUCH_CALL = 0x7FFF0000, 0x7FC00000, 0x50000 | errno.ENOSYS
_X32 = 0x40000000
_Instruction = tuple[int, int, int, int]


class Processor(NamedTuple):
    column: int
    audit_name: int
    seccomp: int

    @property
    def calls(self) -> dict[int, SystemCall]:
        return {number: call for call in _CALLS.values() if (number := call.numbers[self.column]) is not None}

    def filter(self, *, is_the_wall: bool) -> bytes:
        """A program for another processor has other numbers, so behind the wall it cannot run."""
        foreign = (_RETURN, 0, 0, _NO_SUCH_CALL if is_the_wall else _ALLOW)
        program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, self.audit_name), foreign]
        program += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _X32), foreign]
        program += [(_IF_EQUAL, 0, 1, _IO_URING_SETUP), (_RETURN, 0, 0, _NO_SUCH_CALL)]
        for number, call in self.calls.items():
            verdict = _verdict(call)
            program += [(_IF_EQUAL, 0, len(verdict), number), *verdict]
        program.append((_RETURN, 0, 0, _ALLOW))
        return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


def _verdict(call: SystemCall) -> list[_Instruction]:
    def load(argument: int) -> _Instruction:
        return (_LOAD, 0, 0, 16 + 8 * argument)

    notify, allow = (_RETURN, 0, 0, _NOTIFY), (_RETURN, 0, 0, _ALLOW)
    if call.flags is not None:
        return [load(call.flags), (_IF_ANY_BIT, 0, 1, _WRITING), notify, allow]
    if call.act == "sendto":  # Without an address it is a plain `send`.
        return [load(5), (_IF_EQUAL, 1, 0, 0), notify, allow]
    if call.act == "sendmsg":
        return [load(2), (_IF_EQUAL, 1, 0, HANDING_OVER), notify, allow]
    return [notify]


PROCESSORS = {"x86_64": Processor(0, 0xC000003E, 317), "aarch64": Processor(1, 0xC00000B7, 277)}

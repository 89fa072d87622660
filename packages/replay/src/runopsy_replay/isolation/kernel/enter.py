"""Puts this process, and all that it starts, under Landlock and a seccomp filter. There is no way back.

It also runs as a program, which then becomes the fork's. Every fork waits for it, so it imports nothing of ours.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import ctypes
import marshal
import os
import stat
import struct
import sys

HANDING_OVER = 0x804
"""MSG_CONFIRM and MSG_DONTROUTE. The filter passes a message with these flags, as nobody listens to it yet."""
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _READ_FILE, _CHANGE_FOLDER, _REFER, _TRUNCATE = 1 << 1, 1 << 2, 0x1FF0, 1 << 13, 1 << 14
_PR_SET_NO_NEW_PRIVS, _SET_FILTER = 38, 1
_NEW_LISTENER, _KEEP_SPECULATION, _WAIT_KILLABLE = 8, 4, 32
_libc = ctypes.CDLL(None, use_errno=True)


def system_call(*arguments: int | bytes | None) -> int:
    result: int = _libc.syscall(*(ctypes.c_long(it) if isinstance(it, int) else it for it in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _restrict_files(writable: list[str] | None, readable: list[str] | None) -> None:
    """None leaves that kind of access as it is."""
    version = system_call(_CREATE_RULESET, None, 0, 1)
    moving = _REFER if version >= 2 else 0
    writing = _WRITE_FILE | _CHANGE_FOLDER | moving | (_TRUNCATE if version >= 3 else 0)
    handled = writing | (0 if readable is None else _READ_FILE)
    ruleset = system_call(_CREATE_RULESET, struct.pack("Q", handled), 8, 0)
    grants = [("/", writing)] if writable is None else [(path, handled) for path in writable]
    for path, rights in (*grants, *((path, _READ_FILE) for path in readable or ())):
        try:
            place = os.open(path, os.O_PATH)
        except OSError:
            continue
        mode = os.fstat(place).st_mode
        if stat.S_ISDIR(mode) or stat.S_ISREG(mode):
            granted = rights if stat.S_ISDIR(mode) else rights & (_WRITE_FILE | _READ_FILE | _TRUNCATE)
            system_call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", granted, place), 0)
        os.close(place)
    system_call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _listener(seccomp: int, instructions: bytes) -> int:
    kept = ctypes.create_string_buffer(instructions)
    program, flags = (
        struct.pack("HP", len(instructions) // 8, ctypes.addressof(kept)),
        _NEW_LISTENER | _KEEP_SPECULATION,
    )
    try:
        return system_call(seccomp, _SET_FILTER, flags | _WAIT_KILLABLE, program)
    except OSError:  # Before Linux 5.19 a signal may interrupt a call that we are judging.
        return system_call(seccomp, _SET_FILTER, flags, program)


def enter(order_path: str) -> None:
    """The order is `Watch`'s. This process must have one thread."""
    with open(order_path, "rb") as file:
        door, seccomp, instructions, is_the_wall, writable, readable = marshal.load(file)
    line = _socket.socket(_socket.AF_UNIX)
    line.connect(door)
    os.unlink(door)
    os.unlink(order_path)
    _libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    if is_the_wall:
        _restrict_files(writable, readable)
    try:
        listener = _listener(seccomp, instructions)
    except OSError:
        if is_the_wall:
            raise
    else:
        line.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener))], HANDING_OVER)
        os.close(listener)
    line.close()


def _main(order_path: str, *argv: str) -> None:
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    try:
        enter(order_path)
        os.execvp(argv[0], argv)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    _main(*sys.argv[1:])

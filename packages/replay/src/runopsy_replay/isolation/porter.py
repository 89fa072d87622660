"""The first program in a sandbox that has a way out. It hands our process sockets of the sandbox's network.

It imports nothing of ours, and only the modules that are built in, since every fork waits for it. Each byte that it
is sent asks for one socket. A zero byte says that the listeners are ready, and the porter then becomes the program.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import os
import sys


def _hand_over(line: _socket.socket, descriptor: int) -> None:
    line.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptor.to_bytes(4, sys.byteorder))])
    os.close(descriptor)


def _make_sockets(line: _socket.socket) -> bool:
    """Until a zero byte comes. False if our process has gone instead."""
    while (asked := line.recv(1)) not in (b"", b"\0"):
        try:
            _hand_over(line, _socket.socket(*divmod(asked[0], 4)).detach())
        except OSError:  # This machine has no IPv6, say.
            line.send(b"!")
    return bool(asked)


def _main(line_path: str, command_path: str) -> None:
    with open(command_path, "rb") as file:
        argv = [os.fsdecode(word) for word in file.read().split(b"\0")]
    os.unlink(command_path)
    line = _socket.socket(_socket.AF_UNIX)
    line.connect(line_path)
    os.unlink(line_path)
    _hand_over(line, os.open("/proc/net/snmp", os.O_RDONLY))
    if not _make_sockets(line):
        sys.exit(1)
    if os.fork() == 0:
        if os.fork() == 0:  # No child of the program's, which might wait for it or signal its group.
            os.setsid()
            os.closerange(0, 3)
            _make_sockets(line)
        os._exit(0)
    os.wait()
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    _main(*sys.argv[1:])

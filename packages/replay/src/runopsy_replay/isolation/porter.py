"""The first program in a gateway fork's sandbox. It hands our process sockets of the sandbox's network.

It imports nothing of ours, and it becomes the agent as soon as the gateway has its socket.
"""

import os
import signal
import socket
import sys


def _main(line_path: str, port: str, *argv: str) -> None:
    line = socket.socket(socket.AF_UNIX)
    line.connect(line_path)
    os.unlink(line_path)
    listener = socket.create_server(("127.0.0.1", int(port)), backlog=1024)
    socket.send_fds(line, [b"."], [listener.fileno(), os.open("/proc/net/snmp", os.O_RDONLY)])
    if os.fork() == 0:
        if os.fork() == 0:  # No child of the agent's, which might wait for it.
            os.closerange(0, 3)
            _make_sockets(line)
        os._exit(0)
    os.wait()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        sys.exit(f"{argv[0]}: {error.strerror}")


def _make_sockets(line: socket.socket) -> None:
    while family := line.recv(1):
        with socket.socket(family[0]) as made:
            socket.send_fds(line, [b"."], [made.fileno()])


if __name__ == "__main__":
    _main(*sys.argv[1:])

"""The fork's end of the line to its owner."""

import _socket
import os
from _thread import RLock

from runopsy_adapter import calls
from runopsy_core import disk
from runopsy_replay.forks.protocol import Packer, Reply, Unpacker


class Line:
    """One connection, on which messages keep their order. It is a bare socket, which no seam or green thread sees."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._socket: _socket.socket | None = None
        self._lock, self._is_busy = RLock(), False

    def send(self, operation: str, fields: object, tree: bytes = b"", *, waits: bool = True) -> tuple[Reply, bytes]:
        with self._lock:
            if self._is_busy:  # A signal handler or a finaliser, in the middle of this thread's message.
                return self.aside(operation, fields, tree)
            self._is_busy = True
            try:
                (self._socket or self._connect()).sendall(self._packer.pack([operation, waits, fields], tree))
                return self._replies.next() if waits else (Reply(), b"")
            except (OSError, EOFError):
                self.close()
                return Reply(halt="runopsy has gone", stopped=True), b""
            except BaseException:
                self.close()  # The reply to an interrupted message must not be taken for the next one's.
                raise
            finally:
                self._is_busy = False

    def aside(self, operation: str, fields: object, tree: bytes = b"") -> tuple[Reply, bytes]:
        """On a connection of its own, for what may take long and must not hold up the other threads."""
        other = Line(self._path)
        try:
            return other.send(operation, fields, tree)
        finally:
            other.close()

    def _connect(self) -> _socket.socket:
        descriptor = disk.out_of_the_way(_socket.socket(_socket.AF_UNIX).detach())
        self._socket = connection = _socket.socket(fileno=descriptor)
        connection.settimeout(None)
        with calls.unrecorded():
            connection.connect(self._path)
        self._packer, self._replies = Packer(), Unpacker(connection.recv)
        return connection

    def close(self) -> None:
        if connection := self._socket:
            self._socket = None
            os.close(connection.detach())

"""The server that psycopg connects to in a replay: just enough of Postgres's protocol to hand over answers.

So the connection, its results and its transaction status are libpq's own, with no database anywhere.
The seam has decided on each statement already, and sends only the number under which its answer waits.
"""

import contextlib
import functools
import itertools
import socketserver
import struct
import tempfile
import threading
from collections.abc import Callable, Iterator
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.arguments import Keywords
from runopsy_adapter.calls import Handler
from runopsy_adapter.seams.sql import postgres_values as values
from runopsy_adapter.seams.sql.remote import Remote
from runopsy_adapter.seams.sql.results import cells
from runopsy_adapter.seams.sql.statements import classify_statement
from runopsy_core.trees import Tree

VERSION = "16.0"
_PARAMETERS = {"server_version": VERSION, "server_encoding": "UTF8", "client_encoding": "UTF8", "TimeZone": "UTC"}
_PARAMETERS |= {"DateStyle": "ISO, MDY", "IntervalStyle": "postgres"}
_PARAMETERS |= {"integer_datetimes": "on", "standard_conforming_strings": "on"}
_NO_ENCRYPTION = {"sslmode": "disable", "gssencmode": "disable", "channel_binding": "disable"}


class Session:
    def __init__(self, handler: Handler, target: Keywords) -> None:
        self.remote = Remote(handler, "postgres", target)
        self.target = target
        self.status = b"I"
        self._answers: dict[str, Callable[[], Tree]] = {}
        self._numbers = itertools.count()

    def expect(self, answer: Callable[[], Tree]) -> bytes:
        """The query to send for this answer. It is worked out in the server's thread, off any event loop."""
        self._answers[query := f"ANSWER {next(self._numbers)}"] = answer
        return query.encode()

    def respond(self, query: str) -> Tree:
        try:
            result = self._answers.pop(query)() if query in self._answers else self._control(query)
        except OSError as error:
            result = values.error_tree("08006", str(error))
        if "error" in result and self.status == b"T":
            self.status = b"E"
        return result

    def _control(self, query: str) -> Tree:
        statement = classify_statement(query, "postgres")
        if statement.role == "step":
            return values.error_tree("0A000", "a replay runs only statements that a psycopg cursor executes")
        if statement.name in ("BEGIN", "START", "ROLLBACK TO"):
            self.status = b"T"
        elif statement.name in ("COMMIT", "END", "ROLLBACK", "ABORT"):
            self.status = b"I"
        return self.remote.control(statement, query) or {"status": statement.name}


_sessions: dict[int, Session] = {}
_starting = threading.Lock()


def open_session(handler: Handler, target: Keywords) -> Keywords:
    """The connection parameters that lead to a new session standing in for `target`."""
    session = Session(handler, target)
    _sessions[session.remote.number] = session
    with _starting:
        folder = _folder()
    kept = {key: target[key] for key in ("user", "dbname") if target.get(key)}
    return {"user": "runopsy", **kept, **_NO_ENCRYPTION, "host": folder, "port": 1, "options": session.remote.number}


def session_of(pgconn: Any) -> Session | None:
    return _sessions.get(pgconn.backend_pid) if pgconn.parameter_status(b"stand_in") else None


@functools.cache
def _folder() -> str:
    with calls.unrecorded():
        folder = tempfile.mkdtemp()
        server = _Server(f"{folder}/.s.PGSQL.1", _Connection)
        threading.Thread(target=server.serve_forever, args=(3600,), daemon=True).start()
    return folder


class _Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 128


def _message(kind: bytes, body: bytes = b"") -> bytes:
    return kind + struct.pack("!i", len(body) + 4) + body


def _parameter(name: str, value: str) -> bytes:
    return _message(b"S", f"{name}\0{value}\0".encode())


def _messages(result: Tree, *, extended: bool) -> Iterator[bytes]:
    if "error" in result:
        yield _message(b"E", values.error_fields(result["error"]) + b"\0")
        return
    if "zone" in result:
        yield _parameter("TimeZone", result["zone"])
    rows, binary = cells(result), bool(result.get("binary"))
    if "columns" in result:
        types = result.get("types", [])
        fields = b""
        for i, name in enumerate(result["columns"]):
            sample = next((row[i] for row in rows if row[i] is not None), None)
            oid = types[i] if i < len(types) else values.type_of(sample)
            fields += name.encode() + b"\0" + struct.pack("!IhIhih", 0, 0, oid, -1, -1, binary)
        yield _message(b"T", struct.pack("!h", len(result["columns"])) + fields)
    elif extended:
        yield _message(b"n")
    for row in rows:
        data = (values.cell_bytes(value, binary=binary) for value in row)
        body = b"".join(b"\xff" * 4 if item is None else struct.pack("!i", len(item)) + item for item in data)
        yield _message(b"D", struct.pack("!h", len(row)) + body)
    status = result.get("status") or f"{'SELECT' if 'columns' in result else 'UPDATE'} {result.get('rowcount', 0)}"
    yield _message(b"C", f"{status}\0".encode())
    for further in result.get("more", ()):
        yield from _messages(further, extended=extended)


class _Connection(socketserver.StreamRequestHandler):
    def _body(self) -> bytes:
        return self.rfile.read(max(int.from_bytes(self.rfile.read(4)) - 4, 0))

    def handle(self) -> None:
        words = self._body()[4:].split(b"\0")
        if b"options" not in words:
            return  # A request to cancel.
        number = int(words[words.index(b"options") + 1])
        session = _sessions[number]
        greeting = [_parameter(*pair) for pair in {**_PARAMETERS, "stand_in": "on"}.items()]
        greeting += [_message(b"K", struct.pack("!ii", number, 0)), _message(b"Z", b"I")]
        with contextlib.suppress(OSError), contextlib.closing(session.remote):
            self.wfile.write(_message(b"R", bytes(4)) + b"".join(greeting))
            self._converse(session)
        del _sessions[number]

    def _converse(self, session: Session) -> None:
        query, failed = "", False
        while (kind := self.rfile.read(1)) not in (b"", b"X"):
            body, reply = self._body(), list[Any]()
            if kind == b"Q":
                reply += _messages(session.respond(body[:-1].decode()), extended=False)
            if kind in (b"Q", b"S"):
                reply.append(_message(b"Z", session.status))
                failed = False
            elif failed:
                continue  # After an error, a pipeline is skipped up to its next Sync.
            elif kind == b"E":
                failed = "error" in (result := session.respond(query))
                reply += _messages(result, extended=True)
            elif kind in (b"P", b"B", b"C"):
                query = body.split(b"\0")[1].decode() if kind == b"P" else query
                reply.append(_message({b"P": b"1", b"B": b"2", b"C": b"3"}[kind]))
            self.wfile.write(b"".join(reply))

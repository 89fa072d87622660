"""The server that a driver connects to in a replay: just enough of Postgres's protocol to hand over answers.

So the connection, its results and its transaction status are libpq's own, with no database anywhere.
The seam has decided on each statement already, and sends only the number under which its answer waits.
"""

import contextlib
import functools
import io
import itertools
import socketserver
import struct
import tempfile
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from runopsy_adapter import calls
from runopsy_adapter.calls import Halt, Handler
from runopsy_adapter.objects.arguments import Keywords
from runopsy_adapter.seams.sql import postgres_values as values
from runopsy_adapter.seams.sql.remote import Remote
from runopsy_adapter.seams.sql.results import cells, row_keys
from runopsy_adapter.seams.sql.statements import classify_statement
from runopsy_core.values.encoding import encode
from runopsy_core.values.trees import Tree

VERSION = "16.0"
_PARAMETERS = {"server_version": VERSION, "server_encoding": "UTF8", "client_encoding": "UTF8", "TimeZone": "UTC"}
_PARAMETERS |= {"DateStyle": "ISO, MDY", "IntervalStyle": "postgres"}
_PARAMETERS |= {"integer_datetimes": "on", "standard_conforming_strings": "on"}
_ACKNOWLEDGEMENTS = {b"P": b"1", b"B": b"2", b"C": b"3"}
_TEXT_EITHER_WAY = (values.TEXT, 1042, 1043, 114, values.JSONB)
_FIRST_OWN_TYPE = 16384
"""From here on, types are the database's own, such as enums."""
_NO_ENCRYPTION = {"sslmode": "disable", "gssencmode": "disable", "channel_binding": "disable"}


class StandInSession:
    def __init__(self, handler: Handler, target: Keywords) -> None:
        self.remote = Remote(handler, "postgres", target)
        self.target = target
        self.status = b"I"
        self.halt: Halt | None = None
        """Met in the server's thread, and to be raised in the program's."""
        self.description: Tree = {}
        """Of the statement that asyncpg is preparing."""
        self.answer_bound: Callable[[Keywords], Tree] | None = None
        """Answers the prepared statement that asyncpg is executing, given its parameters as they were sent."""
        self._answers: dict[str, Callable[[], Tree]] = {}
        self._numbers = itertools.count()

    def expect(self, answer: Callable[[], Tree]) -> bytes:
        """The query to send for this answer. It is worked out in the server's thread, off any event loop."""
        self._answers[query := f"ANSWER {next(self._numbers)}"] = answer
        return query.encode()

    def respond(self, query: str, bound: "Bind | None" = None) -> Tree:
        try:
            if bound and self.answer_bound:
                result = bound.fitted(self.answer_bound(bound.request()))
            else:
                result = self._answers.pop(query)() if query in self._answers else self._control(query)
        except OSError as error:
            result = values.error_tree("08006", str(error))
        except Halt as halt:
            self.halt, result = halt, values.error_tree("57P01", str(halt))
        return self.noting_failure(result)

    def noting_failure(self, result: Tree) -> Tree:
        if "error" in result and self.status == b"T":
            self.status = b"E"
        return result

    def _control(self, query: str) -> Tree:
        statement = classify_statement(query, "postgres")
        if statement.role == "step":
            return values.error_tree("0A000", "a replay runs only statements that passed through its seam")
        if statement.name == "SQL":  # Empty: a pool's ping.
            return {"status": "SELECT 0"}
        if statement.name in ("BEGIN", "START", "ROLLBACK TO"):
            self.status = b"T"
        elif statement.name in ("COMMIT", "END", "ROLLBACK", "ABORT"):
            self.status = b"I"
        return self.remote.control(statement, query) or {"status": statement.name}


sessions: dict[int, StandInSession] = {}
_starting = threading.Lock()


def open_session(handler: Handler, target: Keywords) -> Keywords:
    """The connection parameters that lead to a new session standing in for `target`."""
    session = StandInSession(handler, target)
    sessions[session.remote.number] = session
    with _starting:
        folder = _folder()
    kept = {key: target[key] for key in ("user", "dbname") if target.get(key)}
    return {"user": "runopsy", **kept, **_NO_ENCRYPTION, "host": folder, "port": 1, "options": session.remote.number}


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


def _row_description(result: Tree) -> bytes:
    if "columns" not in result:
        return _message(b"n")
    types, fields = result.get("types", []), b""
    for i, name in enumerate(result["columns"]):
        sample = None if i < len(types) else next((row[i] for row in cells(result) if row[i] is not None), None)
        oid = types[i] if i < len(types) else values.type_of(sample)
        fields += name.encode() + b"\0" + struct.pack("!IhIhih", 0, 0, oid, -1, -1, bool(result.get("binary")))
    return _message(b"T", struct.pack("!h", len(result["columns"])) + fields)


def _messages(result: Tree, *, extended: bool, described: bool = False) -> Iterator[bytes]:
    if "error" in result:
        yield _message(b"E", values.error_fields(result["error"]) + b"\0")
        return
    if "zone" in result:
        yield _parameter("TimeZone", result["zone"])
    if not described and (extended or "columns" in result):
        yield _row_description(result)
    for row in cells(result):
        data = (values.cell_bytes(value, binary=bool(result.get("binary"))) for value in row)
        body = b"".join(b"\xff" * 4 if item is None else struct.pack("!i", len(item)) + item for item in data)
        yield _message(b"D", struct.pack("!h", len(row)) + body)
    yield _message(b"C", f"{values.status_of(result)}\0".encode())
    for further in result.get("more", ()):
        yield from _messages(further, extended=extended)


def _description(described: Tree) -> Iterator[bytes]:
    if "error" in described:
        yield from _messages(described, extended=True)
        return
    types = described.get("parameters", [])
    yield _message(b"t", struct.pack(f"!H{len(types)}I", len(types), *types))
    yield _row_description(described if described.get("columns") else {})


class Bind(NamedTuple):
    statement: bytes
    params: list[str | None]
    """In hex."""
    formats: list[int]
    result_formats: list[int]

    @classmethod
    def read(cls, body: bytes) -> "Bind":
        _, statement, rest = body.split(b"\0", 2)
        stream = io.BytesIO(rest)

        def number(size: int) -> int:
            return int.from_bytes(stream.read(size), signed=size == 4)

        formats = [number(2) for _ in range(number(2))]
        params = [None if (size := number(4)) < 0 else stream.read(size).hex() for _ in range(number(2))]
        formats = formats * len(params) if len(formats) == 1 else formats
        return cls(statement, params, formats, [number(2) for _ in range(number(2))])

    def request(self) -> Keywords:
        return {"params": self.params, "types": [], "formats": self.formats, "binary": any(self.result_formats)}

    def fitted(self, result: Tree) -> Tree:
        """libpq gives every column in one format, where asyncpg may ask for some as text."""
        if not result.get("binary") or all(self.result_formats):
            return result
        for key, oid, is_binary in zip(row_keys(result["columns"]), result["types"], self.result_formats, strict=True):
            if not is_binary and oid < _FIRST_OWN_TYPE and oid not in _TEXT_EITHER_WAY:
                return values.error_tree("0A000", f"a replay cannot give the column {key} as text beside binary ones")
            for row in result["rows"] if not is_binary and oid == values.JSONB else ():
                row[key] = row[key] and encode((values.cell_bytes(row[key], binary=True) or b"")[1:])  # Its version.
        return result


class _Connection(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        Conversation(self.rfile, self.wfile).hold(lambda options: sessions[int(options)] if options else None)


class Conversation(NamedTuple):
    rfile: Any
    wfile: Any

    def _body(self) -> bytes:
        return bytes(self.rfile.read(max(int.from_bytes(self.rfile.read(4)) - 4, 0)))

    def hold(self, session_for: Callable[[bytes], StandInSession | None]) -> None:
        """`session_for` is given the connection's `options`. A request to cancel has none."""
        words = self._body()[4:].split(b"\0")
        if (session := session_for(words[words.index(b"options") + 1] if b"options" in words else b"")) is None:
            return
        greeting = [_parameter(*pair) for pair in {**_PARAMETERS, "stand_in": "on"}.items()]
        greeting += [_message(b"K", struct.pack("!ii", session.remote.number, 0)), _message(b"Z", b"I")]
        with contextlib.suppress(OSError, Halt), contextlib.closing(session.remote):
            self.wfile.write(_message(b"R", bytes(4)) + b"".join(greeting))
            self._converse(session)
        sessions.pop(session.remote.number, None)

    def _converse(self, session: StandInSession) -> None:
        statements: dict[bytes, str] = {}
        described: set[bytes] = set()
        bound, failed = Bind(b"", [], [], []), False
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
                failed = "error" in (result := session.respond(statements.get(bound.statement, ""), bound))
                reply += _messages(result, extended=True, described=bound.statement in described)
            elif kind == b"D" and body[:1] == b"S":
                described.add(body[1:-1])
                failed = "error" in session.noting_failure(session.description)
                reply += _description(session.description)
            elif kind == b"P":
                name, text, _ = body.split(b"\0", 2)
                statements[name] = text.decode()
            elif kind == b"B":
                bound = Bind.read(body)
            if kind in _ACKNOWLEDGEMENTS:
                reply.append(_message(_ACKNOWLEDGEMENTS[kind]))
            self.wfile.write(b"".join(reply))

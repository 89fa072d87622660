"""The program of a fork whose run was a request: give the application that request, and end with the response."""

import contextlib
import http.client
import logging
import os
import runpy
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.recording.servers import hosts
from runopsy_adapter.recording.servers.visits import AnsweredVisit
from runopsy_core.run.records import FunctionEntry
from runopsy_core.values.decoding import decode
from runopsy_replay.capture.requests import Request, send
from runopsy_replay.forks.inside.remote import RemoteHandler
from runopsy_replay.forks.inside.start import at_exit

Report = Callable[[Any, BaseException | None], None]
Answered = tuple[str | None, BaseException | None]
"""A request that fails has a response too."""
_POLL_SECONDS = 0.02


class _Answer:
    """What the application makes of the one request that a fork sends it."""

    def __init__(self, remote: RemoteHandler, entry: FunctionEntry) -> None:
        self._keys = iter([None, *(turn.get("key") for turn in entry.get("turns", ()))])
        self._remote, self.is_given = remote, threading.Event()
        self.has_begun = False
        self.output: str | None = None
        self.error: BaseException | None = None

    def has_stopped(self) -> bool:
        return self._remote.has_stopped

    def open_visit(self, hosted: hosts.Hosted, given: dict[str, Any]) -> AnsweredVisit:
        self.has_begun, self._remote.digest_key = True, next(self._keys, None) or self._remote.digest_key
        return _Visit(self, calls.Scope(self._remote), given)


class _Visit(AnsweredVisit):
    def __init__(self, answer: _Answer, scope: calls.Scope, given: dict[str, Any]) -> None:
        super().__init__(scope, None, given)
        self._answer = answer

    def finish(self) -> None:
        if self.error and self._answer.has_stopped():
            logging.disable()  # The server would log how its application took the stop. The owner says why.
        self._answer.output, self._answer.error = self.output(), self.failure()
        self._answer.is_given.set()


def _requests(entry: FunctionEntry) -> list[Request]:
    given = [entry["kwargs"], *(turn["kwargs"] for turn in entry.get("turns", ()))]
    return [Request(decode(request), entry) for request in given]


def ask_application(found: Any, entry: FunctionEntry, remote: RemoteHandler) -> Answered:
    """For an application that was imported, which needs no server."""
    answer, app = _Answer(remote, entry), found() if entry.get("factory") else found
    app = hosts.watched(hosts.Hosted(app, "asgi" if entry["protocol"] == "asgi" else "wsgi", None), answer.open_visit)
    remote.set_importing(False)
    try:
        with calls.Scope(remote):
            send(app, *_requests(entry))
    except Exception as error:
        return answer.output, error
    return answer.output, answer.error


def start_and_ask(entry: FunctionEntry, remote: RemoteHandler, report: Report) -> None:
    """Run the program that starts the server, and be its one client. The process ends with the response."""
    answer, ports = _Answer(remote, entry), list[int]()
    hosts.install(answer.open_visit)

    def note_port(event: str, args: tuple[Any, ...]) -> None:
        if event == "socket.bind" and isinstance(args[1], tuple):
            ports.append(args[1][1])

    def be_the_client() -> None:
        requests = _requests(entry)
        with contextlib.suppress(calls.Halt):
            port = _await_server(ports, requests[0], remote)
            remote.set_importing(False)
            for request in requests:
                answer.has_begun = False
                answer.is_given.clear()
                _ask(port, request)
                if not answer.has_begun:
                    remote.refuse_to_start("the server did not pass the request to its application")
                answer.is_given.wait()
        report(answer.output, answer.error)
        at_exit.close()
        sys.stdout.flush()
        os._exit(0)

    sys.addaudithook(note_port)
    with calls.unrecorded():
        threading.Thread(target=be_the_client, name="runopsy-client", daemon=True).start()
    kind, name = entry["served"]["program"]
    if kind == "module":
        runpy.run_module(name, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(name, run_name="__main__")
    for thread in threading.enumerate():  # The server may have been left to a thread.
        if not thread.daemon and thread is not threading.current_thread():
            thread.join()
    remote.refuse_to_start("the program ended before its server had answered")


def _await_server(ports: list[int], request: Request, remote: RemoteHandler) -> int:
    """A program may listen at more ports than one. The request's `Host` says which, unless a proxy set that."""
    asked = request.headers["host"].rpartition(":")[2]
    while True:
        time.sleep(_POLL_SECONDS)
        bound = [port for port in ports if port]
        port = next((port for port in bound if str(port) == asked), bound[-1] if bound else None)
        if port and hosts.has_an_application() and remote.is_own_address(f"localhost:{port}"):
            return port


def _ask(port: int, request: Request) -> None:
    connection = http.client.HTTPConnection("localhost", port)
    with contextlib.closing(connection), contextlib.suppress(http.client.HTTPException, OSError):
        request.send(connection).read()  # The visit knows how it ended.

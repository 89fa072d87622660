"""Judges what any process of a fork asks of the kernel. What the isolation refuses ends the fork as held.

Otherwise the program would go on from a failure that we caused, and the change would get the blame for it.
"""

import contextlib
import errno
import os
import re
import socket
import stat
from collections.abc import Iterator

from runopsy_adapter.calls import Call, Halt, PendingCall
from runopsy_adapter.gateway.coding_agents import VENDOR_HOSTS
from runopsy_adapter.seams.audit import describe_address
from runopsy_core.files.databases import MAGIC, SIDE_FILES
from runopsy_replay.forks.owner.connections import who_is
from runopsy_replay.forks.owner.guard import Guard
from runopsy_replay.forks.owner.launch import Launch
from runopsy_replay.forks.protocol import LINE
from runopsy_replay.isolation.inner_network import host_and_port
from runopsy_replay.isolation.kernel.attempts import Caller, Reach, Write
from runopsy_replay.replaying.replayer import Replayer
from runopsy_replay.replaying.trace_replayer import TraceReplayer
from runopsy_replay.routing.routes import Connection
from runopsy_replay.routing.wire_results import is_settled

TELEMETRY_HOSTS = re.compile(
    r"(.*\.)?(i\.posthog\.com|ingest\.(\w+\.)?sentry\.io|scarf\.sh|api\.segment\.io|statsig\.com|telemetry\..*"
    r"|[\w.-]*intake[\w.-]*datadoghq\.com|gvt1\.com"
    r"|(clients\d?|mtalk|update|play|safebrowsing|optimizationguide-pa|content-autofill)\.google(apis)?\.com)"
)
_MACHINE_SERVICES = re.compile(
    r"(/var)?/run/(nscd|systemd|dbus|avahi-daemon|user/\d+/bus)\b.*|/var/lib/sss/.*|/dev/log"
)
"""The C library and others ask these in passing, and do without them."""
_CACHES = re.compile(r"^/var/cache/|/(__pycache__|\.cache|\.uuid[^/]*|\.npm)(/|$)|/chrom(e|ium)/extensions$")
"""Programs try these as they start, and do without them."""
_ROUTE_PROBES = (0, 1, 9, 80, 443, 1025, 65535)
"""A datagram socket is connected to such a port to learn this machine's address, and nothing is sent."""


def call_at_work(replayer: Replayer) -> PendingCall | None:
    """The live tool or command that began last. The kernel does not say for which one a process works."""
    running = [it for it in list(replayer.open_calls.values()) if it.grant and it.call.kind in ("tool", "process")]
    return running[-1] if running else None


def is_answered_anyway(replayer: Replayer) -> bool:
    """Whether the only tools at work are the prefix's, whose recorded results the model gets whatever they do now."""
    if isinstance(replayer, TraceReplayer) and replayer.source.coding_agent:
        return replayer.is_in_the_past
    with replayer.lock:
        waiting = [asked for asked in replayer.recorder.wire_tools.waiting if asked.is_current]
        places = {(replayer.serving.counterparts.get(asked.asker.index), asked.place) for asked in waiting}
    steps = (step for step in replayer.source.steps if step.is_wire and is_settled(step, replayer.spec))
    return bool(places) and places <= {(step.after, step.facts["place"]) for step in steps}


class Refusals:
    """The `Judge` of a fork's `Watch`."""

    def __init__(self, launch: Launch, replayer: Replayer) -> None:
        self._launch, self._replayer, self._guard = launch, replayer, Guard(launch, replayer)
        self._sandboxed, self._us = launch.backend.has_mounts, Caller(os.getpid())
        self._python: Caller | None = None
        """The process that has our seams."""

    def refusal(self, caller: Caller, attempt: Reach | Write) -> int:
        if isinstance(attempt, Write):
            return self._write(caller, attempt)
        return self._unix(caller, attempt) if attempt.port is None else self._internet(caller, attempt, attempt.port)

    def may_look_up(self, caller: Caller, server: Reach) -> bool:
        opens_a_host = self._replayer.is_past_fork_step and bool(self._replayer.spec.rules.allow_hosts)
        return self._is_free() or (opens_a_host and not self._sandboxed)

    def refused_look_up(self, name: str) -> None:
        is_this_machine = name.partition(".")[0] in (
            socket.gethostname().lower().partition(".")[0],
            "localhost",
            "wpad",
        )
        is_vendors = self._replayer.source.coding_agent and VENDOR_HOSTS.fullmatch(name)
        if not (is_this_machine or is_vendors or name.endswith(".arpa") or TELEMETRY_HOSTS.fullmatch(name)):
            self._hold(name, f"look up {name} past the gate, which only --allow-host opens")

    def refused_unread(self) -> None:
        self._hold("", "connect or write from a process that only the sandbox can watch")

    def _is_free(self) -> bool:
        """Under `guard` an allowed call has the machine, as its user has."""
        return not self._sandboxed and self._replayer.is_acting()

    def _internet(self, caller: Caller, reach: Reach, port: int) -> int:
        protocol, network = "udp" if reach.is_datagram else "tcp", self._launch.network
        if self._is_free() or (reach.is_loopback and f"localhost:{port}" in self._launch.access.addresses):
            return 0
        if reach.is_loopback:
            if network and (port in network.ports or caller.listens(protocol, port)):
                return 0
            if not self._us.listens(protocol, port):  # It would fail anywhere, as while a server starts.
                return 0 if network else errno.ECONNREFUSED
        elif reach.is_datagram and reach.data is None and port in _ROUTE_PROBES:
            return errno.ENETUNREACH
        return self._admit(self._as_allowed(reach) or str(reach))

    def _as_allowed(self, reach: Reach) -> str | None:
        """The `--allow-host` that an address is of. The sandbox has relays for those."""
        for target in () if self._sandboxed else self._replayer.spec.rules.allow_hosts:
            with contextlib.suppress(OSError, ValueError):
                if str(reach) in (describe_address(it[4]) for it in socket.getaddrinfo(*host_and_port(target))):
                    return target
        return None

    def _unix(self, caller: Caller, reach: Reach) -> int:
        path = reach.host
        if path == os.path.realpath(self._launch.scratch / LINE):
            self._python = self._python or caller
            return 0
        if self._is_free() or (self._sandboxed and path.startswith("@")):
            return 0
        # One of the machine's may show through the layer over the home folder.
        is_own = self._guard.owns(path) or (self._guard.may_write(path) and not (self._sandboxed and _is_socket(path)))
        if _is_socket(caller.sees(path)) and (is_own or self._is_nested(caller)):
            return 0
        if _MACHINE_SERVICES.fullmatch(path) or not (path.startswith("@") or _is_socket(path)):
            return errno.ECONNREFUSED if os.path.lexists(caller.sees(path)) else errno.ENOENT
        return self._admit(path)

    def _is_nested(self, caller: Caller) -> bool:
        """Whether it is in a sandbox of the program's own, whose refusals are not ours."""
        first = self._launch.watch and self._launch.watch.first
        return bool(self._sandboxed and first and caller.namespace("mnt") != first.namespace("mnt"))

    def _admit(self, target: str) -> int:
        with self._blaming(target, f"reach {target}") as blamed:
            if blamed:
                self._replayer.admit_connection(Connection(target, blamed[1]), blamed[0])
                return 0
        return errno.ECONNREFUSED

    def _write(self, caller: Caller, write: Write) -> int:
        path, folder = write.path, os.path.dirname(write.path)
        if self._sandboxed:
            if not _is_shut(caller, write) or self._is_nested(caller):
                return 0
        elif self._guard.may_write(path) or (self._is_free() and not self._guard.is_users(path)):
            return 0
        elif not os.path.isdir(folder):
            return errno.ENOENT
        would_work = os.access(path if write.act == "open" and os.path.exists(path) else folder, os.W_OK)
        if would_work and not _CACHES.search(path) and not self._is_judged_inside(caller, path):
            self._hold("", f"write {path}, outside the fork's workspace")
        return 0 if self._sandboxed else errno.EACCES

    def _is_judged_inside(self, caller: Caller, path: str) -> bool:
        """SQLite opens a database for writing before it knows of any write. `sqlite_guard` sees the statements."""
        if self._python and caller.is_thread_of(self._python):
            database = next((path.removesuffix(side) for side in SIDE_FILES if path.endswith(side)), path)
            with contextlib.suppress(OSError), open(database, "rb") as file:
                return file.read(len(MAGIC)) in (MAGIC, b"")
        return False

    def _hold(self, host: str, deed: str) -> None:
        with self._blaming(host, deed) as blamed:
            if blamed:
                self._replayer.hold(
                    blamed[0], self._replayer.redactor.text(f"{blamed[1]} tried to {deed}"), "escape", blamed[1]
                )

    @contextlib.contextmanager
    def _blaming(self, host: str, deed: str) -> Iterator[tuple[PendingCall | None, str] | None]:
        """The step during which a refusal comes, and its name. None if the fork does not go on from that refusal."""
        replayer = self._replayer
        with replayer.lock, contextlib.suppress(Halt):
            pending = call_at_work(replayer)
            if replayer.closed or (pending is None and is_answered_anyway(replayer)):
                if not replayer.closed:
                    replayer.gap(f"a tool before the fork step tried to {deed}, and was refused")
                yield None
                return
            if pending is None and replayer.stop is None:
                unseen = PendingCall(replayer, Call("http", host, {"url": f"//{host.replace('[', '')}"}), None)
                replayer.recorder.see_wire_tools(unseen)
                pending = unseen.within
            yield pending, who_is(pending, replayer)


def _is_socket(path: str) -> bool:
    with contextlib.suppress(OSError):
        return stat.S_ISSOCK(os.stat(path).st_mode)
    return False


def _is_shut(caller: Caller, write: Write) -> bool:
    """Whether the sandbox has that place read-only, or lacks a folder of the machine's /tmp."""
    for path in (write.path, os.path.dirname(write.path))[write.act not in ("open", "alter") :]:
        with contextlib.suppress(OSError):
            return bool(os.statvfs(caller.sees(path)).f_flag & os.ST_RDONLY)
    top = re.match(r"(/var)?/tmp/[^/]+", write.path)
    return bool(write.act == "open" and top and not os.path.exists(caller.sees(top[0])))

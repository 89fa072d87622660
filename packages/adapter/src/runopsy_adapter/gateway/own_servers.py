"""Tells a server that a recorded program started, such as a test's, from one that belongs to the world."""

import contextlib

import psutil

LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
NOTE = "own_servers"
"""The ports on which the run's own servers were reached."""


class OwnServers:
    def __init__(self, token: str) -> None:
        self._token = token
        self._worlds = set(_listeners())

    def has(self, host: str, port: int) -> bool:
        if host not in LOOPBACK or port in self._worlds or (process := _listeners().get(port)) is None:
            return False
        # The processes are listed before the sockets, so a server that has only just started shows no owner at first.
        process = process or _listeners().get(port, 0)
        with contextlib.suppress(psutil.Error):
            if process and self._token in psutil.Process(process).environ().get("RUNOPSY_GATEWAY", ""):
                return True
        self._worlds.add(port)
        return False


def port_with_a_client() -> int | None:
    """Where a process that we started is serving a client that we did not."""
    with contextlib.suppress(psutil.Error):
        ours = [it for process in psutil.Process().children(recursive=True) for it in process.net_connections("tcp")]
        listening = {it.laddr.port for it in ours if it.status == psutil.CONN_LISTEN}
        ends = {it.laddr for it in (*ours, *psutil.Process().net_connections("tcp"))}
        return next(
            (it.laddr.port for it in ours if it.laddr.port in listening and it.raddr and it.raddr not in ends), None
        )
    return None


def _listeners() -> dict[int, int]:
    """Each port, and the process that listens there; 0 if that is not ours to know."""
    try:
        connections = psutil.net_connections("tcp")
    except psutil.AccessDenied:  # As on macOS, where every server then counts as the world's.
        return {}
    return {it.laddr.port: it.pid or 0 for it in connections if it.laddr and it.status == psutil.CONN_LISTEN}

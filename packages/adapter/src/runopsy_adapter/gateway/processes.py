"""What a recorded program's processes show from outside: their command lines and their connections."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterator

import psutil

from runopsy_adapter.sockets import in_background

_OWN_TRUST = re.compile(r"(?i)--(cacert|cafile|pinnedpubkey|ca-certificate)\b|sslCAInfo=")
_LOOK_EVERY_SECONDS = 0.5


def names_its_own_trust(host: str) -> bool:
    """Whether a command for this host is running whose options overrule our trust variables."""
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            words = process.cmdline()
            if any(map(_OWN_TRUST.search, (word for word in words if " " not in word))) and host in " ".join(words):
                return True
    return False


@contextlib.contextmanager
def watching_connections(went_around: Callable[[str, int], None]) -> Iterator[None]:
    """Report the connections that avoid the gateway. One that opens and closes between two looks is missed."""
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(_LOOK_EVERY_SECONDS):
            for host, port in _outside_peers():
                went_around(host, port)

    watcher = in_background(watch)
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def _outside_peers() -> set[tuple[str, int]]:
    us, theirs = psutil.Process(), []
    for process in us.children(recursive=True):
        with contextlib.suppress(psutil.Error, OSError):
            theirs += process.net_connections("tcp")
    linked = [it for it in theirs if it.raddr and it.status == psutil.CONN_ESTABLISHED]
    if not linked:
        return set()
    every = [*theirs, *us.net_connections("tcp")]
    own_ports = {it.laddr.port for it in every if it.laddr}
    served = {it.laddr.port for it in theirs if it.laddr and it.status == psutil.CONN_LISTEN}
    return {
        (it.raddr.ip, it.raddr.port)
        for it in linked
        if it.laddr and it.raddr and it.laddr.port not in served and it.raddr.port not in own_ports
    }

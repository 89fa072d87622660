"""`scenario serve`: the control plane and the SSH endpoint, on one event loop."""

import asyncio
import contextlib
import fcntl
import ipaddress
import logging
import os
import signal
import socket
from collections.abc import Callable, Iterator
from pathlib import Path

import uvicorn

from runopsy_core import disk
from runopsy_core.errors import RunopsyError
from runopsy_replay.drills import cell, ssh_endpoint
from runopsy_replay.drills.control_plane import ControlPlane, Endpoint
from runopsy_replay.drills.hosting import Binding, Hosting
from runopsy_replay.drills.sessions import Sessions, log
from runopsy_replay.operations.project import Project


def serve(project: Project, hosting: Hosting, announce: Callable[[str, str], None]) -> None:
    """Until SIGINT or SIGTERM. `announce` is given the two addresses once both answer."""
    addresses = [hosting.resolve(address) for address in (hosting.control, hosting.ssh)]
    cell.check_cells_work(hosting.shown)
    _ = project.store.key
    root = project.store.path / "drills"
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    with _only_server(root), _listen(*addresses[0]) as control, _listen(*addresses[1]) as ssh:
        asyncio.run(_serve(Sessions(project, hosting, root), hosting, root, control, ssh, announce))


@contextlib.contextmanager
def _only_server(root: Path) -> Iterator[None]:
    """A second one would take the first's running sessions for those of a crash."""
    disk.make_folder(root)
    with (root / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RunopsyError("Another server hosts this store's drills; stop it, or give another --store.") from None
        yield


def _listen(family: socket.AddressFamily, address: Binding) -> socket.socket:
    try:
        return socket.create_server(tuple(address), family=family)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise RunopsyError(f"Cannot listen on {address} ({cause}); choose another address.") from None


def _reachable_at(listener: socket.socket) -> Binding:
    host, port = listener.getsockname()[:2]
    return Binding(socket.gethostname() if ipaddress.ip_address(host).is_unspecified else host, port)


async def _serve(
    sessions: Sessions,
    hosting: Hosting,
    root: Path,
    control: socket.socket,
    ssh: socket.socket,
    announce: Callable[[str, str], None],
) -> None:
    host_key = ssh_endpoint.load_host_key(root / "host_key")
    told = hosting.advertised or _reachable_at(ssh)
    endpoint = Endpoint(host=told.host, port=told.port, host_key=ssh_endpoint.public_text(host_key))
    app = ControlPlane(sessions, hosting.token, endpoint).app
    web = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=2))
    # uvicorn raises the signal again once it has stopped, and the sessions are still to be ended then.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, web.handle_exit)
    acceptor = await ssh_endpoint.listen(ssh, sessions, host_key)
    expiring = asyncio.create_task(sessions.expire_on_time())
    announce(f"http://{_reachable_at(control)}", str(told))
    try:
        await web.serve([control])
    finally:
        acceptor.close()
        expiring.cancel()
        await sessions.stop_running()

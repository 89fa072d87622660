"""The SSH endpoint. The user name is a session's id, and its key opens that session's terminal and nothing else.

Whatever is not granted here, such as any forwarding, AsyncSSH refuses.
"""

import asyncio
import re
import socket
from pathlib import Path

import asyncssh

from runopsy_core import disk
from runopsy_core.errors import RunopsyError
from runopsy_replay.drills.console import Console, notice
from runopsy_replay.drills.sessions import Sessions
from runopsy_replay.scenarios import person
from runopsy_replay.scenarios.transcript import Size

_CONNECTIONS_PER_SESSION = 4
_LARGEST_SIDE = 1000


def load_host_key(path: Path) -> asyncssh.SSHKey:
    """Made once, so that trainees' clients know the server after a restart."""
    if not path.exists():
        disk.replace(path, asyncssh.generate_private_key("ssh-ed25519").export_private_key())
    try:
        return asyncssh.read_private_key(path)
    except ValueError:
        raise RunopsyError(f"{path} is damaged; restore it, or remove it to get a new host key.") from None


def public_text(key: asyncssh.SSHKey) -> str:
    """Its type and its data, without the comment."""
    return " ".join(key.export_public_key().decode(errors="replace").split()[:2])


def read_public_key(text: str) -> str:
    text = text.removeprefix("\ufeff").strip()
    if "PRIVATE KEY" in text:
        raise RunopsyError("`public_key` is a private key; send the content of the .pub file.")
    if "\n" in text and not text.startswith("----"):
        raise RunopsyError("`public_key` has several lines; a session takes one key.")
    try:
        return public_text(asyncssh.import_public_key(text.encode()))
    except ValueError:
        raise RunopsyError("`public_key` is not an SSH public key; send the content of a .pub file.") from None


async def listen(listener: socket.socket, sessions: Sessions, host_key: asyncssh.SSHKey) -> asyncssh.SSHAcceptor:
    logged_in: dict[str, list[asyncssh.SSHServerConnection]] = {}
    return await asyncssh.listen(
        sock=listener,
        server_factory=lambda: _Connection(sessions, logged_in),
        server_host_keys=[host_key],
        config=None,
        encoding=None,
        line_editor=False,
        agent_forwarding=False,
        x11_forwarding=False,
        gss_host=None,
        compression_algs=["none"],
        login_timeout=30,
        keepalive_interval=30,
    )


class _Connection(asyncssh.SSHServer):
    def __init__(self, sessions: Sessions, logged_in: dict[str, list[asyncssh.SSHServerConnection]]) -> None:
        self._sessions, self._logged_in = sessions, logged_in
        self._user = ""
        self._has_channel = False

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn

    def public_key_auth_supported(self) -> bool:
        return True

    def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        session = self._sessions.enterable(username)
        return session is not None and public_text(key) == session.public_key

    def auth_completed(self) -> None:
        self._user = self._connection.get_extra_info("username")
        connections = self._logged_in.setdefault(self._user, [])
        connections.append(self._connection)
        for oldest in connections[:-_CONNECTIONS_PER_SESSION]:
            oldest.abort()
        self._watcher = asyncio.create_task(self._close_with_session())

    async def _close_with_session(self) -> None:
        while self._sessions.enterable(self._user):
            await asyncio.sleep(1)
        await asyncio.sleep(3)  # Time for the result to reach the screen.
        self._connection.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._user:
            self._watcher.cancel()
            self._logged_in[self._user].remove(self._connection)

    def session_requested(self) -> "_Shell | bool":
        if self._has_channel:
            return False
        self._has_channel = True
        return _Shell(self._sessions, self._user)


class _Shell(asyncssh.SSHServerSession[bytes]):
    def __init__(self, sessions: Sessions, session_id: str) -> None:
        self._sessions, self._session_id = sessions, session_id
        self._console: Console | None = None
        self._has_room = asyncio.Event()
        self._has_room.set()
        self._typed: asyncio.Queue[bytes] = asyncio.Queue()
        self._typist: asyncio.Task[None] | None = None

    def connection_made(self, chan: asyncssh.SSHServerChannel[bytes]) -> None:
        self._channel = chan

    def shell_requested(self) -> bool:
        return True

    def exec_requested(self, command: str) -> bool:
        """Accepted only to say why nothing is run."""
        return True

    def session_started(self) -> None:
        session = self._sessions.enterable(self._session_id)
        if session is None or self._channel.get_command() is not None:
            refusal = "This key opens a drill's shell and runs no command." if session else "This session is over."
            self._channel.write_stderr(notice(refusal))
            self._channel.exit(1)
            return
        term = self._channel.get_terminal_type() or ""
        term = term if re.fullmatch(r"[\w.+-]{1,64}", term, re.ASCII) else "dumb"
        self._console = self._sessions.attach(session, self, _size(*self._channel.get_terminal_size()[:2]), term)
        self._typist = asyncio.create_task(self._type(self._console))

    def data_received(self, data: bytes, datatype: int | None) -> None:
        self._channel.pause_reading()
        self._typed.put_nowait(data)

    def eof_received(self) -> bool:
        """As with sshd, the end of input ends the shell only where there is no terminal."""
        if self._channel.get_terminal_type() is None:
            self._typed.put_nowait(b"")
        return True

    async def _type(self, console: Console) -> None:
        while data := await self._typed.get():
            await console.type(data)
            self._channel.resume_reading()
        await console.type(b"\n")
        while True:
            await console.type(person.END_OF_INPUT)
            await asyncio.sleep(person.END_OF_INPUT_SECONDS)

    def terminal_size_changed(self, width: int, height: int, pixwidth: int, pixheight: int) -> None:
        if self._console:
            self._console.resize(_size(width, height))

    def pause_writing(self) -> None:
        self._has_room.clear()

    def resume_writing(self) -> None:
        self._has_room.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._let_go()

    def _let_go(self) -> None:
        self._has_room.set()
        if self._console and self._typist:
            self._console.detach(self)
            self._typist.cancel()
        self._console = None

    def show(self, data: bytes) -> None:
        if not self._channel.is_closing():
            self._channel.write(data)

    async def caught_up(self) -> None:
        await self._has_room.wait()

    def dismiss(self, exit_code: int) -> None:
        self._let_go()
        self._channel.exit(exit_code)


def _size(columns: int, rows: int) -> Size:
    return Size(min(columns, _LARGEST_SIDE), min(rows, _LARGEST_SIDE)) if columns and rows else Size()

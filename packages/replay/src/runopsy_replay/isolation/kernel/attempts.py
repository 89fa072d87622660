"""What a stopped process is about to do, read from its memory and from /proc."""

import contextlib
import ipaddress
import os
import socket
import struct
from typing import NamedTuple

from runopsy_replay.isolation.kernel.system_calls import Act, SystemCall

_AT_FDCWD, _MOST_LINKS, _MOST_PATH_BYTES = -100, 40, 4096
_NOT_ON_DISK = ("/proc/", "/dev/", "/sys/")
_ONLY_THIS_MACHINE = (socket.AF_UNSPEC, 16)
"""The first undoes a connection. The second is netlink, which speaks to the kernel."""


class Caller(NamedTuple):
    """A thread that waits in a system call. It may have other mounts and another network than we have."""

    thread: int

    def memory(self, address: int, size: int) -> bytes:
        descriptor = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(descriptor, size, address)
        finally:
            os.close(descriptor)

    def sees(self, path: str) -> str:
        """Our path for what it finds at `path`."""
        return f"/proc/{self.thread}/root{path}"

    def namespace(self, kind: str) -> str:
        return os.readlink(f"/proc/{self.thread}/ns/{kind}")

    def is_thread_of(self, other: "Caller") -> bool:
        return os.path.exists(f"/proc/{other.thread}/task/{self.thread}")

    def listens(self, protocol: str, port: int) -> bool:
        """Whether anything in its network waits on that port."""
        for table in (protocol, f"{protocol}6"):
            with contextlib.suppress(FileNotFoundError), open(f"/proc/{self.thread}/net/{table}") as rows:
                if any(row[1].endswith(f":{port:04X}") and row[3] in ("0A", "07") for row in map(str.split, rows)):
                    return True
        return False

    def real_path(self, name: str, folder: int = _AT_FDCWD, *, follow: bool = True) -> str:
        """As `os.path.realpath` would give it there."""
        if not name.startswith("/"):
            start = "cwd" if folder == _AT_FDCWD else f"fd/{folder}"
            name = f"{os.readlink(f'/proc/{self.thread}/{start}')}/{name}"
        path, links, waiting = "", 0, [part for part in reversed(name.split("/")) if part not in ("", ".")]
        while waiting:
            part = waiting.pop()
            path = path.rpartition("/")[0] if part == ".." else f"{path}/{part}"
            if (waiting or follow) and links < _MOST_LINKS and not path.startswith(_NOT_ON_DISK):
                with contextlib.suppress(OSError):
                    target = os.readlink(self.sees(path))
                    path, links = "" if target.startswith("/") else path.rpartition("/")[0], links + 1
                    waiting += [part for part in reversed(target.split("/")) if part not in ("", ".")]
        return path or "/"


class Reach(NamedTuple):
    """A connection, or a datagram."""

    host: str
    """An IP address, the path of a unix socket, or `@` and an abstract one's name."""
    port: int | None = None
    is_datagram: bool = False
    data: bytes | None = None
    """What is sent. None for a `connect`."""
    descriptor: int = -1

    @property
    def is_loopback(self) -> bool:
        return self.host in ("::", "::1", "0.0.0.0") or self.host.startswith("127.")

    def __str__(self) -> str:
        return self.host if self.port is None else f"{self.host}:{self.port}"


class Write(NamedTuple):
    path: str
    act: Act


def read_attempts(caller: Caller, call: SystemCall, arguments: list[int]) -> list[Reach | Write]:
    """Nothing, for a call that changes no file or fails by itself."""
    if call.paths:
        return list(_writes(caller, call, arguments))
    data = None
    if call.act == "connect":
        place, size = arguments[1:3]
    elif call.act == "sendto":
        (place, size), data = arguments[4:6], caller.memory(arguments[1], min(arguments[2], 512))
    else:
        (place, size), data = struct.unpack("PI", caller.memory(arguments[1], 12)), b""
    reach = _address(caller, caller.memory(place, min(size & 0xFFFFFFFF, 128))) if place and size else None
    if reach is None:
        return []
    descriptor = _signed(arguments[0])
    protocol = os.getxattr(f"/proc/{caller.thread}/fd/{descriptor}", "system.sockprotoname")
    return [reach._replace(is_datagram=protocol.startswith(b"UDP"), data=data, descriptor=descriptor)]


def _address(caller: Caller, raw: bytes) -> Reach | None:
    family, port = struct.unpack_from("H", raw)[0], int.from_bytes(raw[2:4])
    if family == socket.AF_INET:
        return Reach(str(ipaddress.IPv4Address(raw[4:8])), port)
    if family == socket.AF_INET6:
        address = ipaddress.IPv6Address(raw[8:24])
        return Reach(str(address.ipv4_mapped or address), port)
    if family != socket.AF_UNIX:
        return None if family in _ONLY_THIS_MACHINE else Reach(f"an address of family {family}", 0)
    if raw[2:3] == b"\0":
        return Reach("@" + os.fsdecode(raw[3:].rstrip(b"\0")))
    return Reach(caller.real_path(os.fsdecode(raw[2:].partition(b"\0")[0])))


def _writes(caller: Caller, call: SystemCall, arguments: list[int]) -> list[Write]:
    paths = []
    for folder, place in call.paths:
        text = caller.memory(arguments[place], _MOST_PATH_BYTES) if arguments[place] else b""
        if name := os.fsdecode(text.partition(b"\0")[0]):
            start = _AT_FDCWD if folder is None else _signed(arguments[folder])
            paths.append(caller.real_path(name, start, follow=call.act in ("open", "alter")))
    if not paths or paths[0].startswith(_NOT_ON_DISK):
        return []
    first = caller.sees(paths[0])
    if call.act == "open":
        creates = call.flags is None or arguments[call.flags] & os.O_CREAT
        has_effect = os.path.isfile(first) or (creates and not os.path.lexists(first))
    else:
        has_effect = os.path.lexists(first) != (call.act == "make")
    return [Write(path, call.act) for path in paths] if has_effect else []


def _signed(argument: int) -> int:
    return int.from_bytes(argument.to_bytes(8)[4:], signed=True)


def name_asked_for(query: bytes) -> str:
    """The host name in a DNS query."""
    labels, rest = [], query[12:]
    while rest and rest[0]:
        labels.append(rest[1 : 1 + rest[0]].decode("ascii", "replace"))
        rest = rest[1 + rest[0] :]
    return ".".join(labels).lower()

"""The members of an Inspect `.eval` file: a zip that may use Zstandard, which `zipfile` reads only from Python 3.14."""

import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from runopsy_adapter.importers.sources import MAX_BYTES, parse_documents, too_large
from runopsy_core.errors import RunopsyError

MAGIC = b"PK\x03\x04"
_LOCAL_HEADER = struct.Struct("<4s4xH8xI4xHH")
_ZSTANDARD = 93


class _Member(NamedTuple):
    offset: int
    size: int


class Archive:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.cut = False
        try:
            with zipfile.ZipFile(path) as archive:
                self.members = {i.filename: _Member(i.header_offset, i.compress_size) for i in archive.infolist()}
        except (zipfile.BadZipFile, NotImplementedError):
            self.members, self.cut = self._scan(), True

    def _scan(self) -> dict[str, _Member]:
        """A zip's index is at its end. Without it, each member's own header leads to the next."""
        members, offset = {}, 0
        with self.path.open("rb") as file:
            while len(header := file.read(_LOCAL_HEADER.size)) == _LOCAL_HEADER.size and header.startswith(MAGIC):
                _, _, size, name_length, extra_length = _LOCAL_HEADER.unpack(header)
                members[file.read(name_length).decode(errors="replace")] = _Member(offset, size)
                offset = file.seek(extra_length + size, 1)
        return members

    def read(self, name: str) -> Any:
        """A member's JSON. In an archive that is cut short: what is left of it, or None."""
        import zstandard

        member, place = self.members[name], f"{name} in {self.path}"
        if member.size > MAX_BYTES:
            raise too_large(place)
        try:
            with self.path.open("rb") as file:
                file.seek(member.offset)
                _, method, _, name_length, extra_length = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
                file.seek(name_length + extra_length, 1)
                data = file.read(member.size)
            if method == _ZSTANDARD:
                data = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read(MAX_BYTES + 1)
            elif method != zipfile.ZIP_STORED:
                data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, MAX_BYTES + 1)
            if len(data) <= MAX_BYTES:
                (document,), cut = parse_documents(data.decode(errors="ignore" if self.cut else "strict"), place)
                self.cut |= cut
                return document
        except (ValueError, struct.error, zlib.error, zstandard.ZstdError, RunopsyError) as error:
            if self.cut:
                return None
            raise RunopsyError(f"Cannot read {place} ({str(error).rstrip('.')}); get the log again.") from None
        raise too_large(place)

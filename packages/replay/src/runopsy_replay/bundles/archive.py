"""The `.repro` file: a zip whose manifest lists every member's digest. The same bundle gives the same bytes.

The format is public, and at version 1. Values are JSON, and a type that JSON lacks is an object with the key `$rr`.
Paths begin with `/__checkout__`. A reader keeps unknown keys, and listed members that it does not know.

- `manifest.json` has `repro_version`, `signature`, `commit`, `folder` (within the repository), `lock`, `created`,
  `expires`, `complete`, `unhooked` (what was touched but not captured), `rerun` (the steps whose bodies run),
  `constants`, `members` (the BLAKE3 of each) and `seal` (a digest of these keys, bar the version).
- `request.json` has `entry`: the function, request or command, and its input.
- `env.json` has `clock`, `timezone`, `random_seed`, `flags`, `settings` and `values` (each clock, random or uuid read).
- `fixtures/rows.json` has `databases`, a list of `databases.catalog.Fixture`.
- `fixtures/checkpoints.json` is the workspace, and `fixtures/files/` holds its contents by digest.
- `mocks/calls.jsonl` has one call a line: `i` step, `k` kind, `n` name, `p` enclosing step, `args`, `s` status and
  `r` result.
- `mocks/run.json` says how the run began and ended. For a fork, `mocks/ancestors.json` has the runs before it.
"""

import io
import json
import os
import re
import stat
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import orjson
from blake3 import blake3
from pydantic import ValidationError

from runopsy_core import disk
from runopsy_core.errors import RunopsyError, describe_os_error
from runopsy_core.run.identity import fingerprint
from runopsy_core.values.trees import Tree
from runopsy_replay.bundles import encryption, validation
from runopsy_replay.bundles.bundle import REPRO_VERSION, Bundle, BundledRun
from runopsy_replay.bundles.records import BundleManifest
from runopsy_replay.bundles.validation import Unusable

MAX_BYTES = 256 << 20
"""Of the file, and of its members together once unpacked."""
MAX_MEMBERS = 50_000
_LARGE_BYTES = 4 << 20
"""A member past this is packed for speed."""
MANIFEST = "manifest.json"
_FILES = "fixtures/files/"
_SEALED = (
    *("signature", "commit", "folder", "lock", "created", "expires"),
    *("complete", "unhooked", "rerun", "constants", "members"),
)
_NOT_SPACE = re.compile(r"\S")
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OverflowError)


def seal(manifest: Mapping[str, object]) -> str:
    """Covers the keys of version 1, so that a tool may add its own."""
    return fingerprint([manifest.get(key) for key in _SEALED])


def _document(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def _members(bundle: Bundle) -> dict[str, bytes]:
    run, unknown = bundle.run, bundle.unknown_keys
    documents: dict[str, Mapping[str, object]] = {
        "request.json": {"entry": run.entry or {}},
        "env.json": {**bundle.env, "flags": bundle.flags, "settings": bundle.settings, "values": run.values},
        "mocks/run.json": {"header": run.header, "notes": run.notes, "gaps": run.gaps, "ending": run.ending},
        "fixtures/rows.json": {"databases": bundle.databases},
    }
    members = {name: _document({**unknown.get(name, {}), **document}) for name, document in documents.items()}
    members["mocks/calls.jsonl"] = b"".join(orjson.dumps(call, option=orjson.OPT_APPEND_NEWLINE) for call in run.calls)
    # Not orjson, because file names need not be valid Unicode.
    for name, document in (
        ("fixtures/checkpoints.json", {"checkpoints": run.checkpoints}),
        (
            "mocks/ancestors.json",
            {"runs": [{**vars(ancestor), "entry": ancestor.entry or {}} for ancestor in bundle.ancestors]},
        ),
    ):
        members[name] = json.dumps({**unknown.get(name, {}), **document}).encode()
    members |= {_FILES + digest: bundle.files[digest] for digest in sorted(bundle.named_files())}
    return {**bundle.unknown_members, **members}


def to_bytes(bundle: Bundle, recipients: Sequence[str] = ()) -> bytes:
    members = _members(bundle)
    manifest = {**bundle.manifest, "members": {name: blake3(data).hexdigest() for name, data in members.items()}}
    members = {MANIFEST: _document({**manifest, "seal": seal(manifest)}), **members}
    if excess := _excess(len(members), sum(map(len, members.values()))):
        raise RunopsyError(f"The bundle {excess}; record with a smaller workspace, or a shorter run.")
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, 1 if len(data) > _LARGE_BYTES else None)
    return encryption.encrypt(packed.getvalue(), recipients) if recipients else packed.getvalue()


def write(bundle: Bundle, path: str | os.PathLike[str], recipients: Sequence[str] = ()) -> None:
    save(to_bytes(bundle, recipients), path)


def save(data: bytes, path: str | os.PathLike[str]) -> None:
    if os.path.isdir(path):
        raise RunopsyError(f"{path} is a folder; name a file, such as {Path(path, 'bug.repro')}.")
    disk.replace(Path(path), data)


def is_bundle(path: Path) -> bool:
    """By name or by content, so that a damaged bundle is still refused as one."""
    if path.suffix.lower() == ".repro" or not path.is_file():
        return path.suffix.lower() == ".repro"
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"PK") and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return {MANIFEST, "request.json"} <= set(archive.namelist())
    return encryption.is_encrypted(start) or start[30:].startswith(MANIFEST.encode())


def load(path: str | os.PathLike[str]) -> bytes:
    try:
        if os.path.getsize(path) > MAX_BYTES:
            raise RunopsyError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB; ask for a smaller bundle.")
        with open(path, "rb") as file:
            return file.read(MAX_BYTES)
    except OSError as error:
        raise RunopsyError(
            f"Cannot read the bundle: {describe_os_error(error)}; `runopsy pack RUN -o FILE` writes one."
        ) from None


def read(path: str | os.PathLike[str], identities: Sequence[str | Path] = ()) -> Bundle:
    return from_bytes(load(path), str(path), identities)


def from_bytes(data: bytes, name: str = "The bundle", identities: Sequence[str | Path] = ()) -> Bundle:
    """Unpacks in memory, and checks everything before it returns."""
    if encryption.is_encrypted(data):
        data = encryption.decrypt(data, name, identities)
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            bundle = _assemble(*_unpack(archive, name))
        validation.check(bundle)
        return bundle
    except Unusable as problem:
        cause = str(problem)
    except _ZIP_ERRORS as error:
        started = data.startswith(b"PK")
        cause = f"is truncated or damaged ({error})" if started else "is not a .repro bundle" if data else "is empty"
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"is damaged ({'.'.join(map(str, first['loc']))}: {first['msg']})"
    except (RecursionError, orjson.JSONEncodeError):
        cause = "holds a value that is nested over 250 deep, or is not text"
    except KeyError as error:
        cause = f"is damaged (it lacks {error})"
    except (ValueError, TypeError, AttributeError) as error:
        cause = f"is damaged ({error})"
    raise RunopsyError(f"{name} {cause}; nothing was unpacked, so ask for a new copy.")


def _excess(count: int, size: int) -> str | None:
    if count > MAX_MEMBERS:
        return f"holds {count:,} files, past the limit of {MAX_MEMBERS:,}"
    return f"unpacks to {size >> 20:,} MiB, past the limit of {MAX_BYTES >> 20} MiB" if size > MAX_BYTES else None


def read_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> bytes:
    if info.flag_bits & 1 or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Unusable(f"holds {info.filename} under a password, or packed other than by deflate")
    with archive.open(info) as member:
        # With a size, so that a member which understates its own is never unpacked whole.
        content, most = io.BytesIO(), min(info.file_size, MAX_BYTES) + 1
        while block := member.read(min(1 << 20, most - content.tell())):
            content.write(block)
    return content.getvalue()


def _unpack(archive: zipfile.ZipFile, name: str) -> tuple[BundleManifest, dict[str, bytes]]:
    infos = archive.infolist()
    if excess := _excess(len(infos), sum(info.file_size for info in infos)):
        raise Unusable(excess)
    for info in infos:
        path = info.orig_filename.replace("\\", "/").removesuffix("/")
        if not validation.is_relative(path) or path[1:2] == ":" or stat.S_ISLNK(info.external_attr >> 16):
            raise validation.outside(info.orig_filename)
    files = {info.filename: info for info in infos if not info.is_dir()}
    if len(files) != sum(not info.is_dir() for info in infos):
        raise Unusable("was altered: it holds two files of one name")
    if MANIFEST not in files:
        raise Unusable(f"is not a .repro bundle: it has no {MANIFEST}")
    manifest = json.loads(read_member(archive, files.pop(MANIFEST)))
    if int(str(version := manifest["repro_version"]).partition(".")[0]) > REPRO_VERSION:
        raise RunopsyError(
            f"{name} has repro_version {version}, newer than version {REPRO_VERSION} that this release reads; "
            "upgrade runopsy-replay."
        )
    validation.conforms(BundleManifest, manifest)
    validation.conforms(dict[str, str], manifest["members"])
    if manifest.pop("seal", None) != seal(manifest):
        raise Unusable(f"was altered: {MANIFEST} does not match its seal")
    listed = manifest.pop("members")
    if odd := sorted(listed.keys() ^ files.keys()):
        raise Unusable(f"was altered: {odd[0]} was {'removed' if odd[0] in listed else 'added'}")
    members = {}
    for member, info in files.items():
        members[member] = read_member(archive, info)
        if blake3(members[member]).hexdigest() != listed[member]:
            raise Unusable(f"was altered: {member} does not match its digest in the manifest")
    return manifest, members


def _documents(lines: str) -> list[Any]:
    """Parsed in place: a line may be most of the bundle, and orjson would take several copies of it."""
    documents, end, decoder = [], 0, json.JSONDecoder()
    while start := _NOT_SPACE.search(lines, end):
        document, end = decoder.raw_decode(lines, start.start())
        documents.append(document)
    return documents


def _assemble(manifest: BundleManifest, members: dict[str, bytes]) -> Bundle:
    unknown: dict[str, Tree] = {}

    def take(name: str, *keys: str) -> list[Any]:
        document = unknown[name] = json.loads(members.pop(name))
        return [document.pop(key) for key in keys]

    flags, settings, values = take("env.json", "flags", "settings", "values")
    header, notes, gaps, ending = take("mocks/run.json", "header", "notes", "gaps", "ending")
    [entry], [databases] = take("request.json", "entry"), take("fixtures/rows.json", "databases")
    [checkpoints], [older] = take("fixtures/checkpoints.json", "checkpoints"), take("mocks/ancestors.json", "runs")
    calls = _documents(members.pop("mocks/calls.jsonl").decode())
    bundle = Bundle(
        manifest,
        BundledRun(header, entry or None, calls, values, checkpoints, notes, gaps, ending),
        [BundledRun(**{part.name: run[part.name] for part in fields(BundledRun)}) for run in older],
        {name.removeprefix(_FILES): members.pop(name) for name in list(members) if name.startswith(_FILES)},
        databases,
        flags,
        settings,
        unknown.pop("env.json"),
        {name: keys for name, keys in unknown.items() if keys},
        members,
    )
    # Whatever is read must be writable again, which bounds its depth.
    orjson.dumps([databases, bundle.env, unknown, [{**vars(run), "checkpoints": None} for run in bundle.recordings]])
    return bundle

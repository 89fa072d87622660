"""A bundle holds production data, so it has an end: it is then refused, and swept away."""

import contextlib
import datetime
import json
import os
import re
import time
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from runopsy_core.errors import Refused, RunopsyError, needs_extra
from runopsy_core.maintenance import remove_runs
from runopsy_core.store.journal import read_ends
from runopsy_core.store.layout import Layout
from runopsy_core.store.writer import JOURNAL

if TYPE_CHECKING:  # `runopsy gc` sweeps without reading a bundle, and starts in half the time so.
    from runopsy_replay.bundles.bundle import Bundle

DEFAULT_SECONDS = 30 * 86400
_MANIFEST_BYTES = 16 << 20


def timestamp(seconds: float) -> str:
    latest = 253402300799
    return datetime.datetime.fromtimestamp(min(seconds, latest), datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def has_passed(moment: str | None) -> bool:
    return moment is not None and datetime.datetime.fromisoformat(moment).timestamp() <= time.time()


def refuse_if_expired(bundle: "Bundle", name: str) -> None:
    if has_passed(expires := bundle.manifest["expires"]):
        raise Refused(f"{name} expired at {expires}; delete it, and capture or pack the failure again.")


def file_name(bundle: "Bundle") -> str:
    """It holds the expiry, so that an encrypted bundle can be swept without its key."""
    from runopsy_replay.bundles.signature import signature_id

    manifest = bundle.manifest
    until = f"-until-{re.sub('[-:]', '', manifest['expires'])}" if manifest["expires"] else ""
    failure = signature_id(manifest["signature"])
    return f"{failure}-{re.sub('[-:]', '', manifest['created'])}-{bundle.run.header['id'][:6]}{until}.repro"


def _has_expired(name: str, opener: Callable[..., IO[bytes]]) -> bool:
    """What cannot be read as expired is left alone."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, RuntimeError, zipfile.BadZipFile, zlib.error):
        if named := re.search(r"-until-(\d{8}T\d{6}Z)\.repro$", name):
            return has_passed(named[1])
        with opener(name, "rb") as file, zipfile.ZipFile(file) as archive, archive.open("manifest.json") as manifest:
            return has_passed(json.loads(manifest.read(_MANIFEST_BYTES))["expires"])
    return False


def sweep(location: str | Path, *, dry_run: bool = False) -> list[str]:
    """Remove the expired `.repro` files of a folder or an fsspec URL, and return their names."""
    opener: Any = open
    remove: Any = os.unlink
    if "://" in str(location):
        try:
            import fsspec
        except ImportError:
            raise RunopsyError(needs_extra("A URL", "fsspec")) from None
        system, folder = fsspec.url_to_fs(str(location))
        names, opener, remove = system.ls(folder, detail=False), system.open, system.rm_file
    else:
        names = [os.path.join(location, name) for name in os.listdir(location)]
    expired = sorted(name for name in names if name.lower().endswith(".repro") and _has_expired(name, opener))
    for name in () if dry_run else expired:
        with contextlib.suppress(FileNotFoundError):  # Another worker swept it first.
            remove(name)
    return expired


def sweep_imported(store: Layout, *, dry_run: bool = False) -> list[str]:
    """Remove the runs that came from bundles which have since expired, with their forks."""
    runs = (summary.id for summary in store.summaries())
    expired = [run for run in runs if has_passed(read_ends(store.run_folder(run) / JOURNAL)[0].get("expires"))]
    return remove_runs(store, expired, with_forks=True).runs if expired and not dry_run else expired

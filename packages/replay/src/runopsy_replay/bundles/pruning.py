"""A SQLite file of the workspace goes into a bundle as the rows that the run read from it, never whole."""

import fnmatch
from collections.abc import Sequence
from typing import NamedTuple

from runopsy_core.files.databases import MAGIC, SIDE_FILES
from runopsy_core.store.blobs import content_digest
from runopsy_core.store.runs import Run
from runopsy_replay.bundles import sqlite_files
from runopsy_replay.bundles.bundle import Bundle
from runopsy_replay.databases.catalog import QueryFailed
from runopsy_replay.databases.fixtures import Made, statements_of
from runopsy_replay.databases.sqlite_images import with_rows_read


class Pruned(NamedTuple):
    """Of one database file's fullest version."""

    path: str
    kept_rows: int
    all_rows: int


def prune(bundle: Bundle, run: Run, keep: Sequence[str]) -> list[Pruned]:
    """Each version of a file is made anew, so no free page or index keeps what was left out."""
    made: dict[str, list[Made]] = {}
    for member in reversed(run.lineage):
        for statement in statements_of(member):
            path = statement.about.get("database", "").removeprefix(f"{member.header.workspace}/")
            made.setdefault(path, []).append(statement)
    deltas = [point["files"] for recording in bundle.recordings for point in recording.checkpoints]
    digests: dict[tuple[str, str], str | None] = {}
    found: dict[str, Pruned] = {}
    databases = {path for delta in deltas for path, entry in delta.items() if _is_database(bundle, entry)}
    databases -= {path for path in databases if any(path == it or fnmatch.fnmatch(path, it) for it in keep)}
    for delta in deltas:
        for path in [path for path in delta if _is_side_file(path, databases)]:
            del delta[path]  # It holds pages of the database, whoever wrote them.
        for path in [path for path in delta.keys() & databases if _is_database(bundle, delta[path])]:
            kind, mode, digest = delta[path]
            if (path, digest) not in digests:
                digests[path, digest] = _replace(bundle, path, bundle.files[digest], made.get(path, []), found)
            delta[path] = digests[path, digest] and [kind, mode, digests[path, digest]]
    bundle.files = {digest: bundle.files[digest] for digest in sorted(bundle.named_files())}
    return sorted(found.values())


def _is_database(bundle: Bundle, entry: list[str] | None) -> bool:
    return entry is not None and entry[0] in "fr" and bundle.files[entry[2]].startswith(MAGIC)


def _is_side_file(path: str, databases: set[str]) -> bool:
    """A database that is still empty is known only by its extension."""
    return path.endswith(SIDE_FILES) and (path.rpartition("-")[0] in databases or "." in path.rpartition("/")[2])


def _replace(bundle: Bundle, path: str, content: bytes, made: list[Made], found: dict[str, Pruned]) -> str | None:
    """The digest of what stands for this version."""
    unhooked = bundle.manifest["unhooked"]
    try:
        least, gaps = with_rows_read(content, made)
    except QueryFailed as error:
        least, gaps = None, [f"{path} could not be read ({error}), and was left out"]
    unhooked += [gap for gap in gaps if gap not in unhooked]
    if least is None:
        return None
    counts = Pruned(path, sqlite_files.count_rows(least), sqlite_files.count_rows(content))
    found[path] = max(found.get(path, counts), counts)
    bundle.files[digest := content_digest(least)] = least
    return digest

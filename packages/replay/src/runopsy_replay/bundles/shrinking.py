"""Takes away rows, mocks, files and fields of the request for as long as the failure keeps its signature."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from runopsy_core.errors import RunopsyError
from runopsy_core.files.databases import MAGIC
from runopsy_core.run.records import called_function
from runopsy_core.store.blobs import content_digest
from runopsy_core.values.trees import TAG, Tree
from runopsy_replay.bundles import sqlite_files
from runopsy_replay.bundles.bundle import ROOT, Bundle
from runopsy_replay.bundles.minimising import minimise
from runopsy_replay.bundles.reproducing import Reproducer, Reproduction
from runopsy_replay.bundles.rerunning import opened

MAX_REPLAYS = 300
_REQUEST_PARTS = ("headers", "json", "form")


@dataclass(frozen=True)
class Shrunk:
    bundle: Bundle
    before: dict[str, int]
    after: dict[str, int]
    replays: int
    finished: bool
    """False if the replays ran out first."""


def _inputs(bundle: Bundle) -> list[Tree]:
    if (entry := called_function(bundle.run.entry)) is None:
        return []
    if "protocol" in entry:
        return [entry["kwargs"][part] for part in _REQUEST_PARTS if part in entry["kwargs"]]
    return [*entry["args"], entry["kwargs"]]


def _query(bundle: Bundle) -> list[str]:
    return list(filter(None, str(_request(bundle).get("query", "")).split("&")))


def _request(bundle: Bundle) -> dict[str, Tree]:
    entry = called_function(bundle.run.entry)
    return entry["kwargs"] if entry and "protocol" in entry else {}


def _data_files(bundle: Bundle) -> list[str]:
    run = bundle.run
    code = {path.removeprefix(f"{run.header.get('workspace', ROOT)}/") for path in run.notes.get("code", ())}
    entries = (item for point in run.checkpoints for item in point["files"].items())
    return sorted({path for path, entry in entries if entry and entry[0] in "frl"} - code)


def _sqlite_entries(bundle: Bundle) -> dict[str, list[list[Any]]]:
    """By digest, the checkpoints' entries for SQLite files."""
    found: dict[str, list[list[Any]]] = {}
    for entry in (entry for point in bundle.run.checkpoints for entry in point["files"].values()):
        if entry and entry[0] in "fr" and bundle.files[entry[2]].startswith(MAGIC):
            found.setdefault(entry[2], []).append(entry)
    return found


def _leaves(tree: Tree) -> int:
    if type(tree) is dict:
        return _leaves(tree["v"]) if TAG in tree else sum(map(_leaves, tree.values()))
    return sum(map(_leaves, tree)) if type(tree) is list else 1


def measure(bundle: Bundle) -> dict[str, int]:
    in_files = sum(1 for digest in _sqlite_entries(bundle) for _ in sqlite_files.row_ids(bundle.files[digest]))
    return {
        "rows": sum(len(table["rows"]) for table in bundle.tables) + in_files,
        "mocks": len(bundle.run.calls),
        "fields": _leaves(_inputs(bundle)) + len(_query(bundle)),
        "files": len(_data_files(bundle)),
    }


class _Shrinker:
    """Edits its own copy of the bundle in place, and replays it after each edit."""

    def __init__(
        self, bundle: Bundle, reproducer: Reproducer, first: Reproduction, limit: int, tick: Callable[[], None]
    ):
        self.bundle, self.replays, self.removed = bundle, 1, 0
        self._bench, self._first, self._limit, self._tick = reproducer, first, limit, tick

    def _still_fails(self) -> bool:
        if self.replays >= self._limit:
            return False
        self.replays += 1
        self._tick()
        try:
            result = self._bench.replay(self.bundle)
        except RunopsyError:
            return False  # Such as rows that no longer load.
        # A tool that ran for want of its mock would tie the bundle to this machine.
        return result.verdict == "reproduced" and result.unrecorded <= self._first.unrecorded

    def _reduce(self, items: Sequence[Any], leave: Callable[[list[Any]], None]) -> None:
        def suffices(kept: list[Any]) -> bool:
            leave(kept)
            return self._still_fails()

        leave(kept := minimise(items, suffices))
        self.removed += len(items) - len(kept)

    def rows(self) -> None:
        def leave(kept: list[Any]) -> None:
            for table in self.bundle.tables:
                table["rows"] = [row for owner, row in kept if owner is table]

        self._reduce([(table, row) for table in self.bundle.tables for row in table["rows"]], leave)

    def rows_in_files(self) -> None:
        for digest, entries in _sqlite_entries(self.bundle).items():
            self._thin_file(self.bundle.files[digest], entries)

    def _thin_file(self, whole: bytes, entries: list[list[Any]]) -> None:
        files, ids = self.bundle.files, list(sqlite_files.row_ids(whole))
        permanent = set(files)

        def leave(kept: list[tuple[str, int]]) -> None:
            content = sqlite_files.without_rows(whole, set(ids) - set(kept)) or whole
            if entries[0][2] not in permanent:
                del files[entries[0][2]]
            files[digest := content_digest(content)] = content
            for entry in entries:
                entry[2] = digest

        self._reduce(ids, leave)

    def mocks(self) -> None:
        whole, rerun = self.bundle.run, self.bundle.manifest.get("rerun", ())
        served = [call["i"] for call in whole.calls if not call.get("p") or call["p"] in rerun]

        def leave(kept: list[int]) -> None:
            self.bundle.run = whole.without(set(served) - set(kept))

        self._reduce(served, leave)

    def files(self) -> None:
        run, paths = self.bundle.run, _data_files(self.bundle)
        whole = run.checkpoints

        def leave(kept: list[str]) -> None:
            gone = set(paths) - set(kept)
            run.checkpoints = [
                {**point, "files": {path: entry for path, entry in point["files"].items() if path not in gone}}
                for point in whole
            ]

        self._reduce(paths, leave)

    def request(self) -> None:
        if pairs := _query(self.bundle):
            self._reduce(pairs, lambda kept: _request(self.bundle).update(query="&".join(kept)))
        for container in _containers(_inputs(self.bundle)):
            self._thin(container)

    def replies(self) -> None:
        """The items of lists that tools and servers gave: rows by another road."""
        rerun = self.bundle.manifest.get("rerun", ())
        calls = (call for call in self.bundle.run.calls if call["k"] != "model" and call["i"] not in rerun)
        for container in _containers([call.get("r") for call in calls if not call.get("p") or call["p"] in rerun]):
            if type(container) is list and len(container) > 1:
                self._thin(container)

    def _thin(self, container: Any) -> None:
        def leave(kept: list[Any]) -> None:
            container.clear()
            (container.update if type(container) is dict else container.extend)(kept)

        self._reduce(list(container.items() if type(container) is dict else container), leave)


def _containers(trees: list[Tree]) -> Iterator[Any]:
    """Plain objects and lists, outermost first. What the caller removes from one is not visited."""
    for tree in trees:
        if type(tree) is dict and TAG in tree:
            inner = tree["v"]
            if tree[TAG] in ("object", "model", "tuple"):
                yield from _containers(list(inner.values()) if type(inner) is dict else inner)
        elif type(tree) in (dict, list):
            yield tree
            yield from _containers(list(tree.values() if type(tree) is dict else tree))


def _without_copies_of_rows(bundle: Bundle) -> None:
    """Statements, and the tools round them, hold the rows again, and a repro uses neither's result."""
    statements = bundle.scratch_steps()
    holders = {call.get("p") for call in bundle.run.calls if call["i"] in statements}
    bare = opened(bundle, "guard")[0].run.calls
    bundle.run.calls = [new if new["i"] in holders else old for old, new in zip(bundle.run.calls, bare, strict=True)]
    bundle.run = bundle.run.without(statements)


def shrink(
    bundle: Bundle, reproducer: Reproducer, limit: int = MAX_REPLAYS, tick: Callable[[], None] = lambda: None
) -> Shrunk:
    first = reproducer.reproduce(bundle)
    if first.verdict != "reproduced":
        raise RunopsyError(
            f"Only a bundle that reproduces can be shrunk, and this one's verdict is `{first.verdict}`. "
            f"{first.reason} Shrink it in a checkout that has the bug."
        )
    small = bundle.copy()
    small.manifest["rerun"] = first.rerun
    _without_copies_of_rows(small)
    shrinker = _Shrinker(small, reproducer, first, limit, tick)
    passes = (shrinker.rows, shrinker.mocks, shrinker.replies, shrinker.request, shrinker.files, shrinker.rows_in_files)
    # Round and round, until every pass has run since the last one that took something away.
    number = idle = 0
    while idle < len(passes):
        removed = shrinker.removed
        passes[number % len(passes)]()
        number, idle = number + 1, idle + 1 if shrinker.removed == removed else 1
    small.manifest["shrunk"] = True
    return Shrunk(small, measure(bundle), measure(small), shrinker.replays, shrinker.replays < limit)

"""Makes a bundle from a stored run, or from the events that a capture kept in memory."""

import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import cast
from urllib.parse import urlsplit

from runopsy_adapter.gateway.coding_agents import VENDOR_HOSTS, VERSION_NOTE
from runopsy_adapter.seams.sql import unnumbered
from runopsy_core.files.exclusions import is_of_git
from runopsy_core.files.snapshots import read_delta
from runopsy_core.run.records import Event, FunctionEntry, called_function
from runopsy_core.store.journal import read_events
from runopsy_core.store.runs import Run
from runopsy_core.store.writer import JOURNAL
from runopsy_core.values.trees import Tree, contains_tag
from runopsy_replay.bundles import checkout
from runopsy_replay.bundles.bundle import PAYLOAD_KEYS, REPRO_VERSION, ROOT, Bundle, BundledRun
from runopsy_replay.bundles.expiry import timestamp
from runopsy_replay.bundles.records import BundledEnding, BundleManifest, Clock
from runopsy_replay.bundles.rerunning import steps_to_rerun
from runopsy_replay.bundles.signature import recorded_signature
from runopsy_replay.bundles.validation import is_rooted, link_stays_inside
from runopsy_replay.databases.catalog import Fixture
from runopsy_replay.isolation.instruction_files import OWN_NOTE
from runopsy_replay.replaying.relocation import Relocation
from runopsy_replay.routing.steadying import OF_THE_SESSION


def from_run(
    run: Run,
    *,
    expires_in: float | None = None,
    verbatim: bool = False,
    databases: Sequence[Fixture] = (),
    unhooked: Iterable[str] = (),
) -> Bundle:
    """With `verbatim` the repository's own files travel too: for another store of the same owner."""
    recordings = [_read(member, verbatim) for member in run.lineage]
    bundle = _finish(recordings, list(databases), not any(gap.damage for gap in run.gaps), unhooked, expires_in)
    bundle.files = {digest: run.blobs.get(digest) for digest in sorted(bundle.named_files())}
    return bundle


def _without_account(run: BundledRun) -> BundledRun:
    """A coding agent names its user's account and machine to its vendor, and on its screen."""
    own = {call["i"] for call in run.calls if call["k"] == "http" and not call.get("p") and _is_to_vendor(call)}
    run = run.without(own)
    for call in (call for call in run.calls if call["k"] == "model"):
        for key in call.keys() & {"args", "asked"}:
            call[key] = {name: part for name, part in call[key].items() if name not in OF_THE_SESSION}
    if run.notes.get("interactive"):
        run.ending.pop("output", None)
    run.notes.pop(OWN_NOTE, None)
    return run


def _is_to_vendor(call: Event) -> bool:
    return VENDOR_HOSTS.fullmatch(urlsplit(str(call["args"].get("url"))).hostname or "") is not None


def _gather(events: Iterable[Event]) -> BundledRun:
    run, calls = BundledRun(), dict[int, Event]()
    for event in events:
        kind, fields = event["t"], {key: item for key, item in event.items() if key not in ("t", "h")}
        if kind == "run":
            run.header = {key: item for key, item in fields.items() if key not in ("entry", "version")}
        elif kind == "call" or (kind == "done" and event["i"] in calls):
            calls.setdefault(event["i"], {}).update(fields)
        elif kind == "value":
            run.values.append(fields)
        elif kind == "note":
            run.notes[event["key"]] = event["v"]
        elif kind == "end":
            run.ending = cast(BundledEnding, fields)
    run.calls = [calls[index] for index in sorted(calls)]
    if "error" in run.notes:
        run.ending.setdefault("error", run.notes.pop("error"))
    run.notes.pop("returned", None)
    run.notes.pop("discarded", None)
    return run


def _read(run: Run, verbatim: bool) -> BundledRun:
    found = _gather(read_events(run.store.run_folder(run.id) / JOURNAL))
    found.entry = run.entry
    found.ending.setdefault("status", "interrupted" if run.status == "running" else run.status)
    found.gaps = [{"why": gap.why, "i": gap.step} for gap in run.gaps]
    for holder in (*found.calls, *found.values, cast(Event, found.ending)):
        for key in holder.keys() & {*PAYLOAD_KEYS, "v", "output", "error"}:
            holder[key] = run.vault.get(holder[key])
    if "input" in found.notes:  # What was piped into a program behind the gateway.
        found.notes["input"] = run.vault.get(found.notes["input"])
    if not verbatim:
        found.notes.pop("output_content", None)
        found.notes.pop("uncaptured_writes", None)
    for call in () if verbatim else found.calls:
        if "implicit" in (call.get("m") or ()):  # A digest cannot be given a pseudonym.
            call["m"] = {key: fact for key, fact in call["m"].items() if key != "implicit"}
        if call["k"] == "redis":
            call["m"] = {key: fact for key, fact in call["m"].items() if key != "address"}
        if call["k"] == "sql" and (label := (call.get("m") or {}).get("database")):
            call["m"] = {**call["m"], "database": label.rpartition("/")[2]}  # Not its host, account or folder.
    for point in run.checkpoints:
        files = {}
        for path, entry in sorted(read_delta(run.blobs, point.ref).items()):
            if entry and entry[0] == "l" and not link_stays_inside(path, entry[2]):
                found.gaps.append({"why": f"the link {path} leads out of the workspace, and was left out"})
            elif verbatim or not is_of_git(path):
                files[path] = entry and list(entry)
        found.checkpoints.append({"when": point.when, "i": point.step, "files": files})
    return _without_account(found) if run.coding_agent and not verbatim else found


def _finish(
    recordings: list[BundledRun],
    databases: list[Fixture],
    complete: bool,
    unhooked: Iterable[str],
    expires_in: float | None,
) -> Bundle:
    root = checkout.find_root(recordings[-1])
    top = checkout.repository_top(root)
    run, *ancestors = (_made_neutral(recording, root) for recording in recordings)
    first = recordings[-1].header
    clock: float = first.get("clock") or first["started"]
    env = Clock(clock=clock, timezone=_timezone(), random_seed=int(clock * 1e6) % 2**32)
    whole = (
        run.entry is not None
        and run.entry["kind"] != "live"
        and not run.notes.get("truncated")
        and run.ending.get("status") in ("ok", "failed", "held")
        and not any(contains_tag(run.entry, tag) for tag in ("opaque", "missing"))
    )
    unhooked = [*unhooked, *(gap for database in databases for gap in database.get("gaps", ()))]
    manifest: BundleManifest = {
        "repro_version": REPRO_VERSION,
        "signature": recorded_signature(run),
        "commit": os.environ.get(checkout.COMMIT_VARIABLE) or checkout.commit_of(root, before=clock),
        "folder": str(root.relative_to(top)) if top and top != root else "",
        "lock": checkout.lock_of(root),
        "created": timestamp(run.header["started"]),
        "expires": None if expires_in is None else timestamp(time.time() + expires_in),
        "complete": complete and whole,
        "unhooked": list(dict.fromkeys([*unhooked, *(gap["why"] for gap in run.gaps)])),
        "rerun": steps_to_rerun(run),
        "pseudonymised": False,
    }
    if agent := run.notes.get("coding_agent"):
        manifest["coding_agent"] = f"{agent} {recordings[-1].notes.get(VERSION_NOTE, '')}".strip()
    for recording in (run, *ancestors):  # They have served to find the rows, and name this machine's files.
        recording.values = [value for value in recording.values if value["c"] != unnumbered.CALLER]
    return Bundle(manifest, run, ancestors, databases=databases, env=env)


def _timezone() -> str | None:
    return os.environ.get("TZ") or os.path.realpath("/etc/localtime").partition("/zoneinfo/")[2] or None


def _made_neutral(run: BundledRun, root: Path) -> BundledRun:
    """With nothing left that says where on this machine the program was."""
    moves = [Relocation(ROOT, str(root))]
    workspace = run.header.get("workspace")
    if workspace and not Path(workspace).is_relative_to(root):
        moves.insert(0, Relocation(f"{ROOT}/.runopsy-workspace", workspace))

    def moved(tree: Tree) -> Tree:
        for move in moves:
            tree = move.to_recorded(tree)
        return tree

    given = called_function(run.entry)
    run = run.mapped(moved)
    if "python" in run.notes:
        run.notes["python"] = "python"
    if "code" in run.notes:
        run.notes["code"] = {path: digest for path, digest in run.notes["code"].items() if is_rooted(path)}
    if (function := called_function(run.entry)) and given:
        _neutralise_function(function, given)
    if entry := run.entry:
        entry.pop("python", None)
        entry["cwd"] = entry["cwd"] if is_rooted(entry["cwd"]) else ROOT
        program = next(iter(entry.get("argv") or ()), None)
        if (
            isinstance(program, str)
            and program.startswith("/")
            and (not is_rooted(program) or "/bin/python" in program)
        ):
            entry["argv"] = [name := os.path.basename(program), *entry["argv"][1:]]
            run.header["title"] = run.header.get("title", "").replace(program, name)
    return run


def _neutralise_function(entry: FunctionEntry, given: FunctionEntry) -> None:
    if "protocol" in given:
        # A request's path is no file, even where the checkout is /app and so is the route.
        entry["kwargs"] = given["kwargs"]
    if entry["file"] and not is_rooted(entry["file"]):
        entry["file"] = f"{ROOT}/site-packages/{os.path.basename(entry['file'])}"
    if "path" in entry:
        entry["path"] = [path for path in entry["path"] if is_rooted(path) and not checkout.is_installed(path)]

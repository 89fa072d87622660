"""Puts a bundle into a store as an ordinary run, at home in a checkout of this machine."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runopsy_adapter.recording.commands import is_python_alone
from runopsy_core import disk
from runopsy_core.run.identity import fingerprint
from runopsy_core.run.records import Event
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.settings import load_settings
from runopsy_core.store.blobs import Blobs, ascii_json, content_digest
from runopsy_core.store.runs import Run, Store
from runopsy_core.store.writer import RunWriter
from runopsy_core.values.trees import Tree, plain, tag_of
from runopsy_replay.bundles import constants
from runopsy_replay.bundles.bundle import PAYLOAD_KEYS, ROOT, Bundle, BundledRun
from runopsy_replay.isolation.instruction_files import OWN_NOTE
from runopsy_replay.replaying.relocation import Relocation

_HEADER_KEYS = ("kind", "title", "at", "workspace", "checkpoints", "isolation", "format", "gateway")


def import_bundle(
    bundle: Bundle, store: Store, home: str | Path, *, keep_ids: bool = False, python: str | None = None
) -> Run:
    """Importing twice adds nothing. `keep_ids` is for a bundle of our own making: ids, times and rules stay."""
    folder = Path(os.path.realpath(home))
    bundle = constants.restored(bundle, folder)
    redactor, ids = load_settings(folder).redactor(), dict[str, str]()
    for recording in reversed(bundle.recordings):
        run, old = recording.mapped(Relocation(ROOT, str(folder)).to_actual), recording.header["id"]
        ids[old] = old if keep_ids else _new_id(run, store, [python, *ids.values(), bundle.manifest["expires"]])
        if not store.run_folder(ids[old]).exists():
            header = {key: item for key, item in run.header.items() if keep_ids or key in _HEADER_KEYS}
            header["coverage"] = run.header.get("coverage", 1)
            header |= {"id": ids[old], "parent": ids.get(run.header.get("parent") or "")}
            if not keep_ids:
                header |= {"clock": bundle.env["clock"], "expires": bundle.manifest["expires"]}
                if bundle.manifest.get("pseudonymised"):
                    header["pseudonymised_at"] = bundle.manifest.get("commit") or ""
                # They are offered again in the command that continues a hold, and a stranger's are not ours.
                run.notes.pop("rules", None)
                run.notes.pop(OWN_NOTE, None)
            _adopt_entry(run, python or sys.executable)
            _store(run, header, bundle.files, ids, store, redactor)
    return store.load(ids[bundle.run.header["id"]])


def _new_id(run: BundledRun, store: Store, more: list[Any]) -> str:
    files = content_digest(ascii_json(run.checkpoints))
    return fingerprint([{**vars(run), "checkpoints": files}, more], store.key)[:12]


def _adopt_entry(run: BundledRun, python: str) -> None:
    """The interpreter, and whether a command is Python alone, are for this machine to say."""
    if run.entry:
        run.entry = run.entry.copy()
        run.entry["python"] = python
    if "python" in run.notes:
        run.notes["python"] = python
    if run.entry and run.entry["kind"] == "command":
        run.entry.pop("rebuilt", None)  # It names a repository, and the checkpoint has the files.
        run.entry["alone"] = is_python_alone([str(word) for word in plain(run.entry["argv"])])


def _store(
    run: BundledRun, header: Event, files: dict[str, bytes], ids: dict[str, str], store: Store, redactor: Redactor
) -> None:
    header.pop("payloads", None)
    hashes_only = run.header.get("payloads") == "hashes"
    kind, run_id = header.pop("kind"), header.pop("id")
    writer = store.create_run(kind, redactor, entry=run.entry, run_id=run_id, hashes_only=hashes_only, **header)
    try:
        _write_files(run, files, writer)
        _write_events(run, ids, writer)
    except BaseException:
        disk.remove_tree(writer.folder)
        raise
    finally:
        writer.close()


def _write_files(run: BundledRun, files: dict[str, bytes], writer: RunWriter) -> None:
    blobs = Blobs(writer.folder / "objects")
    for point in run.checkpoints:
        for entry in point["files"].values():
            if entry and entry[0] in "fr":
                blobs.put(files[entry[2]])
        writer.write({"t": "files", "when": point["when"], "i": point["i"], "ref": blobs.put_json(point["files"])})


def _write_events(run: BundledRun, ids: dict[str, str], writer: RunWriter) -> None:
    def stored(holder: Mapping[str, Any], *keys: str) -> Event:
        def kept(tree: Tree) -> Any:
            return tree if tag_of(tree) == "hash" else writer.payload(tree)

        return {key: kept(item) if key in keys else item for key, item in holder.items() if key not in ("t", "h")}

    for call in run.calls:
        origin = {"o": [ids.get(call["o"][0], call["o"][0]), call["o"][1]]} if call.get("o") else {}
        writer.write({"t": "call", **stored(call, *PAYLOAD_KEYS), **origin})
    for value in run.values:
        writer.write({"t": "value", **stored(value, "v")})
    for key, note in run.notes.items():
        if key == "input":
            writer.note_payload(key, note)
        else:
            writer.note(key, note)
    for gap in run.gaps:
        writer.gap(gap["why"], gap.get("i"))
    writer.write({"t": "end", **stored(run.ending, "output", "error")})

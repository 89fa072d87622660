"""How a replay's items get to the job, and how the runs that moved come home."""

import base64
import contextlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from runopsy_core.errors import RunopsyError
from runopsy_core.store.blobs import ascii_json, content_digest
from runopsy_core.store.runs import Store
from runopsy_replay.bundles import archive
from runopsy_replay.bundles.building import from_run
from runopsy_replay.bundles.importing import import_bundle
from runopsy_replay.cloud.repository import Repository
from runopsy_replay.suites import datasets
from runopsy_replay.suites.items import Item
from runopsy_replay.suites.records import ReplayReport

FOLDER = ".runopsy-cloud"
MOST_RUNS_HOME = 100


def pack_items(items: list[Item], store: Store, repository: Repository, scratch: Path) -> tuple[str, dict[str, Path]]:
    """The dataset's folder as the job must name it, and the files that the working tree does not carry."""
    if items[0].file:
        files = [Path(str(item.file)) for item in items]
        folder = files[0].parent.resolve()
        inside = folder.is_relative_to(repository.root)
        if inside and not repository.ask("ls-files", "--others", "--ignored", "--exclude-standard", "--", str(folder)):
            return f"./{os.path.relpath(folder)}", {}
    else:
        datasets.add_runs(scratch, [store.load(item.name) for item in items])
        files = datasets.files_in(scratch)
    return f"./{os.path.relpath(repository.root / FOLDER)}", {f"{FOLDER}/{file.name}": file for file in files}


def rules_digest(rules: Iterable[Sequence[Any]]) -> str:
    """Names what a live plan does with each call, so that the job can tell whether its own plan says the same."""
    return content_digest(ascii_json(sorted({(action, name) for _, action, name, _ in rules})))


def pack_moved_runs(report: ReplayReport, store: Store, secrets: Iterable[str]) -> list[str]:
    """A run that cannot be packed, or that quotes a secret, stays behind. Its item is in the report all the same."""
    moved = [item["replay"] for item in report["items"] if item["replay"] and item["status"] != "same"]
    pieces = [piece for secret in secrets for piece in re.findall(r"[\w.+/=@:!#$%&*-]{8,}", secret, re.ASCII)]
    packed = []
    for run_id in moved[:MOST_RUNS_HOME]:
        with contextlib.suppress(RunopsyError):
            bundle = from_run(store.load(run_id), verbatim=True)
            content = repr([[vars(recording) for recording in bundle.recordings], bundle.files])
            if not any(piece in content for piece in pieces):
                packed.append(base64.b64encode(archive.to_bytes(bundle)).decode())
    return packed


def unpack_runs(packed: list[str], store: Store, home: Path) -> None:
    for text in packed:
        import_bundle(archive.from_bytes(base64.b64decode(text), "the job's result"), store, home, keep_ids=True)

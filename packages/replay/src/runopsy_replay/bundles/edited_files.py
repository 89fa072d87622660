"""Files that are not code, such as a prompt. The program gets the bundle's, unless `--file` gives today's."""

import os
from collections.abc import Mapping
from pathlib import Path

from runopsy_core.errors import RunopsyError
from runopsy_core.store.blobs import content_digest
from runopsy_replay.bundles.bundle import ROOT, Bundle
from runopsy_replay.bundles.checkout import commit_of
from runopsy_replay.bundles.validation import is_relative
from runopsy_replay.git import run_git


def with_files(bundle: Bundle, contents: Mapping[str, bytes]) -> Bundle:
    """The bundle, with these files in its workspace from the start."""
    if not contents:
        return bundle
    bundle = bundle.copy()
    start = next((point["files"] for point in bundle.run.checkpoints if point["when"] == "start"), None)
    if start is None:
        raise RunopsyError("The bundle has no workspace, so the program reads your own files; leave --file out.")
    for given, content in contents.items():
        if not is_relative(path := os.path.normpath(given)):
            raise RunopsyError(f"--file takes a path inside the workspace, and {given} is not one.")
        old, digest = start.get(path), content_digest(content)
        start[path] = ["f", old[1] if old and old[0] in "fr" else 0o644, digest]
        bundle.files[digest] = content
    return bundle


def edited_since(bundle: Bundle, home: Path) -> list[str]:
    """Those of the bundle's files, other than code and what the run wrote, that git says have changed since."""
    run, commit = bundle.run, bundle.manifest.get("commit")
    workspace = run.header.get("workspace") or ""
    folder = Path(workspace.replace(ROOT, str(home), 1))
    if not (workspace and commit and commit.isalnum() and commit_of(folder)):
        return []
    # Unlike `git diff`, this never writes the index. Each line is "ADDED<tab>REMOVED<tab>PATH".
    counts = run_git(folder, "diff-index", "--numstat", "--relative", "-z", commit, "--", timeout=20).stdout
    changed = [line.split("\t", 2)[-1] for line in counts.split("\0") if not line.startswith("0\t0\t")]
    held = {path for point in run.checkpoints if point["when"] == "start" for path in point["files"]}
    written = {path for point in run.checkpoints if point["when"] != "start" for path in point["files"]}
    code = run.notes.get("code", ())
    return [
        path
        for path in changed
        if path in held - written and not path.endswith(".py") and f"{workspace}/{path}" not in code
    ]

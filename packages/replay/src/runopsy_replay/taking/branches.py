"""Makes a branch of a run in the user's repository. Only objects and that one ref are written there.

The run's own `.git` is data: git never reads its settings or its hooks.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from runopsy_core.errors import RunopsyError
from runopsy_core.files.exclusions import CACHES, is_of_git
from runopsy_core.files.restore import apply_delta
from runopsy_replay.git import git_output, run_git
from runopsy_replay.taking.final_files import FinalFiles

_HISTORY = re.compile(r"\.git/(HEAD|packed-refs|shallow|refs/.+|objects/[0-9a-f]{2}/[0-9a-f]+)")
_NOBODY = {"NAME": "runopsy", "EMAIL": "runopsy@localhost"}


class Branch(NamedTuple):
    commit: str
    masked: list[str]
    left_out: list[str]
    """Changed files that lie in a submodule or a nested repository."""


def make_branch(files: FinalFiles, name: str, scratch: Path) -> Branch:
    home = files.home
    if run_git(home, "rev-parse", "--show-toplevel").exit_code:
        raise RunopsyError(f"{home} is in no git repository; use --into DIR, or `runopsy diff --patch`.")
    if name.startswith("-") or name == "HEAD" or run_git(home, "check-ref-format", f"refs/heads/{name}").exit_code:
        raise RunopsyError(f"Git does not take {name!r} as a branch's name; choose another.")
    is_current = run_git(home, "symbolic-ref", "-q", "HEAD").stdout.strip() == f"refs/heads/{name}"
    if is_current or _commit_of(home, f"refs/heads/{name}"):
        raise RunopsyError(f"There is a branch {name} already; choose another name.")
    has_history = ".git/HEAD" in files.manifest
    tip = _fetch_commits(files, scratch) if has_history else _commit_of(home, "HEAD")
    branch = _commit_the_rest(files, tip, scratch, only_changed=not has_history)
    git_output(home, "update-ref", "-m", f"runopsy take {files.run.id}", f"refs/heads/{name}", branch.commit, "")
    return branch


def _commit_of(repository: Path, name: str) -> str | None:
    return run_git(repository, "rev-parse", "-q", "--verify", f"{name}^{{commit}}").stdout.strip() or None


def _fetch_commits(files: FinalFiles, scratch: Path) -> str | None:
    """Returns the commit on which the run ended; None if its repository had none."""
    home, theirs = files.home, scratch / "history/.git"
    objects = git_output(home, "rev-parse", "--path-format=absolute", "--git-path", "objects")
    form = git_output(home, "rev-parse", "--show-object-format")
    git_output(scratch, "init", "-q", "--bare", "--template=", f"--object-format={form}", str(theirs))
    history = {path: entry for path, entry in files.manifest.items() if entry[0] == "f" and _HISTORY.fullmatch(path)}
    apply_delta(theirs.parent, history, files.blobs)
    (theirs / "objects/info/alternates").write_bytes(os.fsencode(objects) + b"\n")
    if files.run.workspace:  # A fork that ran `git gc` has its commits in packs of its own.
        for pack in (files.run.workspace / ".git/objects/pack").glob("pack-*"):
            (theirs / "objects/pack" / pack.name).symlink_to(pack)
    # A checkpoint leaves out an object that holds a secret, so it is made again from the file.
    (unmasked := scratch / "unmasked").mkdir()
    files.write(unmasked, secret := [path for path, entry in files.manifest.items() if entry[0] == "r"])
    for path in secret:
        git_output(theirs, "hash-object", "-w", "--no-filters", "--", str(unmasked / path))
    named = run_git(theirs, "rev-parse", "-q", "--verify", "HEAD").stdout.strip()
    if not named and not run_git(theirs, "symbolic-ref", "-q", "HEAD").exit_code:
        return None
    if named and _commit_of(home, named):
        return named
    (theirs / "HEAD").write_text(f"{named}\n")
    for refs in (theirs / "packed-refs", *(path for path in (theirs / "refs").rglob("*") if path.is_file())):
        refs.unlink(missing_ok=True)  # One may name a commit that the user's repository has since dropped.
    quietly = ("-q", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-maintenance")
    if run_git(home, "-c", "protocol.file.allow=always", "fetch", *quietly, str(theirs), "HEAD").exit_code:
        raise RunopsyError(
            f"The commits of run {files.run.id} were not kept whole, as when one holds a secret, or builds on a "
            "commit that your repository has lost; take its files with --into DIR."
        )
    return named


def _commit_the_rest(files: FinalFiles, tip: str | None, scratch: Path, *, only_changed: bool) -> Branch:
    """An untracked file that the run left alone is the user's, and stays out."""
    home, changed = files.home, {path for path in files.changed() if not is_of_git(path)}
    (folder := scratch / "tree" / git_output(home, "rev-parse", "--show-prefix")).mkdir(parents=True)
    masked = files.write(folder, (path for path in files.manifest if not is_of_git(path)))
    env = {"GIT_DIR": git_output(home, "rev-parse", "--absolute-git-dir"), "GIT_WORK_TREE": str(scratch / "tree")}
    env["GIT_INDEX_FILE"] = str(scratch / "index")

    def listed(*which: str) -> set[str]:
        return set(git_output(folder, "ls-files", "-z", *which, env=env).split("\0")[:-1])

    git_output(folder, "read-tree", tip or "--empty", env=env)
    links = {line.partition("\t")[2] for line in listed("--stage") if line.startswith("160000")}
    links |= {path.removesuffix("/.git") for path in files.manifest if path.endswith("/.git")}
    unkept = {path for path, entry in files.manifest.items() if entry[0] == "u"} | (set(masked) - changed)
    tracked = listed("--cached") & changed if only_changed else listed("--cached")
    paths = [
        path
        for path in (*sorted(tracked), *sorted(listed("--others", "--exclude-standard") & changed))
        if not _lies_in(path, unkept) and not _lies_in(path, links) and CACHES.isdisjoint(path.split("/"))
    ]
    given = b"".join(os.fsencode(path) + b"\0" for path in paths)
    git_output(folder, "update-index", "--add", "--remove", "--replace", "-z", "--stdin", env=env, given=given)
    tree = git_output(folder, "write-tree", env=env)
    if tip is None or tree != git_output(home, "rev-parse", f"{tip}^{{tree}}"):
        message = f"Take the uncommitted changes of run {files.run.id}"
        parents = ("-p", tip) if tip else ()
        tip = git_output(home, "commit-tree", "--no-gpg-sign", *parents, "-m", message, tree, env=_identity(home))
    left_out = (path for path in changed if _lies_in(path, links) and files.manifest.get(path, "f")[0] not in "du")
    return Branch(tip, sorted(set(masked).intersection(paths)), sorted(left_out))


def _lies_in(path: str, places: Iterable[str]) -> bool:
    return any(path == place or path.startswith(f"{place}/") for place in places)


def _identity(home: Path) -> dict[str, str]:
    """The user's own, if git knows one."""
    given = {name: value for name, value in os.environ.items() if name.startswith(("GIT_AUTHOR_", "GIT_COMMITTER_"))}
    for role in ("AUTHOR", "COMMITTER"):
        if run_git(home, "var", f"GIT_{role}_IDENT", env=given).exit_code:
            given |= {f"GIT_{role}_{part}": value for part, value in _NOBODY.items()}
    return given

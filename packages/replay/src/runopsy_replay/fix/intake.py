"""Turns what the user gave into a request. It only reads."""

import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from runopsy_core.errors import Refused, RunopsyError
from runopsy_core.files.exclusions import is_credential_file, is_environment
from runopsy_core.store.blobs import content_digest
from runopsy_core.store.runs import Run, Store
from runopsy_core.user_files import read_text
from runopsy_replay.fix.cheating import is_test_file
from runopsy_replay.fix.clone import checked, names
from runopsy_replay.fix.outputs import without_colour
from runopsy_replay.fix.request import Repro
from runopsy_replay.git import run_git
from runopsy_replay.text.ranges import shorten

MAX_TEXT_BYTES = 64 << 20
MAX_REPORT_CHARACTERS = 40_000
MAX_PINNED_FILES = 1000
_REPORT_SUFFIXES = (".md", ".txt", ".log")


def find_root(folder: Path) -> str:
    found = run_git(folder, "rev-parse", "--show-toplevel")
    if found.exit_code:
        cause = found.stderr.strip().partition("\n")[0].removeprefix("fatal: ")
        raise RunopsyError(f"This needs a git repository ({cause}); run it inside the project's checkout.")
    return os.path.realpath(os.fsdecode(found.output.rstrip(b"\n")))


def resolve_commit(root: str, name: str) -> str:
    found = run_git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
    if found.exit_code:
        cure = "commit first" if name == "HEAD" else "`git log --oneline` lists them"
        raise RunopsyError(f"There is no commit {name!r} in {root}; {cure}.")
    return found.stdout.strip()


def check_history(root: str, head: str, good: str | None, max_commits: int) -> None:
    if run_git(root, "rev-parse", "--is-shallow-repository").stdout.strip() == "true":
        raise Refused("This clone is shallow, so the first bad commit may be missing; run `git fetch --unshallow`.")
    if run_git(root, "config", "--get-regexp", r"^remote\..*\.promisor$").stdout.strip():
        raise Refused("This clone is partial, so old files are missing; clone it again without --filter.")
    if good is None:
        return
    if good == head or run_git(root, "merge-base", "--is-ancestor", good, head).exit_code:
        raise RunopsyError(f"--good {good[:10]} is not an ancestor of HEAD; name a commit from before the bug.")
    span = int(checked(run_git(root, "rev-list", "--count", f"{good}..{head}"), "rev-list").stdout)
    if span > max_commits:
        raise RunopsyError(f"--good is {span} commits back, over the limit of {max_commits}; add --max-commits {span}.")


def uncommitted(root: str) -> list[str]:
    listed = run_git(root, "status", "--porcelain", "-z", "--untracked-files=no", "--no-renames")
    return [line[3:] for line in names(listed)]


def read_for_model(path: Path) -> str:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise RunopsyError(f"{path} is over {MAX_TEXT_BYTES >> 20} MiB; keep the part that matters.")
    return shorten(without_colour(read_text(path)).strip(), MAX_REPORT_CHARACTERS)


def named_run(bug: str, store: Store) -> Run | None:
    """The run that BUG names, if it looks like the name of one. `dead` and `404` are words unless a run begins so."""
    name = bug.strip().lower()
    if os.path.isfile(bug) or not re.fullmatch(r"last|[0-9a-f]+", name):
        return None
    certain = name == "last" or len(name) >= 8
    return store.load(name) if certain or any(run.startswith(name) for run in store.ids()) else None


def read_report(bug: str) -> str:
    """BUG as a sentence, or as the name of a file that holds the report."""
    if os.path.isfile(bug):
        report = read_for_model(Path(bug))
    elif len(bug.split()) == 1 and bug.lower().endswith((*_REPORT_SUFFIXES, ".repro")):
        raise RunopsyError(f"There is no file {bug}; check the path, or describe the bug in a sentence.")
    else:
        report = shorten(os.fsencode(bug).decode(errors="replace").strip(), MAX_REPORT_CHARACTERS)
    if not report:
        raise RunopsyError("The bug report is empty; say what happens, and what should.")
    return report


def named_paths(command: str, folder: str) -> list[str]:
    """The absolute path of everything that the words of a shell command may name."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise RunopsyError(f"The command `{command}` cannot be read ({error}); check its quotes.") from None
    parts = {part for word in words for part in (word, *re.split(r"""[\s;&|<>()='":]+""", word)) if part}
    modules = {f"{part.replace('.', '/')}.py" for part in parts if "-m" in words}
    paths = (os.path.abspath(os.path.join(folder, os.path.expanduser(part))) for part in parts | modules)
    return sorted({os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path)) for path in paths})


def command_repro(command: str, root: str, here: Path, also_pinned: Iterable[str]) -> Repro:
    """Works out which of the files that a command names are the test, and so must be the same at every commit."""
    if not command.strip():
        raise RunopsyError("--repro-cmd is empty; give a command that fails while the bug is there.")
    tracked = set(names(checked(run_git(root, "ls-tree", "-r", "-z", "--name-only", "HEAD"), "ls-tree")))
    pinned, supplied, outside = set(), [], []
    for path in named_paths(command, str(here)):
        inside = os.path.relpath(path, root)
        if inside.split("/")[0] == "..":
            outside += [path] if os.path.isfile(path) and os.path.getsize(path) < 1 << 20 else []
        elif inside.split("/")[0] in (".", ".git") or any(is_environment(str(up)) for up in Path(path).parents):
            continue
        elif os.path.isdir(path) and (is_test_file(f"{inside}/_") or not _holds_any(inside, tracked)):
            listed = run_git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", inside)
            pinned |= {name for name in names(listed) if os.path.isfile(f"{root}/{name}")}
        elif os.path.isfile(path) and inside in tracked and not is_test_file(inside):
            supplied.append(inside)
        elif os.path.isfile(path) and not is_credential_file(os.path.basename(path)) and not _is_product(root, inside):
            pinned.add(inside)
    for name in also_pinned:
        if not os.path.isfile(name) or not Path(name).resolve().is_relative_to(root):
            raise RunopsyError(f"--repro-file {name} is not a file in {root}; name one that is.")
        pinned.add(os.path.relpath(os.path.realpath(name), root))
    if len(pinned) > MAX_PINNED_FILES:
        raise RunopsyError(f"--repro-cmd names over {MAX_PINNED_FILES} test files; name the one that fails.")
    return Repro(
        command=command,
        folder=os.path.relpath(here, root),
        pinned=[(name, content_digest(Path(root, name).read_bytes())) for name in sorted(pinned)],
        supplied=[name for name in supplied if name not in pinned],
        outside=[(path, content_digest(Path(path).read_bytes())) for path in outside if os.access(path, os.R_OK)],
    )


def _holds_any(folder: str, paths: set[str]) -> bool:
    return any(path.startswith(f"{folder}/") for path in paths)


def _is_product(root: str, path: str) -> bool:
    """An ignored file is likely built from the code under test, and today's would fail at every commit."""
    ignored = run_git(root, "check-ignore", "--quiet", "--", path, literal_paths=False).exit_code == 0
    return ignored and not is_test_file(path)

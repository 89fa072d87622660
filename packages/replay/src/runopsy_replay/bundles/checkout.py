"""The checkout on either side of a bundle: its root, commit and lock file."""

import hashlib
import os
import shlex
import shutil
from pathlib import Path

from runopsy_adapter.importers import sessions
from runopsy_core.run.records import called_function
from runopsy_replay.bundles.bundle import ROOT, Bundle, BundledRun
from runopsy_replay.bundles.records import Lock
from runopsy_replay.git import run_git

LOCK_FILES = {
    "uv.lock": "uv sync --frozen",
    "poetry.lock": "poetry install",
    "pdm.lock": "pdm sync",
    "Pipfile.lock": "pipenv sync",
    "pylock.toml": "uv pip sync pylock.toml",
    "requirements.lock": "pip install -r requirements.lock",
    "requirements.txt": "pip install -r requirements.txt",
}
"""Each with the command that installs what it names."""
COMMIT_VARIABLE = "RUNOPSY_COMMIT"


def repository_top(start: Path) -> Path | None:
    return next((folder for folder in (start, *start.parents) if (folder / ".git").exists()), None)


def commit_of(folder: Path, before: float | None = None) -> str | None:
    """HEAD or, with `before`, the newest commit up to then."""
    if not (folder.is_dir() and repository_top(folder) and shutil.which("git")):
        return None
    limit = [f"--before=@{int(before)} +0000"] if before else []
    ended = run_git(folder, "rev-list", "-1", *limit, "HEAD", "--", timeout=20)
    return ended.stdout.strip() or (commit_of(folder) if before else None)


def lock_of(root: Path) -> Lock | None:
    top = repository_top(root) or root
    for folder in (folder for folder in (root, *root.parents) if folder.is_relative_to(top)):
        for name in LOCK_FILES:
            if (folder / name).is_file():
                content = (folder / name).read_bytes().replace(b"\r\n", b"\n")
                return {"file": name, "sha256": hashlib.sha256(content).hexdigest()}
    return None


def is_installed(path: str) -> bool:
    return "/site-packages" in path or "/dist-packages" in path


def main_file(run: BundledRun) -> str | None:
    """The source file by which a checkout of the program can be recognised."""
    if not (entry := run.entry):
        return None
    code = list(run.notes.get("code", ()))
    words = (word for word in entry.get("argv", ()) if isinstance(word, str))
    scripts = (os.path.normpath(os.path.join(entry["cwd"], word)) for word in words)
    near = (path for path in code if path.startswith(f"{entry['cwd']}/"))
    candidates = [
        None if entry["kind"] == "command" else entry["file"],
        *(path for path in scripts if path in code),
        *near,
    ]
    return next((path for path in candidates if path and not is_installed(path)), None)


def find_root(run: BundledRun) -> Path:
    """The smallest folder that holds the program and where it ran."""
    main, function = main_file(run), called_function(run.entry)
    ran_in = run.entry["cwd"] if run.entry else run.notes.get(sessions.NOTE, {}).get("cwd")
    folders = [Path(path) for path in (ran_in, run.header.get("workspace")) if path]
    root = Path(main).parent if main else next(iter(folders), Path(ROOT))
    code = [Path(path) for path in run.notes.get("code", ()) if not is_installed(path)]
    searched = map(Path, function.get("path", ()) if function else ())
    folders += [folder for folder in searched if any(file.is_relative_to(folder) for file in (root, *code))]
    if top := repository_top(root):
        inside = [folder for folder in (*folders, *(file.parent for file in code)) if folder.is_relative_to(top)]
        return Path(os.path.commonpath([root, *inside]))
    for folder in folders:
        if root.is_relative_to(folder) and folder not in (Path("/"), Path("/tmp"), Path.home()):
            root = folder
    return root


def find_home(bundle: Bundle, start: str | Path) -> Path:
    """The folder at or around `start` that stands for the bundle's root; `start` if none does."""
    here = Path(os.path.realpath(start))
    top = repository_top(here)
    candidates = [top / (bundle.manifest.get("folder") or "")] if top else []
    candidates += [folder for folder in (here, *here.parents) if folder.is_relative_to(top or "/")]
    if main_file(bundle.run) is None:
        return candidates[0] if candidates[0].is_dir() else here
    return next((folder for folder in candidates if not missing_program(bundle, folder)), here)


def missing_program(bundle: Bundle, home: Path) -> str | None:
    """Why `home` is not a checkout of the bundle's program."""
    main = (main_file(bundle.run) or "").removeprefix(f"{ROOT}/")
    if main and not (home / main).is_file():
        return f"There is no {main} in {home}; go to a checkout of the program that the bundle was made from."
    return None


def differences(bundle: Bundle, home: Path) -> list[str]:
    """How the checkout differs from the one that failed, each with the command that matches it."""
    found = []
    commit, lock = bundle.manifest.get("commit"), bundle.manifest.get("lock")
    if commit and (today := commit_of(home)) != commit:
        here = f"is at {today[:12]}" if today else "has no commit"
        found.append(
            f"The bundle is of commit {commit[:12]}, and this checkout {here}; to match: git checkout {commit}"
        )
    if lock and (lock_today := lock_of(home)) != lock:
        name, top = lock["file"], repository_top(home) or home
        folder = next((folder for folder in (home, *home.parents) if (folder / name).exists()), top)
        path = shlex.quote(os.path.relpath(folder / name))
        restore = f"git checkout {commit} -- {path} && " if commit else "get the file that it had, then "
        state = "differs from the bundle's" if lock_today else "is missing"
        install = LOCK_FILES.get(name, "install from it")
        found.append(f"The lock file {name} {state}; to match: {restore}{install}")
    return found


def has_moved_on(bundle: Bundle, home: Path) -> bool:
    """Whether a fix may lie outside the Python files: in another commit, the lock file or an edited template."""
    tracked = commit_of(home) and run_git(home, "status", "--porcelain", "--untracked-files=no", timeout=20).stdout
    moved = bundle.manifest.get("commit") and commit_of(home) not in (None, bundle.manifest["commit"])
    return bool(tracked or moved or lock_of(home) != bundle.manifest.get("lock"))

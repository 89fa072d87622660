"""What today's code is: the branch, the commit, and what is not committed. This only reads the repository."""

import os
import shutil
from pathlib import Path
from typing import Any

from runopsy_adapter.usercode import source_digest
from runopsy_core.blobs import ascii_json, content_digest
from runopsy_core.exclusions import is_credential_file
from runopsy_core.settings import load_settings
from runopsy_core.snapshots import Scanner
from runopsy_core.store import Store
from runopsy_replay.bundles.checkout import repository_top
from runopsy_replay.git import run_git

MAX_DIFF = 1 << 20


def describe_checkout() -> dict[str, Any]:
    top = repository_top(Path.cwd())
    if top is None or not shutil.which("git"):
        return {"branch": None, "commit": None, "diff": None, "untracked": []}

    def git(*words: str) -> str:
        ended = run_git(top, *words, literal_paths=False, timeout=60)
        return "" if ended.exit_code else ended.stdout

    # Unlike `git diff`, diff-index never rewrites the index.
    changed = git("diff-index", "--name-only", "-z", "HEAD", "--").split("\0")
    secret = [f":(exclude,literal){path}" for path in changed if any(map(is_credential_file, path.split("/")))]
    diff = load_settings().redactor().text(git("diff-index", "--patch", "--no-ext-diff", "HEAD", "--", ".", *secret))
    return {
        "branch": git("symbolic-ref", "--short", "-q", "HEAD").strip() or None,
        "commit": git("rev-parse", "-q", "--verify", "HEAD").strip() or None,
        "diff": diff if len(diff) <= MAX_DIFF else f"{diff[:MAX_DIFF]}\n[cut at 1 MiB]\n",
        "untracked": git("ls-files", "--others", "--exclude-standard", "-z").split("\0")[:-1][:1000],
    }


def code_digest(store: Store) -> str:
    """Changes with any Python file of the repository or, outside one, below the working directory."""
    root = repository_top(Path.cwd()) or Path.cwd()
    scanner = _PythonFiles(root, None, load_settings().redactor(), skip=store.path, ignore=[".*/"])
    scanner.scan()
    return content_digest(ascii_json(sorted(scanner.digests.items())))


class _PythonFiles(Scanner):
    """Walks by a checkpoint's rules, but reads only source files."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.digests: dict[str, str | None] = {}

    def _file(self, relative: str, found: os.stat_result) -> Any:
        if relative.endswith(".py"):
            self.digests[relative] = source_digest(f"{self.root}/{relative}")

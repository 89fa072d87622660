"""What today's code is: the branch, the commit, and what is not committed. This only reads the repository."""

import os
import shutil
from typing import Any

from runopsy_adapter.usercode import source_digest
from runopsy_core.files.exclusions import is_credential_file
from runopsy_core.files.snapshots import Scanner
from runopsy_core.store.blobs import ascii_json, content_digest
from runopsy_replay.bundles.checkout import repository_top
from runopsy_replay.git import run_git
from runopsy_replay.operations.project import Project
from runopsy_replay.suites.records import Checkout

MAX_DIFF = 1 << 20


def describe_checkout(project: Project) -> Checkout:
    top = repository_top(project.folder)
    if top is None or not shutil.which("git"):
        return {"branch": None, "commit": None, "diff": None, "untracked": []}

    def git(*words: str) -> str:
        ended = run_git(top, *words, literal_paths=False, timeout=60)
        return "" if ended.exit_code else ended.stdout

    # Unlike `git diff`, diff-index never rewrites the index.
    changed = git("diff-index", "--name-only", "-z", "HEAD", "--").split("\0")
    secret = [f":(exclude,literal){path}" for path in changed if any(map(is_credential_file, path.split("/")))]
    diff = project.settings.redactor().text(git("diff-index", "--patch", "--no-ext-diff", "HEAD", "--", ".", *secret))
    return {
        "branch": git("symbolic-ref", "--short", "-q", "HEAD").strip() or None,
        "commit": git("rev-parse", "-q", "--verify", "HEAD").strip() or None,
        "diff": diff if len(diff) <= MAX_DIFF else f"{diff[:MAX_DIFF]}\n[cut at 1 MiB]\n",
        "untracked": git("ls-files", "--others", "--exclude-standard", "-z").split("\0")[:-1][:1000],
    }


def code_digest(project: Project) -> str:
    """Changes with any Python file of the repository or, outside one, below the project's folder."""
    root = repository_top(project.folder) or project.folder
    scanner = _PythonFiles(root, None, project.settings.redactor(), skip=project.store.path, ignore=[".*/"])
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

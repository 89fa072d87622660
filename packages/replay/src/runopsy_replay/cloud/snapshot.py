"""The working tree as a commit, made with a private index and object store."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from runopsy_core.errors import Refused, RunopsyError
from runopsy_core.files.exclusions import is_credential_file
from runopsy_core.files.scratch import scratch_folder
from runopsy_replay.cloud.repository import Repository
from runopsy_replay.text.ranges import some

MOST_BYTES = 20 << 20
_AUTHOR = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "runopsy"), ("EMAIL", "runopsy@localhost"))
}


class ChangedFile(NamedTuple):
    path: str
    change: str
    size: int


@dataclass
class Snapshot:
    repository: Repository
    env: dict[str, str]
    base: str | None
    """The newest commit of HEAD that the remote has. Later commits go as changes, without their history."""
    allowed: Sequence[str]
    extra: Mapping[str, Path]
    """Files to send that are not in the working tree, by the path that they get."""
    changes: list[ChangedFile] = field(default_factory=list)

    def git(self, *words: str) -> str:
        return self.repository.git(*words, env=self.env)

    def survey(self) -> None:
        """List the changes without storing their content, so that a huge one is refused quickly."""
        self.git("add", "--all", "--intent-to-add")
        if self.allowed:
            self.git("add", "--force", "--intent-to-add", "--", *self.allowed)
        base = self.base or self.git("hash-object", "-t", "tree", os.devnull)
        fields = self.git("diff", "--name-status", "--no-renames", "-z", base, "--").split("\0")
        for letter, path in zip(fields[::2], fields[1::2], strict=False):
            file = self.repository.root / path
            size = file.lstat().st_size if letter != "D" and os.path.lexists(file) else 0
            self.changes.append(ChangedFile(path, {"A": "added", "D": "removed"}.get(letter, "changed"), size))
        self.changes += [ChangedFile(path, "added", file.stat().st_size) for path, file in self.extra.items()]

    def check(self, *, public: bool = False) -> None:
        sent = [change for change in self.changes if change.change != "removed"]
        if public and self.allowed:
            raise Refused("This repository is public, so --allow-file is refused; use `runopsy cloud secrets`.")
        if risky := [
            c.path for c in sent if c.path not in self.allowed and any(map(is_credential_file, c.path.split("/")))
        ]:
            raise Refused(
                f"Nothing was sent, because these look like credentials: {some(risky, 20)}; "
                "add each to .gitignore, or send it with --allow-file PATH."
            )
        if public and (traces := [change.path for change in sent if change.path.endswith(".repro")]):
            raise Refused(
                f"This repository is public, and anyone could read the recorded runs in {some(traces)}; "
                "if they may, push them as a dataset yourself, and replay that."
            )
        if (total := sum(change.size for change in sent)) > MOST_BYTES:
            largest = [change.path for change in sorted(sent, key=lambda change: -change.size)[:3]]
            raise Refused(
                f"The changes come to {total / (1 << 20):,.1f} MiB, over the limit of 20 MiB; "
                f"ignore or push the largest first ({some(largest)})."
            )

    def commit(self) -> str:
        self.git("add", "--all")
        for path, file in self.extra.items():
            blob = self.git("hash-object", "-w", "--no-filters", "--", str(file))
            self.git("update-index", "--add", "--cacheinfo", f"100644,{blob},{path}")
        parent = ["-p", self.base] if self.base else []
        # The random part makes the commit ours alone, which is how a branch is known before it is removed.
        message = f"Snapshot for runopsy replay {os.urandom(6).hex()} [skip ci]"
        return self.git("commit-tree", "--no-gpg-sign", "-m", message, *parent, self.git("write-tree"))


def _base(repository: Repository) -> str | None:
    head = repository.ask("rev-parse", "--verify", "--quiet", "HEAD")
    if head is None:
        return None
    unsent = repository.git("rev-list", "--boundary", head, "--not", f"--remotes={repository.remote}").split()
    return next((line[1:] for line in unsent if line.startswith("-")), None) if unsent else head


def _inside(repository: Repository, name: str) -> str:
    path = Path(os.path.abspath(name))
    path = path.parent.resolve() / path.name
    if not path.is_file() or not path.is_relative_to(repository.root):
        raise RunopsyError(f"--allow-file {name} is not a file in this repository; name each file by itself.")
    return path.relative_to(repository.root).as_posix()


@contextlib.contextmanager
def take_snapshot(repository: Repository, allowed: Sequence[str], extra: Mapping[str, Path]) -> Iterator[Snapshot]:
    with scratch_folder("snapshot") as folder:
        index, objects = Path(folder, "index"), Path(folder, "objects")
        (objects / "info").mkdir(parents=True)
        (objects / "info" / "alternates").write_bytes(os.fsencode(repository.inner_path("objects")))
        with contextlib.suppress(FileNotFoundError):
            shutil.copy2(repository.inner_path("index"), index)
        env = {**_AUTHOR, "GIT_INDEX_FILE": str(index), "GIT_OBJECT_DIRECTORY": str(objects)}
        snapshot = Snapshot(repository, env, _base(repository), [_inside(repository, n) for n in allowed], extra)
        snapshot.survey()
        yield snapshot

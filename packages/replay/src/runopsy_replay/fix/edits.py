"""A candidate's edits, applied to the text of HEAD's files."""

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from runopsy_core.secrets.redaction import PLACEHOLDERS
from runopsy_replay.fix.clone import Clone

Edit = Sequence[str]
"""A path, the text to find, and the text to put in its place. With nothing to find, the whole file."""


class Malformed(Exception):
    """What a model wrote cannot be used. The message is for the model and the user alike."""


class Changed(NamedTuple):
    mode: str
    old: str | None
    new: str

    @property
    def entry(self) -> tuple[str, bytes]:
        return self.mode, self.new.encode(errors="surrogateescape")


def safe_path(path: str) -> str:
    normal = posixpath.normpath(path)
    parts = normal.lower().split("/")
    if parts[0] in ("", ".", "..") or ".git" in parts or "\\" in path or not path.isprintable() or len(path) > 250:
        raise Malformed(f"{path[:100]!r} is not the path of a file inside the repository")
    return normal


def existing(clone: Clone, commit: str, path: str) -> tuple[str, bytes] | None:
    """The file at `path`, or None where one could be made."""
    if (entry := clone.entry(commit, path)) is not None:
        if not entry[0].startswith("100"):
            raise Malformed(f"{path} is not a regular file")
        return entry
    folder = path
    while folder := posixpath.dirname(folder):
        if (above := clone.entry(commit, folder)) and above[0] != "040000":
            raise Malformed(f"{folder} is not a folder")
    return None


def apply_edits(clone: Clone, commit: str, edits: Sequence[Edit]) -> dict[str, Changed]:
    files: dict[str, Changed] = {}
    for name, find, put in edits:
        if (path := safe_path(name)) not in files:
            mode, content = existing(clone, commit, path) or ("100644", None)
            old = None if content is None else content.decode(errors="surrogateescape")
            files[path] = Changed(mode, old, old or "")
        text = files[path].new
        if PLACEHOLDERS.search(put):
            raise Malformed(f"its edit of {path} holds a secret, or the placeholder of one")
        if "\r\n" in text and (not find or text.count("\r\n") == text.count("\n")):
            find, put = (part.replace("\r\n", "\n").replace("\n", "\r\n") for part in (find, put))
        if find and text.count(find) != 1:
            raise Malformed(f"the text to replace is in {path} {text.count(find)} times, not once")
        files[path] = files[path]._replace(new=text.replace(find, put) if find else put)
    if nested := [path for path in files if any(other.startswith(f"{path}/") for other in files)]:
        raise Malformed(f"{nested[0]} cannot be both a file and a folder")
    if not (changed := {path: file for path, file in files.items() if file.new != file.old}):
        raise Malformed("it changes nothing")
    return changed

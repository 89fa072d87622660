"""What a model is shown of the repository: committed files only, and no credential file."""

import posixpath
import re
from collections import Counter

from runopsy_core.files.exclusions import is_credential_file
from runopsy_replay.fix.cheating import is_test_file
from runopsy_replay.fix.clone import Clone, names
from runopsy_replay.text.ranges import shorten

MAX_FILE_CHARACTERS = 20_000
MAX_DIFF_CHARACTERS = 30_000
MAX_LISTED = 400
MAX_SHOWN = 5


class Reader:
    def __init__(self, clone: Clone, head: str) -> None:
        self._clone, self._head = clone, head

    def _lines(self, path: str) -> list[str] | None:
        entry = self._clone.entry(self._head, path) if path.isprintable() and path else None
        if entry is None or not entry[0].startswith("100") or b"\0" in entry[1] or _is_secret(path):
            return None
        return entry[1].decode(errors="replace").replace("\r\n", "\n").removesuffix("\n").split("\n")

    def overview(self, report: str) -> dict[str, object]:
        """The files, those that share the rarest words with the report, and one test to imitate."""
        files = names(self._clone.run("ls-tree", "-r", "-z", "--name-only", self._head))
        scores = Counter({path: 5.0 for path in files if posixpath.basename(path) in report})
        words = sorted(
            set(re.findall(r"[A-Za-z_]\w{3,60}", report)), key=lambda word: (word.isalpha(), -len(word), word)
        )
        for word in words[:12]:
            found = names(self._clone.attempt("grep", "-zlIiF", "-e", word, self._head))
            scores.update({path.partition(":")[2]: 1 / len(found) for path in found})
        ranked = sorted(files, key=lambda path: (-scores[path], path.count("/"), path))
        sources = [path for path in ranked if not is_test_file(path)][:MAX_SHOWN]
        shown = sources + [path for path in ranked if is_test_file(path)][:1]
        return {"listed": sorted(ranked[:MAX_LISTED]), "count": len(files), "shown": shown}

    def show(self, places: list[str], numbered: bool) -> str:
        """Files by `path`, or `path:line` for the part of a long one around that line."""
        parts = []
        for place in places:
            path, _, number = place.rpartition(":") if re.search(r":\d{1,9}$", place) else (place, "", "1")
            if (lines := self._lines(path)) is None:
                parts.append(f'<file path="{path}">(no such text file)</file>')
                continue
            rows = [f"{index}| {line}" for index, line in enumerate(lines, 1)] if numbered else lines
            text, start = "\n".join(rows), 0
            if len(text) > MAX_FILE_CHARACTERS:
                start = max(0, int(number) - 120)
                text = "\n".join(rows[start:])[:MAX_FILE_CHARACTERS]
            span = f"{start + 1}-{start + text.count(chr(10)) + 1} of {len(lines)}"
            parts.append(f'<file path="{path}" lines="{span}">\n{text}\n</file>')
        return "\n\n".join(parts)

    def line(self, path: str, number: int) -> str | None:
        lines = self._lines(path) or []
        return lines[number - 1][:300] if 1 <= number <= len(lines) else None

    def blamed(self, commit: str) -> dict[str, object]:
        """A commit's diff, and where in HEAD each file that it changed has a line of it."""
        sides = (f"{commit}^", commit, "--")
        changed = [path for path in names(self._clone.run("diff", "-z", "--name-only", *sides)) if not _is_secret(path)]
        changed = sorted(changed, key=is_test_file)[:200]
        places = []
        for path in changed[:MAX_SHOWN]:
            blame = self._clone.attempt("blame", "--incremental", f"{commit}^..{self._head}", "--", path)
            if not blame.exit_code:
                lines = re.findall(rf"^{commit} \d+ (\d+)", blame.stdout, re.MULTILINE)
                places.append(f"{path}:{min(map(int, lines), default=1)}")
        diff = self._clone.text("diff", *sides, *changed) if changed else ""
        return {"diff": shorten(diff, MAX_DIFF_CHARACTERS), "places": places}


def _is_secret(path: str) -> bool:
    return is_credential_file(posixpath.basename(path))

"""The clone's commits. `git bisect` itself picks each commit to probe, so merges and skips go as they do there."""

import bisect
import re

from runopsy_replay.fix.clone import Clone, checked
from runopsy_replay.fix.results import Culprit


class CommitHistory:
    def __init__(self, clone: Clone, head: str) -> None:
        self._clone, self._head = clone, head

    def mainline(self, limit: int) -> dict[str, object]:
        """HEAD and its first parents, as far back as leaves at most `limit` commits to search, merged ones too."""
        line = self._clone.text("rev-list", "--first-parent", f"--max-count={limit + 2}", self._head).split()

        def span(commit: str) -> int:
            return int(self._clone.text("rev-list", "--count", f"{commit}..{self._head}"))

        end = len(line) if span(line[-1]) <= limit else bisect.bisect_right(line, limit, key=span)
        return {"commits": line[:end], "whole": end == len(line)}

    def bisect(self, words: list[str]) -> dict[str, object]:
        """Tell `git bisect` one thing. It names the `next` commit, the `first_bad` one, or what is left as
        `suspects`.
        """
        if words[0] not in ("start", "good", "bad", "skip"):
            raise ValueError(words[0])
        ended = self._clone.attempt("bisect", *words)
        if found := re.search(r"^([0-9a-f]{40,64}) is the first '?bad'? commit", ended.stdout, re.MULTILINE):
            return {"first_bad": found[1]}
        if "could be any of" in ended.stdout:
            return {"suspects": re.findall(r"^[0-9a-f]{40,64}$", ended.stdout, re.MULTILINE)}
        checked(ended, "bisect")
        return {"next": self._clone.text("rev-parse", "BISECT_HEAD").strip()}

    def bisect_log(self) -> str:
        return self._clone.text("bisect", "log")

    def describe(self, commit: str) -> Culprit:
        shown = self._clone.text("show", "--no-patch", "--format=%P%n%an%n%as%n%s", "--end-of-options", commit)
        parents, author, date, subject = shown.split("\n")[:4]
        return {"commit": commit, "parents": parents.split(), "author": author, "date": date, "subject": subject}

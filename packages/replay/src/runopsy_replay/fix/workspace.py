"""All that `fix` does to files and processes: it makes the private clone, and runs commands in worktrees of it.

Each operation takes and gives plain JSON, so that a fork of the pipeline can ask its owner for it.
"""

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

from runopsy_adapter import calls
from runopsy_core import disk
from runopsy_core.errors import RunopsyError
from runopsy_core.files.scratch import scratch_folder, scratch_of
from runopsy_core.processes.running import Ended
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.blobs import content_digest
from runopsy_core.store.runs import Store
from runopsy_replay.fix import cheating, outputs, recordings, varying
from runopsy_replay.fix.clone import Clone, names
from runopsy_replay.fix.edits import Edit, Malformed, apply_edits, existing, safe_path
from runopsy_replay.fix.history import CommitHistory
from runopsy_replay.fix.intake import named_paths
from runopsy_replay.fix.reading import Reader
from runopsy_replay.fix.request import FixRequest, Repro
from runopsy_replay.fix.results import CandidatePatch, Probe, ReproData, SuiteRun, Variation
from runopsy_replay.fix.worktree import Worktree
from runopsy_replay.text.ranges import shorten

MAX_KEPT_OUTPUT = 6000


class Workshop(Protocol):
    def __call__(self, operation: str, /, **args: Any) -> Any: ...


class FixWorkspace:
    def __init__(self, request: FixRequest, store: Store, scratch: Path, redactor: Redactor, *, online: bool) -> None:
        self._request, self._store, self._scratch, self._redactor = request, store, scratch, redactor
        self._online = online
        self._slots = threading.Semaphore(request.jobs)
        self._stopping = threading.Event()
        self._numbers = itertools.count(1)
        self.clone = Clone(request.root, scratch / "clone")
        history, reader = CommitHistory(self.clone, request.head), Reader(self.clone, request.head)
        operations: tuple[Any, ...] = (
            *(history.mainline, history.bisect, history.bisect_log, history.describe),
            *(reader.overview, reader.show, reader.line, reader.blamed),
            *(self.build, self.probe, self.suite, self.vary, self.vet, self.vet_test),
        )
        self._operations = {operation.__name__: operation for operation in operations}

    def __call__(self, operation: str, /, **args: Any) -> Any:
        # Redacted here as the store would, so that a live result and a reused one are the same.
        with calls.unrecorded():
            return self._redactor.tree(self._operations[operation](**args))

    def close(self) -> None:
        self._stopping.set()
        for _ in range(self._request.jobs):
            self._slots.acquire()

    def build(self) -> Probe | None:
        """Why HEAD does not build; None if it does."""
        with self._worktree(self._request.head) as tree:
            return self._prepare(tree, {})

    def probe(self, commit: str, repro: ReproData, edits: list[Edit]) -> Probe:
        """Run the repro."""
        test, config = Repro.model_validate(repro), self._request.config
        with self._worktree(commit) as tree:
            if unbuilt := self._prepare(tree, self._edited(edits), test):
                return unbuilt
            if not test.command:
                outcome, why, output = self._recording.reproduce(tree.path, self._request, patched=bool(edits))
                return _result(outcome, why, output)
            ended = tree.run(test.command, test.folder, config.repro_timeout)
        output = outputs.readable(ended.stdout)
        outcome = {0: "passed", 125: "untestable", 126: "untestable", 127: "untestable"}.get(ended.exit_code, "failed")
        result = _result("timed out" if ended.timed_out else outcome, _ending("the repro", ended), output)
        marked = bool(test.marker) and outputs.prints_marker(output, test.marker, test.written[0][1])
        return {**result, "marked": marked}

    def vary(self, repro: ReproData, edits: list[Edit]) -> list[Variation]:
        """How the patch fares on variations of the failing input."""
        test, head = Repro.model_validate(repro), self._request.head
        if test.command:
            own = [(name, content.decode(errors="replace")) for name, (_, content) in self.pinned.items()]

            def passes(varied: Repro, applied: list[Edit]) -> bool:
                return self.probe(head, varied.model_dump(mode="json"), applied)["outcome"] == "passed"

            return list(varying.of_test(test.model_copy(update={"written": [*test.written, *own]}), edits, passes))
        if test.check or "check" in self._recording.bundle.run.notes:
            return []  # A check knows the right answer to one input only.

        def fails(variation: Any, patched: bool) -> bool:
            with self._worktree(head) as tree:
                unbuilt = self._prepare(tree, self._edited(edits if patched else []), test)
                return not unbuilt and self._recording.fails_alike(variation, tree.path, self._request)

        return list(varying.of_recording(self._recording.bundle, edits, fails))

    def suite(self, edits: list[Edit]) -> SuiteRun:
        request = self._request
        with self._worktree(request.head) as tree:
            if unbuilt := self._prepare(tree, self._edited(edits)):
                return SuiteRun(
                    **outputs.read_suite(""),
                    exit_code=125,
                    timed_out=False,
                    why=unbuilt["why"],
                    output=unbuilt["output"],
                )
            ended = tree.run(request.config.test, request.folder, request.config.test_timeout)
        output = outputs.readable(ended.stdout)
        kept = shorten(output, MAX_KEPT_OUTPUT)
        return {
            **outputs.read_suite(output),
            "exit_code": ended.exit_code,
            "timed_out": ended.timed_out,
            "output": kept,
        }

    def vet(self, edits: list[Edit], repro: ReproData, culprit: str) -> CandidatePatch:
        """Why a candidate is skipped without being run; or else its size, and the test files that it adds."""
        request, test = self._request, Repro.model_validate(repro)
        own = [path for path, _ in (*test.pinned, *test.written)]
        for path, _, _ in edits:
            if os.path.normpath(path) in own:
                return {"outcome": "cheats", "reason": f"it touches the repro ({path})"}
        try:
            changed = apply_edits(self.clone, request.head, edits)
        except Malformed as problem:
            return {"outcome": "malformed", "reason": str(problem)}
        # A file that a command names is its harness, unless the first bad commit shows it to be the program.
        harness = named_paths(request.config.test, os.path.join(request.root, request.folder))
        named = {*test.supplied, *(os.path.relpath(path, request.root) for path in harness)}
        guarded = named - set(names(self.clone.run("diff", "-z", "--name-only", f"{culprit}^", culprit, "--")))
        tells = [*filter(None, [test.marker]), *(os.path.basename(path) for path in own)]
        for path, file in changed.items():
            if reason := cheating.objection(path, file.old, file.new, guarded, tells):
                return {"outcome": "cheats", "reason": reason}
        patch = self.patch(edits)
        lines = sum(line[:1] in b"+-" for line in patch.splitlines()) - 2 * len(changed)
        added_tests = [path for path, _, _ in edits if cheating.is_test_file(safe_path(path))]
        return {"lines": lines, "bytes": len(patch), "files": sorted(changed), "added_tests": added_tests}

    def vet_test(self, path: str) -> dict[str, str]:
        try:
            if existing(self.clone, self._request.head, safe_path(path)):
                return {"problem": f"{path} exists already, and the test must be a new file"}
        except Malformed as problem:
            return {"problem": str(problem)}
        return {"path": safe_path(path)}

    def patch(self, edits: list[Edit]) -> bytes:
        return self.clone.patch(self._request.head, self._edited(edits))

    def _edited(self, edits: list[Edit]) -> dict[str, tuple[str, bytes]]:
        changed = apply_edits(self.clone, self._request.head, edits) if edits else {}
        return {path: file.entry for path, file in changed.items()}

    @functools.cached_property
    def _recording(self) -> recordings.RecordedFailure:
        assert self._request.repro is not None
        return recordings.RecordedFailure(self._request.repro, self._store)

    @functools.cached_property
    def pinned(self) -> dict[str, tuple[str, bytes]]:
        """Read once, so that an edit meanwhile cannot change the test half-way."""
        files = {}
        for name, digest in self._request.repro.pinned if self._request.repro else ():
            path = Path(self._request.root, safe_path(name))
            if not path.is_file() or content_digest(content := path.read_bytes()) != digest:
                raise RunopsyError(f"The repro's file {name} has changed since; run `runopsy fix` again.")
            files[name] = ("100755" if os.access(path, os.X_OK) else "100644", content)
        return files

    @contextlib.contextmanager
    def _worktree(self, commit: str) -> Iterator[Worktree]:
        with self._slots:
            home = self._scratch / f"worktree-{next(self._numbers)}"
            try:
                tree = Worktree(self._request, home, self.clone.path, self._store.path, self._stopping.is_set)
                self.clone.check_out(commit, tree.path)
                yield tree
            finally:
                disk.remove_tree(home)

    def _prepare(
        self, tree: Worktree, edited: dict[str, tuple[str, bytes]], repro: Repro | None = None
    ) -> Probe | None:
        """Set up, then add the files, then build: nothing that a model wrote is there while the network is."""
        request, config, files = self._request, self._request.config, dict(edited)
        if config.setup:
            ended = tree.run(config.setup, request.folder, config.setup_timeout, setting_up=True, online=self._online)
            if ended.exit_code:
                offline = "" if self._online else ", with no network (a fork needs `--allow set_up` for that)"
                return _result("untestable", _ending("set-up", ended) + offline, outputs.readable(ended.stdout))
        if repro is not None:
            lacking = [safe_path(name) for name in repro.supplied if not os.path.lexists(tree.path / name)]
            files |= {name: entry for name in lacking if (entry := self.clone.entry(request.head, name))}
            files |= self.pinned | {safe_path(name): ("100755", text.encode()) for name, text in repro.written}
        for name, (mode, content) in files.items():
            if (tree.path / name).is_dir():
                return _result("untestable", f"{name} is a folder there", "")
            tree.write(name, content, executable=mode == "100755")
        if config.build and (ended := tree.run(config.build, request.folder, config.setup_timeout)).exit_code:
            return _result("untestable", _ending("the build", ended), outputs.readable(ended.stdout))
        return None


def _ending(what: str, ended: Ended) -> str:
    return f"{what} ran out of time" if ended.timed_out else f"{what} exited with {ended.exit_code}"


def _result(outcome: str, why: str, output: str) -> Probe:
    kept = shorten(output, MAX_KEPT_OUTPUT)
    return {"outcome": outcome, "why": why, "load_errors": outputs.load_errors(output), "output": kept}


def remove_scratch(run_id: str) -> None:
    """Remove what a killed run left."""
    for folder in scratch_of(run_id):
        for replay in folder.glob("worktree-*/store/runs/*"):
            remove_scratch(replay.name)
        disk.remove_tree(folder)


@contextlib.contextmanager
def open_workspace(
    request: FixRequest, store: Store, run_id: str, redactor: Redactor, *, online: bool
) -> Iterator[FixWorkspace]:
    """The scratch folder is named as a fork's is, so `gc` removes one that a killed run left."""
    with (
        scratch_folder(run_id) as scratch,
        contextlib.closing(FixWorkspace(request, store, scratch, redactor, online=online)) as workshop,
    ):
        yield workshop

"""One recording in this process, from its header to its end."""

import contextlib
import os
import sys
from collections.abc import Callable
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.frameworks.sources import todays_sources
from runopsy_adapter.recording.beginning import begin_run
from runopsy_adapter.recording.recorder import Recorder
from runopsy_adapter.recording.workspace import WorkspaceTracker
from runopsy_adapter.usercode import SourceLog, encode_failure
from runopsy_core import disk
from runopsy_core.own_imports import own_imports
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.settings import Settings
from runopsy_core.store.layout import Layout
from runopsy_core.store.writer import RunWriter
from runopsy_core.values.encoding import encode
from runopsy_core.values.trees import Tree, is_partial


def note_code(writer: RunWriter, sources: SourceLog) -> None:
    if sources.refresh():
        writer.note("code", sources.digests)


class Session(calls.Scope):
    """Records one call of a function. Calls made inside `with session:` are its steps."""

    def __init__(
        self,
        kind: str,
        title: str,
        entry: Tree,
        *,
        store: Layout,
        settings: Settings,
        workspace: str | os.PathLike[str] | None = None,
        checkpoints: str = "steps",
        hashes_only: bool = False,
        redactor: Redactor | None = None,
        is_one_of_many: bool = False,
    ) -> None:
        """A run that `is_one_of_many`, as a request is, keeps only the changes of files that it was seen to make."""
        self.writer, scanner, _ = begin_run(
            store,
            kind,
            settings,
            title=title,
            entry=entry,
            workspace=workspace,
            checkpoints=checkpoints,
            hashes_only=hashes_only,
            redactor=redactor,
        )
        tracker = WorkspaceTracker(scanner, self.writer, every_step=checkpoints == "steps") if scanner else None
        if tracker:
            tracker.sharing.join(is_shared=is_one_of_many)
        self.recorder = Recorder(self.writer, tracker)
        super().__init__(self.recorder)
        self._sources = None if kind == "stages" else SourceLog()
        self._withdraw = None
        if self._sources:
            with own_imports():
                from runopsy_adapter.recording import hooks  # It loads wrapt, which our own stages do not need.

            self.recorder.see_tools_by(todays_sources(settings))
            hooks.install()
            note_code(self.writer, self._sources)
            self._withdraw = calls.offer_adoption(self.recorder)

    def settle(self, output: str, error: BaseException | None) -> None:
        """Write the end that the run has if its process is killed now. It goes on until `end`."""
        try:
            status, tree = outcome(error)
            self.writer.end(status, output=output, error=tree)
        except Exception as fault:
            self.recorder.fault(fault)

    def discard(self) -> None:
        self.end()
        with contextlib.suppress(OSError):
            disk.remove_tree(self.writer.folder)

    def end(self, output: Any = None, error: BaseException | None = None) -> None:
        if self._withdraw:
            self._withdraw()
        self.recorder.close()
        try:
            if self._sources:
                note_code(self.writer, self._sources)
            status, tree = outcome(error)
            returned = encode_output(self.recorder, output, self.recorder.digest_key, self.writer.note)
            self.writer.end(status, output=returned, error=tree)
        except Exception as fault:
            self.recorder.fault(fault)
        finally:
            self.writer.close()


def encode_output(
    handler: calls.Handler, output: Any, digest_key: str | None, note: Callable[[str, Tree], None]
) -> Tree:
    """The tree of what a function returned. The content that it lacks is noted by digest, to compare it by."""
    tree = encode(output)
    if digest_key and not isinstance(output, str) and is_partial(tree):
        with own_imports():
            from runopsy_adapter.objects.implicit_arguments import ImplicitArguments

        note("output_content", ImplicitArguments(handler, digest_key, {"output": output}).record)
    return tree


def outcome(error: BaseException | None) -> tuple[str, Tree]:
    """The status and error of a run whose function ended so."""
    if error is None or isinstance(error, GeneratorExit) or (isinstance(error, SystemExit) and not error.code):
        return "ok", None
    return "failed" if isinstance(error, Exception | SystemExit) else "interrupted", encode_failure(error)


def warn_unrecorded(error: Exception) -> None:
    print(f"runopsy: this run is not recorded. {error}", file=sys.stderr)

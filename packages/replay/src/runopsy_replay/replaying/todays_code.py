"""A changed .py file that the recorded run never imported is data, until today's code imports it."""

from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.recording.workspace import WorkspaceTracker
from runopsy_core.store.blobs import Blobs


def swap_on_import(staged: Path, tracker: WorkspaceTracker, blobs: Blobs) -> None:
    root, get_code = Path(tracker.scanner.root), SourceFileLoader.get_code
    waiting = {str(root / file.relative_to(staged)): file for file in staged.rglob("*.py")}

    def get_todays_code(loader: SourceFileLoader, name: str) -> Any:
        if file := waiting.pop(loader.path, None):
            with calls.unrecorded():
                content = file.read_bytes()
                Path(loader.path).write_bytes(content)
                entry = ("f", file.stat().st_mode & 0o777, blobs.put(tracker.scanner.redactor.file(content)))
                tracker.applied("opened", 0, {str(file.relative_to(staged)): entry})
        return get_code(loader, name)

    SourceFileLoader.get_code = get_todays_code  # type: ignore[assignment]

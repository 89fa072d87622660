"""A sandboxed shell in a run's workspace, as it was at a step. Whatever is done there is thrown away."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from runopsy_core.files.restore import state_before
from runopsy_core.files.scratch import scratch_folder
from runopsy_core.processes.running import run_process
from runopsy_core.settings import load_settings
from runopsy_core.store.runs import Run
from runopsy_replay.isolation import bubblewrap
from runopsy_replay.isolation.access import Access, paths_in
from runopsy_replay.isolation.workspace_copy import WorkspaceCopy


def open_shell(run: Run, at: int, argv: Sequence[str]) -> int:
    state, home = state_before(run, at), Path(run.header.workspace or "")
    with scratch_folder("shell") as scratch:
        copy = WorkspaceCopy(run, state, scratch, home, load_settings(home))
        copy.build(run.blobs, mount=True)
        place = str(home) if home.is_dir() else "/tmp/workspace"
        env = {**os.environ, "TMPDIR": "/tmp", "PWD": place, "PS1": f"[{run.id[:8]} at step {at}] \\w $ "}
        (scratch / "tmp").mkdir()
        access = Access(scratch / "tmp", [sys.prefix, *paths_in(env)])
        copy.mount(access, place)
        command = bubblewrap.command(access, argv or ["bash", "--norc"], place)
        ended = run_process(command, env=env, foreground=True, capture_output=False)
        copy.give_back()
        return ended.exit_code

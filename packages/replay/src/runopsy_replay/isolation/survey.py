"""Looks at today's machine and files on the planner's behalf. It changes nothing."""

import os
from pathlib import Path

from runopsy_adapter.gateway.coding_agents import BY_NAME
from runopsy_adapter.recording import agents
from runopsy_adapter.usercode import source_digest
from runopsy_core.errors import Refused
from runopsy_core.files.exclusions import is_git_packs
from runopsy_core.files.restore import changes_before, first_state
from runopsy_core.files.snapshots import Delta, Manifest, stamp
from runopsy_core.run.records import Entry
from runopsy_core.secrets.redaction import is_masked_copy
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import contains_tag
from runopsy_replay.isolation import bubblewrap
from runopsy_replay.isolation.imported_session import session_entry
from runopsy_replay.isolation.instruction_files import edited_own_files
from runopsy_replay.isolation.kernel.walls import working_wall
from runopsy_replay.isolation.kernel.watch import can_watch
from runopsy_replay.isolation.later_files import made_by_run
from runopsy_replay.isolation.todays_files import edited_code
from runopsy_replay.planning.host_state import HostState


def recorded_code(run: Run, written: Delta) -> dict[str, str]:
    """The source files that the run imported and did not itself write."""
    own = {f"{run.header.workspace}/{path}" for path in written}
    return {path: digest for path, digest in run.notes.get("code", {}).items() if path not in own}


def live_function(run: Run) -> object | None:
    return agents.live_functions.get(run.lineage[-1].id)


def interpreter(run: Run, entry: Entry) -> str | None:
    """The Python that the run was recorded with. None if that is gone, or was never noted."""
    python = entry.get("python") or run.lineage[-1].notes.get("python") or ""
    return python if os.path.exists(python) else None


def survey(run: Run, folder: Path | str = "") -> HostState:
    manifest, written = first_state(run), changes_before(run)
    recorded, root = recorded_code(run, written), f"{run.header.workspace}/"
    today = {path: source_digest(path) for path in recorded}
    changed = [path for path in recorded if today[path] != recorded[path]]
    for path in edited_code(run):
        if root + path not in today:
            today[root + path] = source_digest(root + path)
            changed.append(root + path)
    for path in edited_own_files(run) if run.coding_agent else ():
        today[path] = source_digest(path)
        changed.append(path)
    held = {root + path for path, entry in (manifest or {}).items() if entry[0] in "fr"}
    return HostState(
        no_sandbox=bubblewrap.problem(),
        has_wall=working_wall() is not None if bubblewrap.problem() else can_watch(),
        folder=str(folder),
        code=today,
        changed_code=[path.removeprefix(root) for path in changed],
        drifted_code=[path.removeprefix(root) for path in changed if path not in held and not run.coding_agent],
        uncaptured=_uncaptured(run, root, manifest, written) if manifest is not None else [],
        files=None if manifest is None else _count_files(manifest),
        python_is_gone=bool(run.entry and not run.header.gateway and not interpreter(run, run.entry)),
        obstacle=_obstacle(run, manifest is not None),
    )


def _count_files(manifest: Manifest) -> int:
    return sum(entry[0] in "frl" and "/.git/" not in f"/{path}" for path, entry in manifest.items())


def _uncaptured(run: Run, root: str, manifest: Manifest, written: Delta) -> list[str]:
    changed = []
    for path, entry in {**written, **manifest}.items():
        if entry and entry[0] == "u":
            present = os.path.lexists(root + path)
            if not present or not (is_git_packs(path) or stamp(root + path) == entry[2]):
                changed.append(path)
            elif not is_git_packs(path) and any(made_by_run(run.lineage[-1], Path(root + path))):
                changed.append(path)  # What the run added is hidden, but not what it replaced or removed.
        elif entry and entry[0] == "r" and path in manifest:
            today = Path(root + path)
            if not (today.is_file() and is_masked_copy(run.blobs.get(entry[2]), today.read_bytes())):
                changed.append(path)
    return sorted(changed)


def _obstacle(run: Run, has_checkpoint: bool) -> str | None:
    entry = run.entry
    if entry is None:
        try:
            session_entry(run)
        except Refused as refusal:
            return f"{refusal}. "
        return None
    if entry["kind"] == "live" and live_function(run) is None:
        return (
            f"{entry['target'].partition(':')[2]} cannot be imported (it is from a notebook, or inside a function); "
            "fork it from the Python session that recorded it, or move it to a module."
        )
    if run.header.gateway and (agent := BY_NAME.get(run.coding_agent or "")):
        if run.lineage[-1].notes.get("interactive") and not agent.takes_prompts:
            return (
                "The session was interactive, and what was typed into its terminal cannot be typed again at the right "
                f"moments; record `{agent.name} {agent.headless[0]} PROMPT` to fork it."
            )
    elif entry["kind"] == "command" and not run.header.gateway and "python" not in (*entry, *run.lineage[-1].notes):
        return "The command started no Python process that could be recorded; record one that does."
    if contains_tag([entry.get("args"), entry.get("kwargs")], "opaque"):
        return "The agent was given an argument that could not be kept; pass it plain data, dataclasses or models."
    inside = has_checkpoint and Path(entry["cwd"]).is_relative_to(run.header.workspace or "/")
    if not inside and not os.path.isdir(entry["cwd"]):
        return f"The program ran in {entry['cwd']}, which is gone; put it back."
    return None

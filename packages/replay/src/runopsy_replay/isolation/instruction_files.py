"""Finds the instruction files that differ from a coding agent's recording, and has the agent start with them."""

import os
from collections.abc import Iterator
from pathlib import Path

from runopsy_adapter.gateway.coding_agents import BY_NAME, is_instruction_file
from runopsy_core.files.restore import entries_before, first_state
from runopsy_core.files.snapshots import FileEntry, read_delta
from runopsy_core.secrets.redaction import from_environment
from runopsy_core.store.runs import Run
from runopsy_core.values.decoding import decode
from runopsy_replay.routing.sessions.instructions import Instruction
from runopsy_replay.routing.spec import ReplaySpec

OWN_NOTE = "own_instructions"
"""A fork's instruction files under the agent's own folder, where they differ from the recording's. None is no file."""
Texts = dict[str, str | None]


def _kept(run: Run, entry: FileEntry | None) -> str:
    return from_environment(run.blobs.get(entry[2]).decode(errors="replace")) if entry and entry[0] in "fr" else ""


def _read(path: Path) -> str | None:
    return path.read_bytes().decode(errors="replace") if path.is_file() else None


def _own_files(run: Run) -> Iterator[tuple[Path, dict[str, str]]]:
    """Each of the agent's own folders, with the texts of the instruction files that the run found in it."""
    agent, recorded = BY_NAME[str(run.coding_agent)], run.lineage[-1]
    for place, folder in agent.state_paths().items():
        if place in recorded.agent_state:
            files = read_delta(run.blobs, recorded.agent_state[place]).items()
            kept = ((f"{folder}/{path}", entry) for path, entry in files if entry and entry[0] != "d")
            # A link, or a file with a secret, is today's in any fork.
            yield (
                Path(folder),
                {
                    path: _kept(run, entry) if entry[0] == "f" else _read(Path(path)) or ""
                    for path, entry in kept
                    if agent.reads_as_instructions(path)
                },
            )


def edited_own_files(run: Run) -> Texts:
    """Those under the agent's own folder that differ today. Its memory is its own work, and stays as it was."""
    agent, edited = BY_NAME[str(run.coding_agent)], Texts()
    for folder, then in _own_files(run):
        patterns = ("*.md", "skills/*/SKILL.md", "rules/**/*.md", "commands/**/*.md", "agents/*.md")
        today = (str(path) for pattern in patterns for path in folder.glob(pattern))
        for path in sorted({*then, *filter(agent.reads_as_instructions, today)}):
            if "/memory/" not in path and (text := _read(Path(path))) != then.get(path) and (text or then.get(path)):
                edited[path] = text
    return edited


def given_files(spec: ReplaySpec) -> Texts:
    changes = [change for change in spec.changes if change["kind"] == "file"]
    contents = {change["path"]: decode(from_environment(change["value"])) for change in changes}
    return {path: it.decode(errors="replace") if isinstance(it, bytes) else it for path, it in contents.items()}


def own_texts(source: Run, spec: ReplaySpec) -> Texts:
    """What the fork has in the agent's own folder in place of the recorded files."""
    given = {path: text for path, text in given_files(spec).items() if os.path.isabs(path)}
    return Texts(source.notes.get(OWN_NOTE, {})) | (edited_own_files(source) if spec.todays_code else {}) | given


def changed_instructions(source: Run, spec: ReplaySpec, workspace: Path | None, shown: str) -> list[Instruction]:
    """`workspace` is the fork's copy as it starts. `shown` is what the agent told the model, and names its imports."""
    first, later = first_state(source) or {}, entries_before(source, spec.at or 0)
    root, texts = source.header.workspace, Texts()
    if workspace and spec.todays_code:
        paths = {*first, *(str(path.relative_to(workspace)) for path in workspace.rglob("*.md"))}
        today = {path: _read(workspace / path) for path in paths if is_instructing(path, root, shown)}
        texts = {path: it for path, it in today.items() if (it or "") != _kept(source, first.get(path))}
        texts = {path: it for path, it in texts.items() if (first.get(path) or "f")[0] in "fr"}
    texts |= {path: it for path, it in given_files(spec).items() if is_instructing(path, root, shown)}
    found = [
        Instruction(path, tuple({_kept(source, state.get(path)) for state in (first, later)}), text or "")
        for path, text in sorted(texts.items())
    ]
    then = {path: text for _, files in _own_files(source) for path, text in files.items()}
    inherited = source.notes.get(OWN_NOTE, {})
    for path, text in own_texts(source, spec).items():
        if path not in inherited or inherited[path] != text:
            old = inherited.get(path, then.get(path)) or ("" if then else _read(Path(path)) or "")
            found.append(Instruction(path, (old,), text or ""))
    return found


def is_instructing(path: str, workspace: str | None, shown: str) -> bool:
    return not os.path.isabs(path) and (is_instruction_file(path) or f"Contents of {workspace}/{path} " in shown)

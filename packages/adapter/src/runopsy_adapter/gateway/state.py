"""Keeps a coding agent's own folders as they were when a run began, without its log-in."""

import os
import sqlite3
from collections.abc import Sequence
from pathlib import Path

from runopsy_adapter.gateway import coding_agents, git_folder, login_databases
from runopsy_adapter.gateway.coding_agents import CodingAgent
from runopsy_adapter.gateway.logins import files_with_secrets
from runopsy_adapter.recording.beginning import index_path
from runopsy_core.errors import RunopsyError
from runopsy_core.files.snapshots import Manifest, Scanner
from runopsy_core.store.blobs import Blobs
from runopsy_core.store.layout import Layout
from runopsy_core.store.writer import RunWriter

ITSELF = ""
"""The one path in the manifest of a place that is a file."""


def keep_state(agent: CodingAgent, argv: Sequence[str], store: Layout, writer: RunWriter) -> dict[str, str]:
    """Returns each place's manifest, as `Run.agent_state` has them."""
    shared, kept = Blobs(store.path / "objects"), {}
    history = () if coding_agents.has_any(argv, agent.resuming) else agent.history
    left_out = [*history, *coding_agents.SCRATCH, *coding_agents.INSTALLED, *coding_agents.LOGINS]
    databases = [path for path, _ in files_with_secrets(agent) if login_databases.is_database(path)]
    left_out += [f"/{path.name}*" for path in databases]
    with store.lock():
        for place, path in agent.state_paths().items():
            manifest: Manifest = {}
            if os.path.isfile(path):
                content = Path(path).read_bytes()
                masked = writer.redactor.file(content)
                manifest[ITSELF] = ("f" if masked is content else "r", 0o600, shared.put(masked))
            elif os.path.isdir(path):
                manifest = _scan(Path(path), left_out, store, writer)
                for database in (it for it in databases if it.parent == Path(path) and not history):
                    manifest[database.name] = ("f", 0o600, shared.put(writer.redactor.file(_history_in(database))))
                    for journal in login_databases.JOURNALS:
                        manifest.pop(database.name + journal, None)
            kept[place] = shared.put_json(manifest)
            writer.write({"t": "state", "place": place, "ref": kept[place]})
    return kept


def keep_repository(workspace: str, store: Layout, writer: RunWriter) -> None:
    """The branches and the index of a repository that lies outside the workspace. Today's objects serve as well."""
    if commit := git_folder.commit_of(workspace):
        writer.note("commit", commit)
    if folder := git_folder.outside_git_folder(workspace):
        with store.lock():
            manifest = _scan(folder, ["objects/", "*.lock"], store, writer)
            ref = Blobs(store.path / "objects").put_json(manifest)
            writer.write({"t": "state", "place": git_folder.PLACE, "ref": ref})


def _scan(folder: Path, left_out: list[str], store: Layout, writer: RunWriter) -> Manifest:
    scanner = Scanner(folder, Blobs(store.path / "objects"), writer.redactor, skip=store.path, ignore=left_out)
    scanner.load_index(index_path(store, folder))
    scanner.scan()
    scanner.save_index(index_path(store, folder))
    return dict(scanner.manifest)


def _history_in(database: Path) -> bytes:
    try:
        return login_databases.without_logins(database)
    except sqlite3.Error as error:
        raise RunopsyError(f"{database} could not be copied ({error})") from None


def learn_logins(agent: CodingAgent, writer: RunWriter) -> None:
    for _, secrets in files_with_secrets(agent):
        for secret in secrets:
            writer.redactor.learn(secret)

"""Keeps a coding agent's own folders as they were when a run began, without its log-in."""

import os
import sqlite3
from collections.abc import Sequence
from pathlib import Path

from runopsy_adapter.gateway import coding_agents, login_databases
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


def keep_state(agent: CodingAgent, argv: Sequence[str], store: Layout, writer: RunWriter) -> None:
    shared = Blobs(store.path / "objects")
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
                scanner = Scanner(Path(path), shared, writer.redactor, skip=store.path, ignore=left_out)
                scanner.load_index(index_path(store, Path(path)))
                scanner.scan()
                scanner.save_index(index_path(store, Path(path)))
                manifest = dict(scanner.manifest)
                for database in (it for it in databases if it.parent == Path(path) and not history):
                    manifest[database.name] = ("f", 0o600, shared.put(writer.redactor.file(_history_in(database))))
                    for journal in login_databases.JOURNALS:
                        manifest.pop(database.name + journal, None)
            writer.write({"t": "state", "place": place, "ref": shared.put_json(manifest)})


def _history_in(database: Path) -> bytes:
    try:
        return login_databases.without_logins(database)
    except sqlite3.Error as error:
        raise RunopsyError(f"{database} could not be copied ({error})") from None


def learn_logins(agent: CodingAgent, writer: RunWriter) -> None:
    for _, secrets in files_with_secrets(agent):
        for secret in secrets:
            writer.redactor.learn(secret)

"""Gives a forked coding agent its own folders as they were when its run began, with today's log-in hidden in them."""

import contextlib
import json
import os
import shutil
import sqlite3
from pathlib import Path

import pathspec

from runopsy_adapter.gateway import coding_agents, login_databases
from runopsy_adapter.gateway.logins import files_with_secrets
from runopsy_adapter.gateway.state import ITSELF
from runopsy_core.errors import Refused
from runopsy_core.files.restore import apply_delta
from runopsy_core.files.snapshots import Delta, read_delta
from runopsy_core.store.runs import Run
from runopsy_replay.isolation.access import Access
from runopsy_replay.isolation.provider_keys import ProviderKeys


def mount_state(recorded: Run, state: dict[str, str], folder: Path, access: Access, keys: ProviderKeys) -> list[Path]:
    """`state` has the manifest of each place. Returns the places that are now copies."""
    agent, places = coding_agents.BY_NAME.get(recorded.coding_agent or ""), []
    if agent is None:
        return []
    folder.mkdir()
    # The places come from our table, since a stored run must not choose what is mounted.
    for number, place in enumerate(place for place in agent.state if place in state):
        today, copy = Path(coding_agents.locate(place)), folder / str(number)
        manifest = read_delta(recorded.blobs, state[place])
        if entry := manifest.get(ITSELF):
            copy.write_bytes(
                _todays(today, keys) if entry[0] == "r" and today.is_file() else recorded.blobs.get(entry[2])
            )
        elif today.is_file():
            copy.write_text("{}")
        elif manifest or today.is_dir():
            copy.mkdir()
            apply_delta(copy, manifest, recorded.blobs)
            _lend(manifest, agent, today, copy, access, keys)
            _lend_databases(agent, today, copy, keys)
            _let_its_sandbox_nest(copy / "settings.json")
        else:
            continue
        access.writable.append((str(copy), str(today)))
        places.append(today)
    return places


def write_own_files(texts: dict[str, str | None], access: Access) -> None:
    """Put files, by their real paths, into the copies that `mount_state` has made. None removes one."""
    for path, text in texts.items():
        copy, place = next(((Path(it), at) for it, at in access.writable if path.startswith(f"{at}/")), (None, ""))
        if copy is None or os.path.normpath(path) != path:
            raise Refused(f"{path} is in no folder of the agent's on this machine; name a file that is.")
        file = copy / os.path.relpath(path, place)
        for link in (it for it in (*file.parents[::-1], file) if it.is_relative_to(copy) and it.is_symlink()):
            real = Path(place, link.relative_to(copy))  # A link may lead to the user's own file.
            link.unlink()
            if real.is_dir():
                shutil.copytree(real, link)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)
        if text is not None:
            file.write_text(text)


def _todays(path: Path, keys: ProviderKeys) -> bytes:
    return keys.hidden_file(path) or path.read_bytes()


def _lend(
    manifest: Delta, agent: coding_agents.CodingAgent, today: Path, copy: Path, access: Access, keys: ProviderKeys
) -> None:
    withheld = pathspec.GitIgnoreSpec.from_lines([*agent.history, *coding_agents.SCRATCH])
    for relative in (path for path, entry in manifest.items() if entry and entry[0] in "ur"):
        origin, place = today / relative, copy / relative
        pattern_path = f"{relative}/" if origin.is_dir() else relative
        if os.path.realpath(place) != str(place) or (withheld.match_file(pattern_path) and not place.exists()):
            continue
        if origin.is_dir():
            access.layered.append((str(origin), str(origin)))
        elif origin.is_file():
            place.write_bytes(_todays(origin, keys))
            place.chmod(0o600)


def _lend_databases(agent: coding_agents.CodingAgent, today: Path, copy: Path, keys: ProviderKeys) -> None:
    for path, _ in files_with_secrets(agent):
        if path.parent == today and login_databases.is_database(path) and not (copy / path.name).is_symlink():
            try:
                login_databases.lend_logins(path, copy / path.name, keys.hidden)
            except sqlite3.Error as error:
                raise Refused(
                    f"Today's log-in does not fit this run's {path.name} ({error}); record it again."
                ) from None


def _let_its_sandbox_nest(settings: Path) -> None:
    """Claude Code's own sandbox cannot mount /proc inside ours."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        document = json.loads(settings.read_bytes())
        if document["sandbox"]["enabled"] and not settings.is_symlink():
            document["sandbox"]["enableWeakerNestedSandbox"] = True
            settings.write_text(json.dumps(document))

"""Finds the log-ins under the home folder that a recording did not use. A fork's model may ask for any file."""

import contextlib
import glob
import os
import re
from collections.abc import Collection, Iterator

import orjson

from runopsy_adapter.recording.home import LOGINS_NOTE
from runopsy_core.files.logins import PLACES, SEARCHED, is_login
from runopsy_core.files.snapshots import small_folder_files
from runopsy_core.run.records import called_function
from runopsy_core.store.runs import Run

_IMPORT = re.compile(r"^\s*(?:import|from) .*", re.MULTILINE)
_HOME = re.compile(r"~/|HOME|\bhome(dir)?\(")


def unused_logins(source: Run, home: str, pointed_at: Collection[str]) -> list[str]:
    """Their real paths. `pointed_at` are the paths that the program's variables and arguments name.

    We see what Python opens. Of other programs we know only what they say and call, and a file's time of access.
    """
    recorded = source.lineage[-1]
    found = [it for it in set(_candidates(home)) if is_login(it) and os.path.isfile(f"{home}/{it}")]
    if not (found and recorded.sight.secret_use):
        return []
    sources, opened = list(_unwatched_sources(recorded)), recorded.notes.get(LOGINS_NOTE, ())
    doings = "\n".join([_doings(recorded), *(line for text in sources for line in _IMPORT.findall(text))])
    used = tuple(f"{place}/" for place, sign in PLACES.items() if re.search(sign, doings))

    def is_used(relative: str) -> bool:
        path = f"{home}/{relative}"
        was_accessed = recorded.header.started <= os.stat(path).st_atime <= recorded.ending.get("ended", 0)
        is_named = path in pointed_at or any(f"{start}/{relative}" in doings for start in (home, "~", "$HOME"))
        is_named |= any(_HOME.search(text) and all(part in text for part in relative.split("/")) for text in sources)
        return relative in opened or f"{relative}/".startswith(used) or is_named or was_accessed

    return sorted(os.path.realpath(f"{home}/{relative}") for relative in found if not is_used(relative))


def _unwatched_sources(run: Run) -> Iterator[str]:
    """The code whose reads we missed: another language's, or what ran before a decorated function was called."""
    if run.header.gateway or called_function(run.entry):
        for path in run.notes.get("code", ()):
            with contextlib.suppress(OSError), open(path, errors="replace") as file:
                yield file.read()


def _candidates(home: str) -> Iterator[str]:
    for place in PLACES:
        yield place
        yield from (file.removeprefix(f"{home}/") for file in small_folder_files(f"{home}/{place}") or ())
    for pattern in SEARCHED:
        with contextlib.suppress(OSError):
            yield from glob.iglob(pattern, root_dir=home, include_hidden=True)


def _doings(run: Run) -> str:
    """The run's commands, tool calls and addresses, as one text."""
    parts = [run.entry, run.coding_agent]
    for step in run.steps:
        if step.kind in ("tool", "process"):
            parts.append(step.args_tree)
        else:
            parts.append(step.facts.get("endpoint") or (step.name if step.kind == "http" else None))
    return orjson.dumps(parts).decode().replace("\\n", "\n")

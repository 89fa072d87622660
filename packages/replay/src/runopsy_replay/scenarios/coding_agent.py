"""Makes a coding agent into a scenario's agent: records it through the gateway, and prints the normalised result."""

import json
import os
import shutil
import sys
from pathlib import Path

from runopsy_adapter.gateway.choosing import find_agent
from runopsy_adapter.gateway.coding_agents import CodingAgent
from runopsy_adapter.gateway.logins import is_login_or_settings
from runopsy_adapter.gateway.recording import record_through_gateway
from runopsy_adapter.recording.commands import RecordOrder
from runopsy_core.store.runs import Store
from runopsy_replay.scenarios.python_agent import summarise

_FILLED_IN = ("RUNOPSY_TASK", "RUNOPSY_MODEL")


def _give_fresh_home(agent: CodingAgent) -> None:
    """The machine is read-only here, and no attempt may remember another. Settings and the log-in come along."""
    users = agent.state_paths()
    for variable in (place[1:].partition("|")[0].partition("/")[0] for place in agent.state if place[0] == "$"):
        os.environ.pop(variable, None)
    os.environ.pop("XDG_CACHE_HOME", None)
    os.environ["HOME"] = "/tmp/home"
    os.mkdir("/tmp/home")
    for place, path in agent.state_paths().items():
        origin = Path(users[place])
        if origin.is_file():
            shutil.copy(origin, path)
        elif origin.is_dir():
            os.makedirs(path)
            for file in origin.iterdir():
                if file.is_file() and is_login_or_settings(file):
                    shutil.copy(file, path)


def main(*words: str) -> None:
    filled = {f"${name}": os.environ[name] for name in _FILLED_IN}
    argv, store = [filled.get(word, word) for word in words], Store("/tmp/transcript")
    if agent := find_agent(words):
        _give_fresh_home(agent)
    run_id, exit_code = record_through_gateway(
        RecordOrder(argv, store, None, "start", hashes_only=False, echo=sys.stderr)
    )
    run = store.load(run_id)
    if not run.steps:
        sys.exit(exit_code or 1)  # It did not start, and its last words say why.
    print(json.dumps(summarise(run)))


if __name__ == "__main__":
    main(*sys.argv[1:])

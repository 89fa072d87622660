"""What decides a statement's or a command's effect, and is no part of the call: its server, settings and commit.

A pool sets up connections and ends transactions as it pleases, so those are no steps. A replay notes what they come to
for each step, and is compared with a replay of the recorded code.
"""

from typing import NamedTuple

from runopsy_adapter.seams.sql import remote
from runopsy_core.run.model import Step
from runopsy_core.store.runs import Run
from runopsy_replay.comparing.writings import steady


class Surroundings(NamedTuple):
    server: str
    settings: str = ""
    transaction: str = ""


def server_of(step: Step, run: Run) -> str:
    return steady(step.facts.get("address") or step.facts.get("database", ""), run)


def surroundings_in(replay: Run) -> dict[int, Surroundings]:
    """By the recorded step. Those inside a served tool are left out, since nothing sent them."""
    notes = [read.value for read in replay.values if read.caller == remote.CALLER]
    settings = {note["step"]: "; ".join(note["settings"]) for note in notes if "settings" in note}
    committed = {step for note in notes for step in note.get("committed", ())}
    found = {}
    for step in replay.steps:
        if step.counterpart and (step.kind == "redis" or step.index in settings):
            fate = "" if step.declared == "read" else "committed" if step.index in committed else "not committed"
            found[step.counterpart] = Surroundings(server_of(step, replay), settings.get(step.index, ""), fate)
    return found


def has_moved(step: Step, source: Run, now: Surroundings) -> bool:
    """Whether the recording names another server. A bundle names none, and a driver may settle on a default."""
    then = server_of(step, source)
    if step.kind == "redis":
        return then not in ("", now.server) and (source.sight.redis_sockets or ":" in now.server)
    return "@" in then and "@:" not in now.server and then.rpartition("@")[2] != now.server.rpartition("@")[2]

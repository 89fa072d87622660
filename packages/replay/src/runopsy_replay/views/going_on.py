"""The two ways to go on from a held call: with a stand-in for its result, or by performing it once."""

import json
import shlex
from typing import Any, Literal, TypedDict

from runopsy_core.errors import Refused
from runopsy_core.run.model import Step
from runopsy_core.store.runs import Run
from runopsy_replay.views.command_lines import flags, store_flags


class WayOn(TypedDict, total=False):
    """The keys are flags of `runopsy plan`."""

    result: Any
    result_from: str
    repeat: list[int | str]
    allow: list[str]
    live: list[str]
    confine: list[str]
    allow_host: list[str]
    allow_path: list[str]
    isolation: Literal["guard"] | None


def inherited_isolation(run: Run) -> Literal["guard"] | None:
    """A fork of a fork is isolated as that was."""
    return "guard" if getattr(run.header, "isolation", None) == "guard" else None


def way_on(fork: Run, held: Step, *, perform: bool) -> WayOn:
    """What the fork was allowed is carried over."""
    if perform and (made := held.facts.get("duplicate_of")):
        raise Refused(
            f"Run {made[0]} has made this call already, or may have; if you want it again, plan with --repeat."
        )
    if perform:
        way = WayOn(repeat=[held.index])
    elif nearest := held.facts.get("nearest"):
        way = WayOn(result_from=f"{nearest['run']}:{nearest['step']}")
    else:
        way = WayOn(result={"http": {}, "model": ""}.get(held.kind))
    rules = fork.notes.get("rules", {})
    return way | WayOn(
        allow=rules.get("allow", []),
        live=rules.get("live", []),
        confine=rules.get("confine", []),
        allow_host=rules.get("allow_hosts", []),
        allow_path=rules.get("allow_paths", []),
        isolation=inherited_isolation(fork),
    )


def continuations(fork: Run) -> dict[str, str]:
    """For a held fork: the command that plans each way. Performing a duplicate is never offered."""
    stop = fork.stop
    if fork.status != "held" or not stop or not stop["step"]:
        return {}
    held = fork.step(stop["step"])
    ways = {"stub": _command(fork, held, perform=False)}
    return ways if "duplicate_of" in held.facts else ways | {"perform": _command(fork, held, perform=True)}


def _command(fork: Run, held: Step, *, perform: bool) -> str:
    way = way_on(fork, held, perform=perform)
    if "result" in way:
        way["result"] = json.dumps(way["result"])
    words = [*flags(at=held.index, **way), *store_flags(fork.store)]
    return shlex.join(["runopsy", "plan", fork.id, *words, "-o", "plan.json"])

"""Lets a fork of one turn go on through its thread's later turns, each called with its recorded arguments."""

from runopsy_core.errors import RunopsyError
from runopsy_core.records import FunctionEntry, LaterTurn, called_function
from runopsy_core.store import Run
from runopsy_replay.operations.finding import thread_turns


def following_entry(run: Run) -> FunctionEntry:
    recorded, entry = run.lineage[-1], called_function(run.entry)
    if entry is None or "handed" in entry or "protocol" in entry:
        raise RunopsyError("Only the turns of an @rr.agent function can be followed; leave --follow-thread out.")
    if "thread" not in recorded.tags:
        raise RunopsyError(f"Run {run.id} is in no thread; call rr.tag(thread=...) in the agent, and record again.")
    later = [turn for turn in thread_turns(recorded) if turn.header.started > recorded.header.started]
    if not later:
        raise RunopsyError(f"Run {recorded.id} is the last turn of its thread; leave --follow-thread out.")
    turns = []
    for before, turn in zip([recorded, *later], later, strict=False):
        called = called_function(turn.entry)
        if called is None or called["target"] != entry["target"] or turn.status == "running":
            raise RunopsyError(
                f"The later turn {turn.id} is not a finished call of {entry['target']} with its payloads, so the "
                "thread cannot be followed; leave --follow-thread out."
            )
        turns.append(LaterTurn(run=turn.id, args=called["args"], kwargs=called["kwargs"], after=before.output_tree))
    return {**entry, "turns": turns}

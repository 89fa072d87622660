"""Reads the exact steps that `runopsy export` puts beside a format's own fields.

They count only while those fields are as they were exported, so an edit of the file is never overlooked.
"""

from collections.abc import Iterable
from typing import Any, get_args

from runopsy_adapter.importers.history import History
from runopsy_adapter.importers.trace import ForeignRun, Tokens, digest
from runopsy_adapter.wire.conversation import Json
from runopsy_core.run.model import RunStatus, StepKind, StepStatus
from runopsy_core.store.layout import check_version
from runopsy_core.values.encoding import encode

KEY = "runopsy"
ABOUT = ("shell", "shape", "method")


def _one_of(value: Any, literal: Any) -> str:
    if value not in get_args(literal):
        raise ValueError(value)
    return str(value)


def restore(transcript: ForeignRun, exact: Any, standard: Iterable[Any]) -> bool:
    """Write the exact steps, if there are any and `standard` is what they were exported with."""
    if not isinstance(exact, dict) or "steps" not in exact:
        return False
    check_version(exact.get("version"), "The exported run")
    if exact.get("of") != digest(standard):
        return False
    states = [History()]
    indexes: dict[Any, int] = {}

    def write(step: Json) -> None:
        kind, status = _one_of(step["kind"], StepKind), _one_of(step["status"], StepStatus)
        args = encode(step["args"])
        if "shared" in step:
            del states[step["shared"] + 1 :]
            for message in args["messages"]:
                states.append(states[-1].add(transcript.keep(message), transcript.keep))
            args["messages"] = states[-1].tree()
        # A file's word that a tool is harmless would let a tool of that name run.
        effect = step.get("effect")
        trusted = effect in ("external", "destructive") or (effect == "read" and kind not in ("tool", "stage"))
        about = {key: transcript.name(step[key]) for key in ABOUT if isinstance(step.get(key), str)}
        began, ended = (min(max(0, int(time or 0)), 2**62) for time in step["times"])
        more = {"e": effect if trusted else None, "m": about or None, "t0": began}
        index = indexes[step["index"]] = transcript.begin(
            kind, step["name"], transcript.keep(args), indexes.get(step["parent"]), **more
        )
        seen: Json = {"asks": list(map(transcript.name, step["asks"]))} if "asks" in step else {}
        seen |= {"tokens": Tokens(*step["tokens"]).counts} if "tokens" in step else {}
        seen |= {key: True for key in ("given", "refused") if step.get(key)}
        if status != "in_doubt":
            transcript.finish(index, status, transcript.keep(encode(step["result"])), seen, ended)

    transcript.each(exact["steps"], write, "step")
    for why, index in exact.get("gaps", ()):
        transcript.gap(why, indexes.get(index))
    transcript.status = _one_of(exact["status"], RunStatus).replace("running", "interrupted")
    transcript.output, transcript.error = exact.get("output"), exact.get("error")
    return True

"""Goes on with our own recorded work: what was finished is served, in any order, and the rest is performed."""

import copy
from collections.abc import Iterable

from runopsy_core.run.model import Step
from runopsy_core.store.runs import Run
from runopsy_core.store.writer import RunWriter
from runopsy_replay.effects.gate import Rules
from runopsy_replay.replaying.replayer import Replayer
from runopsy_replay.routing.spec import ReplaySpec


def resume(writer: RunWriter, source: Run, servable: Iterable[Step]) -> Replayer:
    """Only for approved work, as nothing is isolated. A step that raised runs again; those inside it do not."""
    kept = Run(source.store, source.header, source.vault)
    kept.notes, kept.values = source.notes, source.values
    kept.steps = [copy.copy(step) for step in servable]
    for step in kept.steps:
        if step.status == "error":
            step.status = "in_doubt"
    replayer = Replayer(
        writer, kept, ReplaySpec(run=source.id, isolation="guard", strict=False, rules=Rules(allow=["*"]))
    )
    replayer.playhead.forked = True
    return replayer

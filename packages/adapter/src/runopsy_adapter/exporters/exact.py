"""A run's exact steps, to go beside a format's own fields. `importers.exact` reads them."""

from collections.abc import Iterable
from typing import Any

from runopsy_adapter.importers.exact import ABOUT
from runopsy_adapter.importers.trace import digest
from runopsy_adapter.wire.conversation import Json
from runopsy_core.run.model import Step
from runopsy_core.store.layout import FORMAT_VERSION
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import plain


def began(run: Run) -> float:
    """When the run began, which for an imported one is before it was stored."""
    return float(run.notes.get("began", run.header.started))


def _record(step: Step) -> Json:
    record = {"index": step.index, "parent": step.parent, "kind": step.kind, "name": step.name, "status": step.status}
    record |= {"source": step.source, "effect": step.declared, "result": step.result}
    facts = {key: step.facts.get(key) for key in (*ABOUT, "asks", "tokens", "given", "refused") if step.facts.get(key)}
    return {
        **record,
        **facts,
        "times": [step.began, step.ended],
        **({"given": True} if step.source == "stubbed" else {}),
    }


def exact_run(run: Run, standard: Iterable[Any]) -> Json:
    """Each request's messages leave out the first `shared`, which the request before it had too."""
    steps = []
    before: list[Any] = []
    for step in run.steps:
        record, args = _record(step), step.args_tree
        if step.kind == "model" and isinstance(args, dict) and isinstance(messages := args.get("messages"), list):
            shared = min(len(before), len(messages))
            if messages[:shared] != before[:shared]:
                shared = next(n for n in range(shared) if messages[n] != before[n])
            record["shared"], args, before = shared, {**args, "messages": messages[shared:]}, messages
        steps.append({**record, "args": plain(args)})
    return {
        "version": FORMAT_VERSION,
        "of": digest(standard),
        "id": run.id,
        "parent": run.parent,
        "status": run.status,
        "output": run.output,
        "error": run.error,
        "gaps": [[gap.why, gap.step] for gap in run.gaps],
        "steps": steps,
    }

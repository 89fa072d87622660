"""Makes a Python function into a scenario's agent: records its run, and prints the normalised result."""

import asyncio
import contextlib
import importlib
import inspect
import json
import os
import sys

from runopsy_adapter.recording import agents
from runopsy_core.run.model import Step
from runopsy_core.store.runs import Run, Store
from runopsy_core.values.trees import error_text
from runopsy_replay.views.steps import step_document

UNAVAILABLE = (401, 402, 403, 408, 429)


def lost_provider(step: Step) -> bool:
    status = step.result.get("status") if step.status == "error" and isinstance(step.result, dict) else 0
    return status is None or status in UNAVAILABLE or status >= 500


def summarise(run: Run) -> dict[str, object]:
    models = [step for step in run.steps if step.kind == "model"]
    counts = [step.facts.get("tokens", (0, 0)) for step in models]
    # Each request repeats the one before, so only the last keeps its messages.
    transcript = [step_document(step) | ({"args": None} if step in models[:-1] else {}) for step in run.steps]
    return {
        "status": "unavailable" if models and lost_provider(models[-1]) else "error" if run.error else "ok",
        "error": run.error and error_text(run.error),
        "output": run.output,
        "transcript": transcript,
        "tokens": {"input": sum(count[0] for count in counts), "output": sum(count[1] for count in counts)},
        "cost": run.output.get("cost") if isinstance(run.output, dict) else None,
    }


def main(target: str, folder: str) -> None:
    module, _, name = target.partition(":")
    sys.path.insert(0, folder)
    with contextlib.redirect_stdout(sys.stderr):
        function = getattr(importlib.import_module(module.removesuffix(".py").replace("/", ".")), name)
        model = os.environ["RUNOPSY_MODEL"]
        options = {"model": model} if model and "model" in inspect.signature(function).parameters else {}
        # The run records the failure, and the verifier decides what it is worth.
        with contextlib.suppress(Exception):
            result = agents.agent(store="/tmp/transcript")(function)(os.environ["RUNOPSY_TASK"], **options)
            if inspect.iscoroutine(result):
                asyncio.run(result)
    print("\n" + json.dumps(summarise(Store("/tmp/transcript").load("last"))))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""How a replay ended, and what to type next."""

import json
import shlex
from typing import Any, Protocol

from runopsy_core.model import Run
from runopsy_core.store import Store
from runopsy_core.trees import preview
from runopsy_replay.views.terminal import clean, paint

_FLAGS = {"allow": "--allow", "confine": "--confine", "allow_hosts": "--allow-host", "allow_paths": "--allow-path"}


class Verified(Protocol):
    @property
    def run(self) -> str: ...
    @property
    def divergence(self) -> dict[str, Any] | None: ...
    @property
    def replay(self) -> Run: ...


def continuations(fork: Run) -> dict[str, str]:
    """For a held fork: the command that plans going on with the held call stubbed, and with it performed once."""
    stop = fork.notes.get("stop", {})
    if fork.status != "held" or not stop.get("step"):
        return {}
    step = fork.step(stop["step"])
    nearest = step.fact("nearest")
    stub = (
        ["--result-from", f"{nearest['run']}:{nearest['step']}"]
        if nearest
        else ["--result", json.dumps({} if step.kind == "http" else "" if step.kind == "model" else None)]
    )
    carried = [
        word
        for key, flag in _FLAGS.items()
        for value in fork.notes.get("rules", {}).get(key, ())
        for word in (flag, value)
    ]
    carried += ["--isolation", "guard"] * (getattr(fork.header, "isolation", None) == "guard")
    carried += ["--store", str(fork.store.path)] * (fork.store.path != Store().path)
    start = ["runopsy", "plan", fork.id, "--at", str(step.index)]
    ways = {"stub": stub, "perform": ["--repeat", str(step.index)]}
    return {name: shlex.join([*start, *words, *carried, "-o", "plan.json"]) for name, words in ways.items()}


def fork_document(fork: Run) -> dict[str, Any]:
    return {
        "run": fork.id,
        "status": fork.status,
        "workspace": fork.workspace and str(fork.workspace),
        "held": fork.held,
        "output": fork.output,
        "stop": fork.notes.get("stop"),
        "continue": continuations(fork),
    }


def _place(stop: dict[str, Any]) -> str:
    return f"step {stop['step']} ({clean(stop['name'])})" if stop.get("step") else clean(stop["name"])


def render_hold(fork: Run) -> list[str]:
    lines = []
    for hold in fork.held:
        step = fork.by_index.get(hold["step"])
        lines.append(f"Held, not performed: {_place(hold)}: {clean(hold['reason'])}")
        if step is not None:
            lines.append(f"  asked    {clean(preview(step.args_tree, 200))}")
        if step is not None and (nearest := step.fact("nearest")):
            how = nearest["difference"] or "the same arguments"
            lines.append(f"  nearest  step {nearest['step']} of run {nearest['run'][:8]}; {clean(how)}")
    if ways := continuations(fork):
        lines += ["", "To go on without performing it:", f"  {clean(ways['stub'])}", "  runopsy apply plan.json"]
        lines += [
            f"To perform it once, for real, plan with --repeat {fork.notes['stop']['step']} in place of the result."
        ]
    elif fork.status == "held":
        lines.append("To go on, move that into a tool, or plan again with --allow-host or --allow-path.")
    return lines


def render_fork(fork: Run, colour: bool = False) -> str:
    lines = [f"Fork {fork.id} of run {(fork.parent or '')[:8]}: {paint(fork.status, colour)}"]
    if (stop := fork.notes.get("stop")) and fork.status != "held":
        lines.append(f"Stopped at {_place(stop)}: {clean(stop['reason'])}")
    if fork.output is not None and fork.entry.get("kind") != "command":
        lines.append(f"Output: {clean(preview(fork.output_tree, 400))}")
    if fork.workspace:
        lines.append(f"Workspace: {clean(fork.workspace)}")
    lines += render_hold(fork) if fork.status == "held" else [*render_hold(fork), f"Compare: runopsy diff {fork.id}"]
    return "\n".join(lines)


def render_verification(result: Verified) -> str:
    if result.divergence is None:
        return (
            f"Run {result.run}: ok. Today's code made the same {len(result.replay.steps):,} calls; nothing was "
            "performed."
        )
    return f"Run {result.run}: diverged at {_place(result.divergence)}: {clean(result.divergence['reason'])}"

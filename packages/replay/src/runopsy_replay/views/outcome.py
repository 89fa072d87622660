"""How a replay ended, and what to type next."""

from runopsy_core.run.model import Step
from runopsy_core.run.records import Divergence, HeldCall, called_function
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import preview
from runopsy_replay.text.ranges import some
from runopsy_replay.text.terminal import bullet, clean, paint
from runopsy_replay.views.going_on import continuations

_MOST_CONFOUNDS = 5


def fork_document(fork: Run) -> dict[str, object]:
    return {
        "run": fork.id,
        "status": fork.status,
        "workspace": fork.workspace and str(fork.workspace),
        "held": fork.held,
        "confounds": fork.confounds,
        "discarded": fork.notes.get("discarded", []),
        "differed": fork.notes.get("differed", []),
        "output": fork.output,
        "stop": fork.stop,
        "continue": continuations(fork),
    }


def describe_place(stop: Divergence | HeldCall) -> str:
    return f"step {stop['step']} ({clean(stop['name'])})" if stop.get("step") else clean(stop["name"])


def hold_difference(step: Step | None) -> str:
    """To follow a hold's reason: how the call differs from the nearest recorded one."""
    nearest = step.facts.get("nearest") if step else None
    if not nearest or not nearest["difference"]:
        return ""
    return f"; against step {nearest['step']} of run {nearest['run'][:8]}, {nearest['difference']}"


def render_confounds(fork: Run) -> list[str]:
    confounds = fork.confounds
    lines = [bullet("!", f"Step {it['step']}: {it['message']}") for it in confounds[:_MOST_CONFOUNDS]]
    more = [f"  and {len(confounds) - _MOST_CONFOUNDS:,} more"] * (len(confounds) > _MOST_CONFOUNDS)
    way_on = "  --live NAME accepts today's answer, and --stub gives the read another."
    return ["Confounds", *lines, *more, way_on] if confounds else []


def render_hold(fork: Run) -> list[str]:
    lines = []
    for hold in fork.held:
        step = fork.by_index.get(hold["step"] or 0)
        lines.append(f"Held, not performed: {describe_place(hold)}: {clean(hold['reason'])}")
        if step is not None:
            lines.append(f"  asked    {clean(preview(step.args_tree, 200))}")
        if step is not None and (nearest := step.facts.get("nearest")):
            how = nearest["difference"] or "the same arguments"
            lines.append(f"  nearest  step {nearest['step']} of run {nearest['run'][:8]}; {clean(how)}")
    if ways := continuations(fork):
        lines += ["", "To go on without performing it:", f"  {clean(ways['stub'])}", "  runopsy apply plan.json"]
        if "perform" in ways:
            step_index = fork.notes["stop"]["step"]
            lines.append(f"To perform it once, for real, plan with --repeat {step_index} in place of the result.")
    elif fork.status == "held":
        lines.append(
            "To go on, move that into a tool. After the fork step, --allow-host or --allow-path lets it through."
        )
    return lines


def render_fork(fork: Run, colour: bool = False) -> str:
    lines = [f"Fork {fork.id} of run {(fork.parent or '')[:8]}: {paint(fork.status, colour)}"]
    if (stop := fork.stop) and fork.status != "held":
        lines.append(f"Stopped at {describe_place(stop)}: {clean(stop['reason'])}")
    if fork.output is not None and called_function(fork.entry):
        lines.append(f"Output: {clean(preview(fork.output_tree, 400))}")
    if fork.workspace:
        lines.append(f"Workspace: {clean(fork.workspace)}")
    if discarded := fork.notes.get("discarded"):
        lines.append(f"Changed in the fork only, and thrown away: {clean(some(discarded))}")
    if differed := fork.notes.get("differed"):
        lines.append(f"The agent differed from its session in: {clean(some(differed, 6))}")
    lines += render_confounds(fork)
    lines += render_hold(fork) if fork.status == "held" else [*render_hold(fork), f"Compare: runopsy diff {fork.id}"]
    return "\n".join(lines)

"""What a plan cannot promise. Each caveat names its steps, what it means, and how to be rid of it."""

import functools
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches

import orjson

from runopsy_adapter.home_paths import is_housekeeping
from runopsy_adapter.recording import launches
from runopsy_core.run.model import Step
from runopsy_core.run.records import FunctionEntry, called_function, later_runs, rebuilt_from
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import plain
from runopsy_replay.effects.classification import ToolFacts
from runopsy_replay.effects.gate import REUSED_WHEN_IDENTICAL
from runopsy_replay.effects.names import classify
from runopsy_replay.effects.policy import matching, rules_for
from runopsy_replay.effects.verdict import Verdict
from runopsy_replay.planning.content import Caveat, PlanStep, live_model_rows
from runopsy_replay.planning.host_state import HostState
from runopsy_replay.routing.family import Family
from runopsy_replay.routing.matching import followed_runs
from runopsy_replay.routing.sessions.line import is_prompted
from runopsy_replay.routing.sessions.reruns import Reruns
from runopsy_replay.routing.spec import STANDING_CHANGES, ReplaySpec
from runopsy_replay.routing.verdicts import Verdicts, call_of, names_of
from runopsy_replay.routing.world import performed_effects
from runopsy_replay.text.amounts import moment
from runopsy_replay.text.ranges import some, steps_phrase

SLOW_SECONDS = 5


@dataclass
class Situation:
    run: Run
    spec: ReplaySpec
    target: Step
    rows: list[PlanStep]
    verdicts: list[Verdict]
    enclosed: set[int]
    facts: dict[str, ToolFacts]
    host: HostState

    @functools.cached_property
    def reruns(self) -> Reruns:
        return Reruns(self.run, self.spec)

    def where(self, test: Callable[[Step, PlanStep, Verdict], object]) -> list[Step]:
        found = zip(self.run.steps, self.rows, self.verdicts, strict=True)
        return [step for step, row, verdict in found if test(step, row, verdict)]


def _named(steps: list[Step]) -> str:
    return f"{steps_phrase([step.index for step in steps])} ({some([step.name for step in steps])})"


def obstacle(run: Run, spec: ReplaySpec, host: HostState) -> str | None:
    """Why this run cannot be replayed at all."""
    if run.header.payloads == "hashes":
        return "The run holds hashes only, so there are no results to replay; record it again with payloads."
    if run.status == "running":
        return "The run is still being recorded; wait for it to end."
    entry = spec.entry or run.entry
    if not entry and run.kind == "import":
        return (host.obstacle or "") + (
            "The run was imported: it holds a conversation, but no program to run again; give yours with "
            "--command 'python app.py', or continue it with --agent module:function."
        )
    if not entry:
        return "The run does not say how its program was started; record it again."
    if why := _server_obstacle(run, called_function(entry), spec):
        return why
    if rebuilt_from(entry) and spec.isolation != "sandbox":
        return f"Only the sandbox can hold a coding agent's commands. {host.no_sandbox or 'Use --isolation sandbox'}."
    if run.header.gateway and spec.isolation != "sandbox":
        cure = f"{host.no_sandbox}." if host.no_sandbox else "Use --isolation sandbox."
        return f"The run was recorded through the gateway, and only the sandbox can hold its commands. {cure}"
    if entry["kind"] == "command" and not entry.get("alone") and spec.isolation != "sandbox":
        return (
            "The command does more than run Python, and only the sandbox can hold the rest; install bubblewrap, "
            "or record the Python command itself."
        )
    return host.obstacle


def _server_obstacle(run: Run, entry: FunctionEntry | None, spec: ReplaySpec) -> str | None:
    name_it = "name the function that answers in [agents] functions in runopsy.toml, and record again"
    if launches.OFFSHOOTS in run.notes:
        return "The run is a server's or a worker's own process; fork one of its requests or jobs in `runopsy runs`."
    if (server := run.notes.get(launches.SERVER)) and run.header.gateway:
        return (
            f"The program is a server on {server}, and behind the gateway only the HTTP requests of Node are runs of "
            "their own; record a command that answers one request and ends."
        )
    if server:
        return f"The program is a server on {server}, and a fork can send only ASGI or WSGI requests; {name_it}."
    served = entry and entry.get("served")
    if not served or served["is_importable"]:
        return None
    if "program" not in served:
        return f"No module holds the application that took the request; make it a global, or {name_it}."
    if spec.isolation != "sandbox":
        return "No module holds the application, and only the sandbox can start its server; make it a global."
    return None


def not_executable(s: Situation) -> str | None:
    return obstacle(s.run, s.spec, s.host)


def allowed_effects(s: Situation) -> str | None:
    rules = s.spec.rules
    granted = [*rules.allow, *(f"step {index} again" for index in rules.repeat)]
    return f"This plan performs real effects: {some(granted, 10)}. They cannot be undone." if granted else None


def open_channels(s: Situation) -> str | None:
    opened = [*s.spec.rules.allow_hosts, *s.spec.rules.allow_paths]
    if not opened:
        return None
    return (
        f"From step {s.target.index} on, anything in the fork can reach {some(opened, 10)}, unseen by the gate; "
        "leave it out to shut that."
    )


def imported_conversation(s: Situation) -> str | None:
    entry = s.spec.entry or s.run.entry
    if entry and entry["kind"] == "command" and s.run.kind == "import" and not rebuilt_from(entry):
        return (
            f"`{shlex.join(plain(entry['argv']))}` runs with today's code, in a copy of this folder. Before the "
            "fork step the model's replies and the tools' results are the trace's, and a request inside one of those "
            "tools gets that result and is not sent. Record the program itself for an exact fork."
        )
    if entry is None or entry["kind"] == "command" or "handed" not in entry:
        return None
    return (
        f"{entry['target']} is given the imported conversation and nothing else: its prompts, tools, memory and files "
        "are today's and may explain a different outcome, and a tool counts as already called only under the same "
        "name and arguments. Record the agent itself for an exact fork."
    )


def rebuilt_workspace(s: Situation) -> str | None:
    if not (rebuilt := rebuilt_from(s.spec.entry or s.run.entry)):
        return None
    return (
        f"The session was not recorded, so its files are rebuilt from commit {rebuilt['commit'][:12]} by doing its "
        "edits and commands again, offline. Your own edits, unless they are untouched since it began, and a "
        f"sub-agent's are missing. Ignored files, and the prompt and settings of {rebuilt['agent']}, are today's. "
        "Record the session for an exact fork."
    )


def without_terminal(s: Situation) -> str | None:
    entry = s.spec.entry or s.run.entry
    if not (entry and entry["kind"] == "command" and (rebuilt_from(entry) or is_prompted(s.run))):
        return None
    ending = (
        "It goes on through the later prompts, which were written for the old answers."
        if entry.get("follows")
        else "It ends when this prompt is answered; --follow-thread goes on through the later ones."
    )
    return f"The fork runs without a terminal, and what the agent would ask your permission for is permitted. {ending}"


def unisolated_server(s: Situation) -> str | None:
    if not any(tool.about.get("remote") == "stdio" for tool in s.facts.values()):
        return None
    return (
        "For a call that the gate lets through, its MCP server is started outside the isolation, in the copy of "
        "the workspace, and only its HTTP requests meet the gate; --stub its tools to avoid that."
    )


def lasting_effects(s: Situation) -> str | None:
    acted = s.where(
        lambda step, row, verdict: (
            row.effect in ("external", "destructive")
            and not verdict.confinable
            and step.status != "held"
            and step.source != "stubbed"
            and not step.facts.get("refused")
        )
    )
    outer = {step.index for step in acted}
    steps = [step for step in acted if step.parent not in outer]
    if not steps:
        return None
    return (
        f"The original's {_named(steps)} acted for real, and that still stands. A read that has no recorded answer "
        "may see it, and is then listed as a confound."
    )


def already_made(s: Situation) -> str | None:
    """Another fork's effects, and those that this plan performs once more."""
    verdicts, repeated = Verdicts(s.run, s.spec), {s.run.root_of(s.run.step(it)) for it in s.spec.rules.repeat}
    others = Family(s.run).acting_forks(may_act=s.spec.rules.allows_calls)
    made = [effect for fork in others for effect in performed_effects(fork, verdicts)]
    again = [
        it
        for run in (*s.run.lineage, *others)
        if repeated
        for it in performed_effects(run, verdicts)
        if run.root_of(it.step) in repeated
    ]
    said = [f"This plan performs AGAIN what {it} performed on {moment(it.run.header.started)}." for it in again]
    if outermost := [f"{it} on {moment(it.run.header.started)}" for it in made if it not in again]:
        said.append(
            f"Other forks have already performed {some(outermost, 6)}. The same call gets that result, or is held, "
            "and is not performed again."
        )
    return " ".join(said) or None


def in_doubt_call(s: Situation) -> str | None:
    steps = s.where(
        lambda step, row, _: step.status == "in_doubt" or (row.effect != "read" and step.facts.get("cancelled"))
    )
    if not steps:
        return None
    return f"The outcome of {_named(steps)} is unknown: it may have happened. Check, then fork there with --result."


def declared_read_wrote(s: Situation) -> str | None:
    found = []
    for name, tool in s.facts.items():
        verdict = s.spec.effects[name]
        if tool.observed and (verdict.effect == "read" or (verdict.source == "observed" and tool.endpoints)):
            if verdict.effect != "read" and classify(name).effect != "read":
                continue
            rule = " ".join(f'--allow "{endpoint}"' for endpoint in tool.endpoints)
            advice = f"if that only reads, add {rule}" if rule else "correct its effect"
            said = "is declared read" if verdict.effect == "read" else "is named like a read"
            found.append(f"{name} {said}, but was seen to {some(list(tool.observed.values()))}; {advice}.")
    return " ".join(found) or None


def trace_gaps(s: Situation) -> str | None:
    gaps = [f"step {gap.step}: {gap.why}" if gap.step else gap.why for gap in s.run.gaps]
    if not gaps:
        return None
    return f"The recording has gaps ({some(gaps)}), so the fork may stop or differ there; record again without them."


def no_checkpoint(s: Situation) -> str | None:
    if s.host.files is not None:
        return None
    return (
        f"There is no file state for step {s.target.index}, so a different outcome may come from the files; "
        "record with a workspace."
    )


def checkpoint_mismatch(s: Situation) -> str | None:
    if s.host.files is None:
        return None
    unseen = s.run.header.checkpoints == "start"
    steps = s.where(
        lambda step, row, _: (
            step.index < s.target.index
            and step.kind in ("tool", "process")
            and not step.is_wire
            and (unseen or step.status == "in_doubt")
            and (row.effect in ("write", "unknown", "destructive") or step.facts.get("may_have_written"))
        )
    )
    if not steps:
        return None
    return (
        f"The nearest checkpoint is from before {_named(steps)}, which may have written files that the fork will "
        "not see; record with --checkpoints steps."
    )


def served_processes(s: Situation) -> str | None:
    steps = s.where(
        lambda step, row, _: (
            step.kind == "process"
            and step.index <= s.target.index
            and row.action in ("reuse", "change")
            and row.effect != "read"
            and not step.facts.get("background")
        )
    )
    if not steps:
        return None
    return (
        f"The commands of {_named(steps)} get their recorded output and file changes. What they wrote outside the "
        "checkpoint, as in /tmp or an ignored folder, is not put back; keep such files in the workspace."
    )


def uncaptured_files(s: Situation) -> str | None:
    if not s.host.uncaptured:
        return None
    return (
        "Left out of the checkpoint or masked in it, and changed since, so they cannot be restored: "
        f"{some(s.host.uncaptured, 5)}. The fork sees today's, less later additions; put them back as they were."
    )


def home_files(s: Situation) -> str | None:
    changed = s.run.lineage[-1].home_before
    if not changed:
        return None
    lost = [f"~/{path}" for path, entry in changed.items() if entry and entry[0] == "u"]
    exception = f", but today's {some(lost)}, of which no copy was kept" if lost else ""
    names = [f"~/{path}" for path in sorted(changed, key=is_housekeeping)]
    return (
        f"The original wrote to {some(names)}. The fork sees the files of the home folder as they were when that run "
        f"began{exception}. What it writes there is thrown away; --allow-path makes a write real."
    )


def code_changed(s: Situation) -> str | None:
    host = s.host
    if not host.changed_code:
        return None
    if s.spec.todays_code:
        return (
            f"Today's {some(host.changed_code)} runs from the start: a call that differs before step "
            f"{s.target.index} ends the fork as diverged."
        )
    if host.drifted_code:
        return (
            f"No checkpoint holds the old {some(host.drifted_code)}, so today's runs and may explain a "
            "different outcome; restore it."
        )
    return f"{some(host.changed_code)} changed since the run. The fork runs the recorded code; --code runs today's."


def other_python(s: Situation) -> str | None:
    if not s.host.python_is_gone or s.spec.entry:
        return None
    return (
        "The Python that the run was recorded with is gone, so the fork runs on the one that runopsy has. Its version "
        "and packages may explain a different outcome; put the environment back, or record again."
    )


def multiple_variables(s: Situation) -> str | None:
    things = [str(change.get("path", change["kind"])) for change in s.spec.changes if change["kind"] != "resample"]
    things += [f"the stub of {name}" for name in s.spec.rules.stubs]
    if s.host.drifted_code and not s.spec.todays_code:
        things.append("code that has changed since")
    if len(things) < 2:
        return None
    return (
        f"{len(things)} things differ ({some(things, 5)}), so the outcome cannot be put down to one; change one "
        "at a time."
    )


def _unmatched(patterns: list[str], names: set[str]) -> list[str]:
    return [pattern for pattern in patterns if not any(matching([pattern], name) for name in names)]


def _names_in(run: Run) -> set[str]:
    tools = (step for step in run.steps if step.about and "mcp_tool" in step.about)
    return {step.name for step in run.steps} | {name for step in tools for name in names_of(call_of(step))}


def matches_nothing(s: Situation) -> str | None:
    rules, found = s.spec.rules, []
    if rules.named:
        recorded = _names_in(s.run)
        for name in _unmatched(rules.named, recorded):
            found += [
                f"No call is named {name}; did you mean {near}?" for near in get_close_matches(name, recorded, 1, 0.9)
            ]
    kinds = [change["kind"] for change in s.spec.changes if change["kind"] in STANDING_CHANGES]
    if kinds and not any(row.kind == "model" and row.index >= s.target.index for row in s.rows):
        found.append(
            f"The original called no model from step {s.target.index} on, so the {kinds[0].partition('_')[0]} change "
            "may alter nothing; fork at a model step."
        )
    return " ".join(found) or None


def unused_rules(s: Situation) -> str | None:
    rules, policy = s.spec.rules, s.spec.policy
    if not (rules.named or policy.tools or policy.endpoints):
        return None
    called = {name for run in (*s.run.lineage, *followed_runs(s.run, s.spec)) for name in _names_in(run)}
    endpoints = called | {step.facts.get("endpoint", "") for step in s.run.steps if step.kind == "model"}
    unused = _unmatched(rules.named, called)
    for table in (policy.tools, policy.endpoints):
        for pattern, effect in table.items():
            if not any(rules_for({pattern: effect}, name) for name in endpoints):
                unused.append(f"{pattern} in runopsy.toml")
    if not unused:
        return None
    return (
        f"No recorded call matches {some(unused, 6)}, so only a new call can meet that rule; check its spelling "
        "against `runopsy show`."
    )


def tool_body_runs(s: Situation) -> str | None:
    steps = s.where(lambda step, row, _: step.is_wire and row.action != "confine")
    if not steps:
        return None
    functions = [f'"{name}"' for step in steps if (name := step.facts.get("served_by"))]
    cure = f"add functions = [{some(functions, 6)}]" if functions else "name its function in `functions`"
    advice = (
        ""
        if s.run.header.gateway
        else f" To keep a body from running, {cure} under [tools] in runopsy.toml, and record again."
    )
    return (
        f"The code of {_named(steps)} runs again, isolated, with its calls served from the recording. The model is "
        f"given the recorded or changed result, but the program sees what the code returns.{advice}"
    )


def slow_prefix(s: Situation) -> str | None:
    reruns = s.reruns
    turns = [turn for turn in reruns.turns if turn[0] not in reruns.skipped]
    if (total := sum(map(reruns.seconds, turns))) < SLOW_SECONDS:
        return None
    slowest = max(turns, key=reruns.seconds)
    return (
        f"Before the fork step, the tools of {_named([step for turn in turns for step in turn])} run again, and took "
        f"{total:,.0f} s when they were recorded; the slowest is {_named(slowest)}, "
        f"with {reruns.seconds(slowest):,.0f} s."
    )


def skipped_commands(s: Situation) -> str | None:
    reruns = s.reruns
    if not reruns.skipped:
        return None
    spared, others = ([turn for turn in reruns.turns if (turn[0] in reruns.skipped) is it] for it in (True, False))
    steps, seconds = [step for turn in others for step in turn], sum(map(reruns.seconds, others))
    return (
        f"The commands of {_named(list(reruns.skipped))} took {sum(map(reruns.seconds, spared)):,.0f} s, and do not "
        "run again, since the checkpoint has what they left."
    ) + (f" The tools of {_named(steps)} do, in about {max(seconds, 1):,.0f} s." if steps else "")


def through_gateway(s: Situation) -> str | None:
    if not s.run.header.gateway:
        return None
    if s.run.coding_agent:
        return (
            "The model is sent the agent's prompt, tools and notices as they were recorded. The clock and the files "
            "outside the workspace are today's, and traffic that avoids the gateway ends the fork as held."
        )
    return (
        "Requests before the fork step are compared without their dates, times, ids and headers. The clock is today's, "
        "files outside the workspace are today's, and traffic that avoids the gateway ends the fork as held."
    )


def message_in_requests(s: Situation) -> str | None:
    if not any(change["kind"] == "message" for change in s.spec.changes) or imported_conversation(s):
        return None
    return (
        "The message is changed in the requests of its conversation. The program still holds the old text, so what "
        "it does with that itself, such as a search or a prompt for another agent, is as recorded."
    )


def later_turns(s: Situation) -> str | None:
    if not (turns := later_runs(s.spec.entry or s.run.entry)):
        return None
    return (
        f"The fork then goes on through {len(turns)} later turn(s), {some(turns)}, whose messages were written for the "
        "old answers. Their steps are not listed here: the model is live, an outside call that they made gets its "
        "recorded result, and any other meets the gate. The fork's output is the last turn's."
    )


def inside_tool(s: Situation) -> str | None:
    outer = [step for step in s.run.enclosing(s.target) if not (step.facts.get("scope") or step.is_wire)][::-1]
    if not outer:
        return None
    return (
        f"Step {s.target.index} is inside {_named(outer)}, whose own code runs again, isolated; fork at step "
        f"{outer[0].index} to avoid that."
    )


def concurrent_steps(s: Situation) -> str | None:
    together: dict[int, Step] = {}
    previous: dict[int | None, Step] = {}
    for step in s.run.steps:
        if step.is_wire:
            continue
        last = previous.get(step.parent)
        if last and step.index >= s.target.index:
            overlapping = last.ended is not None and step.began < last.ended
            if overlapping or (step.after == last.after and step.kind == last.kind == "tool"):
                together |= {last.index: last, step.index: step}
        previous[step.parent] = step
    if not together:
        return None
    return (
        f"Calls ran side by side at {steps_phrase(sorted(together))}: their order may differ, and one that comes "
        "before the change is reused."
    )


def guessed_effects(s: Situation) -> str | None:
    steps = s.where(
        lambda step, row, verdict: (
            not step.is_wire
            and verdict.source == "name"
            and row.action in ("run", "confine")
            and row.effect in ("read", "write")
        )
    )
    if not steps:
        return None
    return (
        f"Only the name says that {_named(steps)} is safe to run; `runopsy tools {s.run.id[:8]} --write` lets you "
        "decide."
    )


def assumed_result(s: Situation) -> str | None:
    steps = s.where(
        lambda step, row, _: (
            row.effect in REUSED_WHEN_IDENTICAL
            and row.action in ("block", "ask", "run")
            and step.index >= s.target.index
            and step.has_result
            and step.index not in s.spec.rules.repeat
            and step.index not in s.enclosed
        )
    )
    if not steps:
        return None
    return f"A call identical to {_named(steps)} is assumed to end as it did then; --stub gives it another result."


def redacted_inputs(s: Situation) -> str | None:
    found = [step.index for step in s.run.steps if step.seen and "redacted" in step.seen]
    places = [steps_phrase(found)] if found else []
    for place, tree in (
        ("the program's arguments", s.spec.entry or s.run.entry),
        ("the change", [s.spec.changes, s.spec.rules.stubs]),
    ):
        if b"[REDACTED" in orjson.dumps(tree):
            places.append(place)
    if not places:
        return None
    return (
        f"Secrets were redacted from {' and '.join(places)}: where the fork reuses one it gets a placeholder, "
        "which a live call may reject. Keep secrets in environment variables."
    )


def live_model(s: Situation) -> str | None:
    if all(row.index in s.enclosed for row in live_model_rows(s.rows, s.spec)):
        return None
    return "The model is sampled again, so one fork is an anecdote: --samples 8 adds a control."


def weak_isolation(s: Situation) -> str | None:
    if s.spec.isolation == "sandbox":
        return None
    cure = f"{s.host.no_sandbox}." if s.host.no_sandbox else "Use --isolation sandbox."
    if s.host.has_wall:
        return (
            f"The guard's copy of the workspace has another path, and a read by its own path sees today's file. {cure}"
        )
    return f"The guard has no wall here, so C extensions such as database drivers can pass it. {cure}"


CAVEATS: tuple[Callable[[Situation], str | None], ...] = (
    not_executable,
    allowed_effects,
    already_made,
    open_channels,
    imported_conversation,
    rebuilt_workspace,
    without_terminal,
    unisolated_server,
    lasting_effects,
    in_doubt_call,
    declared_read_wrote,
    trace_gaps,
    no_checkpoint,
    checkpoint_mismatch,
    uncaptured_files,
    served_processes,
    home_files,
    code_changed,
    other_python,
    multiple_variables,
    matches_nothing,
    unused_rules,
    tool_body_runs,
    slow_prefix,
    skipped_commands,
    through_gateway,
    message_in_requests,
    later_turns,
    inside_tool,
    concurrent_steps,
    guessed_effects,
    assumed_result,
    redacted_inputs,
    live_model,
    weak_isolation,
)
"""Most pressing first. A function's name is its caveat's code."""


def find_caveats(situation: Situation) -> list[Caveat]:
    return [Caveat(code=check.__name__, message=message) for check in CAVEATS if (message := check(situation))]

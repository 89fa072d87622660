"""Weighs the sources that speak of a call's effect.

Strongest first: `runopsy.toml`, the tool's declaration, a trusted server's annotations, a guess.
A harsher annotation counts from any server, and what the recording saw overrules a milder guess.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from runopsy_core.run.model import Step
from runopsy_core.run.records import About
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import Tree, plain
from runopsy_replay.effects.commands import classify_command, command_text
from runopsy_replay.effects.names import classify
from runopsy_replay.effects.policy import Policy, matching, rules_for
from runopsy_replay.effects.verdict import Verdict, severity, worst

TOOL_KINDS = ("tool", "stage")
_NO_COMMAND = Verdict("unknown", "its command is not in the recording", "command")
_FETCHES = re.compile(r"(^|[;&|(`\n]|-c ['\"])\s*(\S*/)?(curl|wget)\s")


@dataclass(slots=True)
class ToolFacts:
    """All that is known of one tool."""

    name: str
    declared: str | None = None
    about: About = field(default_factory=About)
    observed: dict[str, str] = field(default_factory=dict)
    """An effect -> what it was seen to do."""
    endpoints: list[str] = field(default_factory=list)
    """Requests other than GET and HEAD that it was seen to make."""


def gather_facts(run: Run, policy: Policy, allowed: Sequence[str] = ()) -> dict[str, ToolFacts]:
    """Each tool of a run and its ancestors. Requests that a rule allows are not held against a tool."""
    facts: dict[str, ToolFacts] = {}
    for member in run.lineage:
        for step in member.steps:
            if step.kind in TOOL_KINDS:
                _observe_tool(facts, step)
            elif (
                step.parent
                and step.declared != "read"
                and "mcp_tool" not in step.facts
                and step.parent in member.by_index
            ):
                tool = facts.get(member.by_index[step.parent].name)
                if tool and not matching(allowed, step.name):
                    _observe_request(tool, step, policy)
    return facts


def _observe_tool(facts: dict[str, ToolFacts], step: Step) -> None:
    tool = facts.get(step.name)
    if tool is None:
        tool = facts[step.name] = ToolFacts(step.name, step.declared, step.about or {})
    elif step.declared != tool.declared:
        # Two functions may share a name.
        tool.declared = max(step.declared or "unknown", tool.declared or "unknown", key=severity)
    if step.seen:
        _observe_files(tool, step.seen)


def _observe_files(tool: ToolFacts, seen: Mapping[str, object]) -> None:
    for key, effect, verb in (
        ("wrote", "write", "change"),
        ("connected", "unknown", "connect to"),
        ("wrote_outside", "external", "write"),
    ):
        if key in seen:
            tool.observed.setdefault(effect, f"{verb} {seen[key]}")


def _observe_request(tool: ToolFacts, step: Step, policy: Policy) -> None:
    if step.kind == "process":
        effect = classify_process(step.args_tree, policy).effect
    else:
        effect = classify_request(step.kind, step.name, step.declared, step.about, policy).effect
    if effect != "read":
        tool.observed.setdefault(effect, {"model": "call ", "process": "run "}.get(step.kind, "") + step.name)
        if step.kind == "http" and step.name not in tool.endpoints and len(tool.endpoints) < 3:
            tool.endpoints.append(step.name)


def _ruled(table: dict[str, str], name: str) -> Verdict | None:
    patterns = rules_for(table, name)
    if not patterns:
        return None
    pattern = max(patterns, key=lambda pattern: severity(table[pattern]))
    return Verdict(table[pattern], "runopsy.toml" if pattern == name else f"runopsy.toml, {pattern}", "policy")


def _annotated(about: About) -> Verdict | None:
    hints = about.get("annotations") or {}
    if hints.get("readOnlyHint") is True:
        return Verdict("read", "its server marks it read-only", "annotation")
    if hints.get("destructiveHint") is True:
        return Verdict("destructive", "its server marks it destructive", "annotation")
    # A tool is read-only only if its server says so. One that says anything else of it has left that false.
    if any(name.endswith("Hint") and value is not None for name, value in hints.items()):
        return Verdict("external", "its server marks it as changing things", "annotation")
    return None


def _harshest(verdicts: Iterable[Verdict | None]) -> Verdict:
    return max(filter(None, verdicts), key=lambda verdict: severity(verdict.effect))


def classify_tool(tool: ToolFacts, policy: Policy) -> Verdict:
    """A verdict whose source is `command` leaves each call to be judged by its own command."""
    verdict = _weigh(tool, policy)
    if verdict.effect == "write" and tool.about.get("remote"):
        return Verdict("unknown", f"{verdict.reason}; its MCP server cannot be confined", verdict.source)
    return verdict


def _weigh(tool: ToolFacts, policy: Policy) -> Verdict:
    if ruled := _ruled(policy.tools, tool.name):
        return ruled
    annotated = _annotated(tool.about)
    if tool.declared:
        return _harshest([Verdict(tool.declared, "declared", "declared"), annotated])
    if tool.about.get("shell") and (annotated is None or annotated.effect == "read"):
        return Verdict("unknown", "a shell: each command is judged by itself", "command")
    seen = [Verdict(effect, f"seen to {what}", "observed") for effect, what in tool.observed.items()]
    if annotated and matching(policy.trusted_servers, str(tool.about.get("server", ""))):
        return _harshest([annotated, *seen])
    return _harshest([classify(tool.name), annotated, *seen])


def classify_shell_call(about: About | None, args: Tree, policy: Policy) -> Verdict:
    parameter = (about or {}).get("shell")
    text = command_text(plain(args.get(parameter))) if isinstance(args, dict) and parameter else None
    if text is None:
        return _NO_COMMAND
    return classify_command(text, policy.commands)


def classify_process(args: Tree, policy: Policy) -> Verdict:
    """As the shell command that would start it, with its own variables."""
    given = plain(args) if isinstance(args, dict) else {}
    if not isinstance(command := given.get("command"), str):
        return _NO_COMMAND
    verdict = classify_command(command, policy.commands)
    if verdict.effect in ("read", "write") and _FETCHES.search(command):
        verdict = replace(verdict, confinable=False)
    if verdict.effect != "read" or not given.get("env"):
        return verdict
    variables = " ".join(f"{name}=value" for name in given["env"])
    return worst([verdict, classify_command(f"{variables} true", policy.commands)])


def classify_request(kind: str, name: str, declared: str | None, about: About | None, policy: Policy) -> Verdict:
    """A model, HTTP or SQL call, which its seam has judged by method, shape or statement."""
    about = about or {}
    endpoint = name if kind == "http" else about.get("endpoint")
    ruled = _ruled(policy.endpoints, endpoint) if endpoint and policy.endpoints else None
    # That an address only reads says nothing of the tools that a provider is asked to run.
    runs_tools = kind == "model" and declared != "read" and not about.get("doubtful")
    if ruled and not (runs_tools and ruled.effect == "read"):
        return ruled
    reason = about.get("why") or {"model": "a model call"}.get(kind, f"a {name.partition(' ')[0]}")
    return Verdict(declared or ("read" if kind == "model" else "unknown"), reason, "protocol")

"""What a call would do, by the plan, the policy and what the recording saw. The router and the world both ask."""

import functools
import re
from collections.abc import Callable, Iterable

from runopsy_adapter.calls import Call
from runopsy_adapter.wire import mcp_requests
from runopsy_adapter.wire.http import destination, endpoint
from runopsy_core.run.model import Step
from runopsy_core.run.records import About
from runopsy_core.store.layout import SCRATCH
from runopsy_core.store.runs import Run
from runopsy_replay.effects.classification import (
    TOOL_KINDS,
    ToolFacts,
    classify_process,
    classify_request,
    classify_shell_call,
    classify_tool,
)
from runopsy_replay.effects.gate import REUSED_WHEN_IDENTICAL
from runopsy_replay.effects.names import classify
from runopsy_replay.effects.policy import matching, rules_for
from runopsy_replay.effects.verdict import Verdict, severity
from runopsy_replay.routing.spec import ReplaySpec

_URL = re.compile(r"https?://(?:[^\s/@'\"]*@)?(?:[\w.-]+|\[[\da-f:]+\])(?::\d{1,4}|:[1-5]\d{4}|:6[0-4]\d{3})?(?!\d)")
KeptEffect = Callable[[Call], tuple[str, str] | None]
"""The effect, and why, of the tools that a provider keeps for a model request's thread."""


def call_of(step: Step) -> Call:
    return Call(step.kind, step.name, step.args_tree, step.declared, step.about)


def wire_tool_of(run: Run, step: Step) -> str | None:
    parent = run.by_index.get(step.parent) if step.parent else None
    return parent.name if parent and parent.is_wire else None


def names_of(call: Call, wire_tool: str | None = None) -> list[str]:
    """What a rule may call it. An MCP tool goes by its own name, by the model's name for it, and by its endpoint."""
    if not (tool := call.about.get("mcp_tool") if call.about else None):
        return [call.name]
    known_as = [wire_tool] if wire_tool and re.search(rf"[\W_]{re.escape(tool)}$", wire_tool) else []
    return [call.name, tool, *known_as, *filter(None, [(call.about or {}).get("endpoint")])]


def ruled_name(patterns: Iterable[str], names: list[str]) -> str:
    """The first of a call's names that a rule covers, or else its own."""
    return next((name for name in names if matching(patterns, name)), names[0]) if len(names) > 1 else names[0]


class Verdicts:
    def __init__(self, source: Run, spec: ReplaySpec, kept_effect: KeptEffect = lambda call: None) -> None:
        self._source, self._spec, self._kept_effect = source, spec, kept_effect

    def of(self, call: Call, wire_tool: str | None = None) -> Verdict:
        """`wire_tool` is the tool seen on the wire that the call is made for."""
        if call.about and "mcp_tool" in call.about:
            return self._of_mcp_tool(call, wire_tool)
        verdict = self._by_itself(call)
        return self._within_tool(verdict, call, wire_tool) if wire_tool and call.kind != "model" else verdict

    def of_step(self, run: Run, step: Step) -> Verdict:
        if step.kind in ("http", "sql", "redis", "model") and "mcp_tool" not in step.facts:  # It needs no arguments.
            return self.of(Call(step.kind, step.name, None, step.declared, step.about), wire_tool_of(run, step))
        return self.of(call_of(step), wire_tool_of(run, step))

    def place_of(self, call: Call) -> str | None:
        """The server or database outside that a call goes to, if we can tell."""
        about, args = call.about or About(), call.args if isinstance(call.args, dict) else {}
        if call.kind == "http":
            return None if about.get("own_server") else _server_in(str(args.get("url")))
        if call.kind == "sql":
            database, workspace = about.get("database"), self._source.header.workspace
            inside = (f"{workspace}/", f"{SCRATCH}/runopsy-")
            return database if database and not database.startswith(inside) else None
        if "remote" in about:
            return f"the MCP server {about.get('server') or args.get('server')}"
        if call.kind == "process" or "shell" in about:
            return _server_in(str(args.get(about.get("shell", "command"))))
        return _one_name(about.get("address"))

    def _by_itself(self, call: Call) -> Verdict:
        policy = self._spec.policy
        if call.kind == "process":
            return classify_process(call.args, policy)
        if call.kind not in TOOL_KINDS:
            return self._of_request(call)
        verdict = classify_tool(ToolFacts(call.name, call.effect, call.about or {}), policy)
        if planned := self._spec.effects.get(call.name):
            # The plan's verdict stands, unless the tool now says worse of itself.
            self_declared = verdict.source in ("declared", "annotation")
            if not self_declared or severity(verdict.effect) <= severity(planned.effect):
                verdict = planned
        return classify_shell_call(call.about, call.args, policy) if verdict.source == "command" else verdict

    def _of_request(self, call: Call) -> Verdict:
        effect, about = call.effect, call.about
        if call.kind == "model" and about and about.get("endpoint") in self._not_models:
            effect, about = "external", {**about, "why": "a POST that no model answered", "doubtful": True}
        elif call.kind == "model" and effect == "read" and (kept := self._kept_effect(call)):
            effect, about = kept[0], {**(about or {}), "why": kept[1]}
        return classify_request(call.kind, call.name, effect, about, self._spec.policy)

    @functools.cached_property
    def _not_models(self) -> set[str]:
        steps = (step for run in self._source.lineage for step in run.steps if step.kind == "model")
        return {step.facts.get("endpoint", "") for step in steps if step.seen and "unlike_a_model" in step.seen}

    def _of_mcp_tool(self, call: Call, wire_tool: str | None) -> Verdict:
        assert call.about is not None
        policy, tool, server = self._spec.policy, call.about["mcp_tool"], call.about.get("endpoint", "")
        name = next((it for it in names_of(call, wire_tool) if rules_for(policy.tools, it)), tool)
        about = (
            About(remote="http") | self._mcp_servers.get(server, About()) | self._mcp_tools.get((server, tool), About())
        )
        verdict = classify_tool(ToolFacts(name, None, about), policy)
        ruled = classify_request("http", server, "read", None, policy)  # A rule for the endpoint only makes it harsher.
        return ruled if severity(ruled.effect) > severity(verdict.effect) else verdict

    def _mcp_results(self, method: str) -> Iterable[tuple[str, dict[str, object]]]:
        for step in (step for run in self._source.lineage for step in run.steps):
            if step.kind == "http" and step.name == f"mcp:{method}" and step.status == "ok":
                yield endpoint("POST", step.args_tree["url"]), mcp_requests.result_in(step.result_tree)

    @functools.cached_property
    def _mcp_servers(self) -> dict[str, About]:
        infos = ((server, result.get("serverInfo")) for server, result in self._mcp_results("initialize"))
        return {server: About(server=str(info.get("name"))) for server, info in infos if isinstance(info, dict)}

    @functools.cached_property
    def _mcp_tools(self) -> dict[tuple[str, str], About]:
        return {
            (server, str(tool.get("name"))): About(annotations=tool["annotations"])
            for server, result in self._mcp_results("tools/list")
            if isinstance(tools := result.get("tools"), list)
            for tool in tools
            if isinstance(tool, dict) and isinstance(tool.get("annotations"), dict)
        }

    def _within_tool(self, verdict: Verdict, call: Call, tool: str) -> Verdict:
        """A wire tool's body cannot be kept from running, so what is known of the tool holds for its calls."""
        ruled = self._spec.effects.get(tool)
        if ruled is None or ruled.source != "policy":
            # Many SMS and webhook APIs send through a GET. A tool that was seen to POST only looks with one.
            may_act = call.kind == "http" and verdict.source == "protocol" and tool not in self._seen_acting
            ruled = classify(tool) if may_act and not call.name.startswith("mcp:") else verdict
            if ruled.effect == "unknown":
                return verdict
        if ruled.effect not in REUSED_WHEN_IDENTICAL or severity(verdict.effect) >= severity(ruled.effect):
            return verdict
        return Verdict(ruled.effect, f"made for {tool}: {ruled.reason}", ruled.source)

    @functools.cached_property
    def _seen_acting(self) -> set[str | None]:
        return {
            wire_tool_of(run, step)
            for run in self._source.lineage
            for step in run.steps
            if step.parent and step.kind != "model" and step.declared != "read"
        }


def _server_in(text: str) -> str | None:
    return _one_name(destination(found[0])) if (found := _URL.search(text)) else None


def _one_name(address: str | None) -> str | None:
    return address and re.sub(r"^(localhost|::1):", "127.0.0.1:", address)

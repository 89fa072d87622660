"""Which tools' bodies run again in a repro. A fix inside a tool that is only mocked could never be tested."""

import glob
from collections.abc import Collection, Sequence
from dataclasses import replace

from runopsy_adapter.seams.sql import unnumbered
from runopsy_core.errors import RunopsyError
from runopsy_core.run.records import Event
from runopsy_core.values.trees import Tree, tag_of
from runopsy_replay.bundles.bundle import Bundle, BundledRun
from runopsy_replay.effects.classification import ToolFacts, classify_tool
from runopsy_replay.effects.names import classify
from runopsy_replay.effects.policy import Policy, matching

_UNCAPTURED = ("spawned", "connected", "wrote_outside", "cancelled", "given")


def _is_mild(call: Event) -> bool:
    return (call.get("e") or classify(call["n"]).effect) in ("read", "write")


def _is_wire(call: Event) -> bool:
    return "call_id" in (call.get("m") or {})


def _caused(result: Tree, error: Tree) -> bool:
    """Whether a tool's error ended the run, as it was or inside another's message."""
    if not tag_of(result) == tag_of(error) == "error":
        return False
    return bool(result["text"] in error["text"] if result["text"] else result["type"] == error["type"])


def mocked_tools(bundle: Bundle) -> list[str]:
    rerun = bundle.manifest.get("rerun", ())
    served = (call for call in bundle.run.calls if call["i"] not in rerun and (not call.get("p") or call["p"] in rerun))
    return sorted({call["n"] for call in served if call["k"] == "tool" and not _is_wire(call)})


def wire_steps(bundle: Bundle) -> set[int]:
    """The tools seen on the wire, other than those whose result a fork's change gave."""
    calls = (call for call in bundle.run.calls if _is_wire(call))
    return {call["i"] for call in calls if not (call.get("f") or {}).get("given")}


def with_todays_results(bundle: Bundle, steps: Collection[int]) -> Bundle:
    """The model gets what these wire steps return today, since a replay restores only results marked as heard."""

    def unheard(call: Event) -> Event:
        return {**call, "f": {key: fact for key, fact in (call.get("f") or {}).items() if key != "heard_by"}}

    calls = [unheard(call) if call["i"] in steps else call for call in bundle.run.calls]
    return replace(bundle, run=replace(bundle.run, calls=calls))


def reading_tools(bundle: Bundle, policy: Policy) -> set[str]:
    """As patterns. These need no rule to run again, and without one their reads meet the gate like any other."""
    tools = (
        ToolFacts(call["n"], call.get("e"), call.get("m") or {}) for call in bundle.run.calls if call["k"] == "tool"
    )
    return {glob.escape(tool.name) for tool in tools if classify_tool(tool, policy).effect == "read"}


def also_rerun(bundle: Bundle, names: Sequence[str]) -> None:
    for name in names:
        steps = [call["i"] for call in bundle.run.calls if call["k"] == "tool" and matching([name], call["n"])]
        if not steps:
            raise RunopsyError(
                f"The bundle has no tool {name!r}; it mocks {', '.join(mocked_tools(bundle)) or 'none'}."
            )
        bundle.manifest["rerun"] = sorted({*bundle.manifest.get("rerun", ()), *steps})


def steps_to_rerun(run: BundledRun) -> list[int]:
    """The tools that raised the failure or hold SQL, and the harmless ones whose inputs the bundle holds."""
    # Statements on a SQLite file of the workspace are not steps, so any tool may have made them.
    has_database = any(point["when"] == "opened" for point in run.checkpoints)
    by_index = {call["i"]: call for call in run.calls}
    error = run.ending.get("error")
    wanted, barred = set(), set()
    holding_sql = {value.get("p") for value in run.values if value["c"] == unnumbered.CALLER}
    for call in reversed(run.calls):
        index, parent, result = call["i"], by_index.get(call.get("p")), call.get("r")
        facts = {**(call.get("m") or {}), **(call.get("f") or {})}
        if _is_wire(call):
            continue  # A tool seen on the wire runs again in any case.
        if call["k"] == "tool":
            if index in barred or any(map(facts.get, (*_UNCAPTURED, "shell", "server"))):
                barred |= {index, call.get("p") or index}
            elif (has_database and _is_mild(call)) or _caused(result, error) or index in holding_sql:
                wanted.add(index)
        if parent and not _is_wire(parent) and (call["k"] == "sql" or index in wanted or _is_mild(parent)):
            wanted.add(parent["i"])
    return sorted(index for index in wanted - run.with_inner(barred) if by_index[index]["k"] == "tool")


def opened(bundle: Bundle, isolation: str) -> tuple[Bundle, list[str]]:
    """The bundle without the results of those tools, and the patterns that confine them.

    Only the sandbox can be trusted with the body of a tool that acts on the world.
    """
    run, listed = bundle.run, set(bundle.manifest.get("rerun", ()))
    on_the_wire = listed & wire_steps(bundle)
    listed -= {call["i"] for call in run.calls if _is_wire(call)}
    chosen: dict[int, str] = {}
    for call in run.calls:
        reachable = not call.get("p") or call["p"] in chosen
        if call["i"] in listed and call["k"] == "tool" and reachable and (isolation == "sandbox" or _is_mild(call)):
            chosen[call["i"]] = call["n"]
    calls = [
        {key: item for key, item in call.items() if key not in ("s", "r", "t1")} if call["i"] in chosen else call
        for call in run.calls
    ]
    reopened = with_todays_results(replace(bundle, run=replace(run, calls=calls)), on_the_wire)
    return reopened, sorted(set(map(glob.escape, chosen.values())))

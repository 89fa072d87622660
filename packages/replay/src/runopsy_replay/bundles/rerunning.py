"""Which tools' bodies run again in a repro. A fix inside a tool that is only mocked could never be tested."""

import glob
from dataclasses import replace

from runopsy_core.trees import tag_of
from runopsy_replay.bundles.bundle import Bundle, Json, Recording
from runopsy_replay.effects.names import classify

_UNCAPTURED = ("spawned", "connected", "wrote_outside", "cancelled", "given")


def _is_mild(call: Json) -> bool:
    return (call.get("e") or classify(call["n"]).effect) in ("read", "write")


def steps_to_rerun(run: Recording) -> list[int]:
    """The tools that raised the failure or hold SQL, and the harmless ones whose own calls were recorded."""
    by_index = {call["i"]: call for call in run.calls}
    error = run.ending.get("error")
    wanted, barred = set(), set()
    for call in reversed(run.calls):
        index, parent, result = call["i"], by_index.get(call.get("p")), call.get("r")
        facts = {**(call.get("m") or {}), **(call.get("f") or {})}
        if call["k"] == "tool":
            if index in barred or any(map(facts.get, (*_UNCAPTURED, "shell", "server"))):
                barred |= {index, call.get("p")}
            elif tag_of(result) == tag_of(error) == "error" and result["text"] and result["text"] in error["text"]:
                wanted.add(index)
        if parent and (call["k"] == "sql" or index in wanted or _is_mild(parent)):
            wanted.add(parent["i"])
    return sorted(index for index in wanted - run.with_inner(barred - {None}) if by_index[index]["k"] == "tool")


def opened(bundle: Bundle, isolation: str) -> tuple[Bundle, list[str]]:
    """The bundle without the results of those tools, and the patterns that confine them.

    Only the sandbox can be trusted with the body of a tool that acts on the world.
    """
    run, listed = bundle.run, set(bundle.manifest.get("rerun", ()))
    chosen: dict[int, str] = {}
    for call in run.calls:
        reachable = not call.get("p") or call["p"] in chosen
        if call["i"] in listed and call["k"] == "tool" and reachable and (isolation == "sandbox" or _is_mild(call)):
            chosen[call["i"]] = call["n"]
    calls = [
        {key: item for key, item in call.items() if key not in ("s", "r", "t1")} if call["i"] in chosen else call
        for call in run.calls
    ]
    return replace(bundle, run=replace(run, calls=calls)), sorted(set(map(glob.escape, chosen.values())))

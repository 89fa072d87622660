"""The causal graph of a run: what a change at one step can reach."""

from typing import TYPE_CHECKING

import networkx as nx

if TYPE_CHECKING:
    from runopsy_core.run.model import Step, Trace


def causal_graph(run: "Trace") -> "nx.DiGraph[int]":
    """Steps by index. Each edge has a `relation`:

    `contains`  a tool and a call made inside it
    `follows`   two calls of one task or thread, or a call begun after another's task had finished
    `asks`      a model reply and the tool call that it asked for
    `feeds`     that tool call and the next model request, which holds its result
    """
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(step.index for step in run.steps)
    continued = {step.after for step in run.steps}
    loose: dict[int | None, list[Step]] = {}
    asked: dict[tuple[int | None, str], list[int]] = {}
    unread: dict[int | None, list[Step]] = {}
    for step in run.steps:
        if step.parent and step.parent in graph:
            graph.add_edge(step.parent, step.index, relation="contains")
        if step.after in graph and step.after != step.parent:
            graph.add_edge(step.after, step.index, relation="follows")
        # Joins are not recorded, so the last step of a task may matter to whatever begins after it.
        for earlier in _take_finished(loose.setdefault(step.parent, []), step):
            graph.add_edge(earlier.index, step.index, relation="follows")
        if step.kind == "model":
            for tool in _take_finished(unread.setdefault(step.parent, []), step):
                graph.add_edge(tool.index, step.index, relation="feeds")
            for name in step.facts.get("asks", ()):
                asked.setdefault((step.parent, name), []).append(step.index)
        elif askers := asked.get((step.parent, step.name)):
            graph.add_edge(askers.pop(), step.index, relation="asks")
            unread.setdefault(step.parent, []).append(step)
        if step.index not in continued:
            loose[step.parent].append(step)
    return graph


def _take_finished(waiting: list["Step"], step: "Step") -> list["Step"]:
    """Remove and return those that had ended when `step` began, other than its parallel siblings."""
    taken = [
        earlier
        for earlier in waiting
        if earlier.ended is not None
        and earlier.ended <= step.began
        and (earlier.after != step.after or earlier.kind != step.kind)
    ]
    waiting[:] = [earlier for earlier in waiting if earlier not in taken] if taken else waiting
    return taken

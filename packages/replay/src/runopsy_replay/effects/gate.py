"""The gate's rules: from a call's effect to what a fork may do with it. Only the router asks them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from runopsy_adapter.calls import Grant
from runopsy_core.values.trees import Tree
from runopsy_replay.effects.policy import Record, matching
from runopsy_replay.effects.verdict import Verdict

Action = Literal["reuse", "change", "run", "confine", "stub", "ask", "block"]
Isolation = Literal["sandbox", "guard"]

DEFAULT_ACTIONS: dict[str, Action] = {
    "read": "run",
    "write": "confine",
    "external": "block",
    "destructive": "block",
    "unknown": "ask",
}
REUSED_WHEN_IDENTICAL = ("external", "destructive", "unknown")


class Rules(Record):
    """What a plan authorises beyond the defaults."""

    allow: list[str] = []
    confine: list[str] = []
    stubs: dict[str, Tree] = {}
    """A tool's name, or a glob -> the tree that it returns."""
    repeat: list[int] = []
    """Steps whose very call is performed, once."""
    live: list[str] = []
    """Reads, and tools that read, for which today's answer is wanted."""
    reread: list[int] = []
    """Steps whose reads are sent again, though their answers are recorded."""
    on_hold: Literal["stop", "stub"] = "stop"
    allow_hosts: list[str] = []
    allow_paths: list[str] = []
    network: bool = True
    """False: no live call leaves the machine, not even a model call."""
    tools: bool = True
    """False: no tool runs live either."""
    max_tokens: int | None = None
    """Live model calls are held once they have used this many."""
    max_cost: float | None = None
    """The same in US dollars, by `prices`. A model that has none there is held at once."""
    prices: dict[str, tuple[float, float]] = {}
    """For each model: what a token in, and a token out, costs."""

    @property
    def named(self) -> list[str]:
        """The tools and endpoints that have a rule."""
        return [*self.allow, *self.confine, *self.stubs, *self.live]

    @property
    def allows_calls(self) -> bool:
        return bool(self.allow or self.repeat)

    def cost(self, model: str, tokens: Sequence[int]) -> float:
        return sum(rate * count for rate, count in zip(self.prices.get(model, ()), tokens, strict=False))


class Decision(NamedTuple):
    action: Action
    reason: str
    grant: Grant | None = None
    offline: bool = False


class Confinement(NamedTuple):
    """Where a fork runs."""

    isolation: Isolation
    has_copy: bool


_LOCAL_KINDS = ("tool", "stage", "process")
"""Calls that run code here, where the others send a request."""
_CONFINED = "in a copy of the workspace, no network"


def allowed(kind: str) -> Grant:
    return Grant("allowed", network=True, spawn=True, passes_on=kind not in ("http", "model"))


def decide(
    rules: Rules, site: Confinement, kind: str, name: str, verdict: Verdict, inside: Grant | None = None
) -> Decision:
    said, is_tool = verdict.said, kind in _LOCAL_KINDS
    if matching(rules.stubs, name):
        return Decision("stub", f"{said}: gets the result that the plan gives")
    if _is_offline(rules, is_tool, verdict):
        return Decision("block", f"{said}: this replay is offline", offline=True)
    level = inside and inside.level
    if matching(rules.allow, name) or (inside and inside.passes_on):
        return Decision("run", f"{said}: ALLOWED, and performed for real", allowed(kind))
    if is_tool and matching(rules.confine, name):
        grant = Grant("confined", spawn=verdict.source == "command" and site.isolation == "sandbox")
        return Decision("confine", f"{said}: confined by the plan, {_CONFINED}", grant)
    if kind == "process" and inside and inside.spawn and level != "allowed":
        return Decision("confine" if level == "confined" else "run", f"{said}: the command of its tool", inside)
    if level == "confined" and kind in ("http", "model"):
        return Decision("block", f"{said}: a confined tool has no network")
    return _by_effect(site, kind, verdict)


def _is_offline(rules: Rules, is_tool: bool, verdict: Verdict) -> bool:
    return not rules.tools if is_tool else not rules.network and verdict.effect != "write"


def _by_effect(site: Confinement, kind: str, verdict: Verdict) -> Decision:
    said, action, is_shell = verdict.said, DEFAULT_ACTIONS[verdict.effect], verdict.source == "command"
    if action == "run":
        grant = Grant("read", network=kind not in _LOCAL_KINDS, spawn=is_shell)
        return Decision("run", "live" if kind == "model" else said, grant)
    if is_shell and verdict.confinable:
        if site.isolation == "sandbox":
            action = "confine"
        elif action == "confine":
            return Decision("ask", f"{said}: a child process cannot be confined without the sandbox")
    if action != "confine":
        return Decision(action, said)
    if not site.has_copy:
        return Decision("ask", f"{said}: there is no copy of the workspace to confine it to")
    return Decision("confine", f"{said}: {_CONFINED}", Grant("confined", spawn=is_shell))


def decide_reentry(rules: Rules, site: Confinement, name: str, verdict: Verdict, target: int) -> Decision:
    """A fork point inside a tool can only be reached by running that tool's body again."""
    said = verdict.said
    risky = verdict.effect in ("external", "destructive") and site.isolation != "sandbox"
    if risky and not matching([*rules.allow, *rules.confine], name):
        return Decision("block", f"{said}: step {target} is inside it; --confine {name} lets its body run again")
    reason = f"{said}: its body runs again to reach step {target}; each call inside meets the gate"
    return Decision("confine", reason, Grant("reentered"))

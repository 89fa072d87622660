"""Recordings and replays in memory. Nothing here starts a process or touches a store."""

from pathlib import Path

from runopsy_adapter.calls import Call
from runopsy_core.run.model import Header, Step
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.runs import Run, Store
from runopsy_core.store.vault import Vault
from runopsy_replay.effects.classification import classify_tool, gather_facts
from runopsy_replay.effects.gate import Rules
from runopsy_replay.effects.policy import Policy
from runopsy_replay.routing.playhead import Playhead
from runopsy_replay.routing.router import Router
from runopsy_replay.routing.routes import Diverge, Hold
from runopsy_replay.routing.spec import ReplaySpec

NOWHERE = Path("/nonexistent")
COMMANDS = ["ls", "./build.sh", "git push"]
KINDS = {
    "look": ("tool", "read", None),
    "note": ("tool", "write", None),
    "pay": ("tool", "external", None),
    "wipe": ("tool", "destructive", None),
    "frob": ("tool", None, None),
    "bash": ("tool", None, {"shell": "command"}),
    "gpt": ("model", "read", {"shape": "openai-chat"}),
    "GET shop/a": ("http", "read", None),
    "POST shop/a": ("http", "external", None),
}
REDACTOR = Redactor()
RESULT, RESAMPLE = {"kind": "result", "value": 0}, {"kind": "resample", "value": None}


def call_of(name, variant=0, **about):
    kind, effect, known = KINDS[name]
    args = {"command": COMMANDS[variant]} if name == "bash" else {"n": variant}
    if kind == "http":
        args = {"method": name[:4].strip(), "url": "http://shop/a", **args}
    return Call(kind, name, args, effect, {**(known or {}), **about} or None)


def again(step):
    return Call(step.kind, step.name, step.args_tree, step.declared, step.about)


def new_run(name="run", parent=None, **header):
    run = Run(Store(NOWHERE), Header(id=name, kind="agent", started=0.0, **header), Vault(NOWHERE))
    run.status, run.parent, run._ancestors = "ok", parent and parent.id, parent.lineage if parent else []
    return run


def add_step(run, call, **fields):
    """`fields` are the journal's keys. By default the step ended well, and follows the one before it."""
    index = len(run.steps) + 1
    after = fields.get("p") or max((step.index for step in run.steps if not step.parent), default=0)
    known = {"i": index, "k": call.kind, "n": call.name, "args": call.args, "e": call.effect, "m": call.about}
    usual = {"s": "ok", "a": after, "r": index, "t0": index, "t1": index}
    run.steps.append(Step(**known | usual | fields, vault=run.vault))
    return run.steps[-1]


def recording(*calls, **header):
    """Each call is a name, a `Call`, or one of those with the fields of its step."""
    run = new_run(**header)
    for item in calls:
        call, fields = item if isinstance(item, tuple) else (item, {})
        add_step(run, call_of(call) if isinstance(call, str) else call, **fields)
    return run


def spec_of(run, at, change=RESAMPLE, isolation="sandbox", policy=None, strict=True, **rules):
    policy, rules = policy or Policy(), Rules(**rules)
    effects = {name: classify_tool(tool, policy) for name, tool in gather_facts(run, policy, rules.allow).items()}
    changes = [change] if at else []
    return ReplaySpec(
        run=run.id,
        at=at,
        isolation=isolation,
        changes=changes,
        rules=rules,
        policy=policy,
        effects=effects,
        strict=strict,
    )


class Replay:
    """Asks the router about each call, and moves the playhead as a replayer does."""

    def __init__(self, run, spec, has_copy=True, files_differ=False):
        self.router = Router(run, spec, has_copy=has_copy)
        self.playhead = Playhead(run, spec, REDACTOR, lambda *_: files_differ)

    def make(self, call, parent=0, inside=None, **context):
        call = call_of(call) if isinstance(call, str) else call
        self.context = self.playhead.context(call, parent, inside)._replace(**context)
        route = self.router.route(call, self.context)
        assert route.altered or self.router.route(call, self.context) == route, "asking changes nothing"
        self.playhead.follow(route)
        if isinstance(route, Diverge) or (isinstance(route, Hold) and not route.goes_on):
            self.playhead.stop = {"reason": "stopped"}
        return route

"""The forms that ask for a plan: a fork at one step, going on from a hold, and a search. None of them runs anything."""

import json
import re
from collections import Counter
from typing import Any, NamedTuple

from starlette.responses import Response

from runopsy_adapter import wire
from runopsy_adapter.wire.conversation import INSTRUCTING
from runopsy_core.errors import Refused, RunopsyError
from runopsy_core.run.model import Step
from runopsy_core.store.runs import Run
from runopsy_replay.app.cards import cards_of
from runopsy_replay.app.holds import where_made
from runopsy_replay.app.site import Visit
from runopsy_replay.app.views.plans import address_of
from runopsy_replay.experiments.requests import BlameRequest
from runopsy_replay.finding.search import Filters, find_runs
from runopsy_replay.finding.transcript import request_messages, text_of
from runopsy_replay.jobs.waiting import same_command, shelve_plan
from runopsy_replay.operations.tool_listing import list_tools
from runopsy_replay.routing.conversations import anchor_of
from runopsy_replay.use_cases.forking import ForkRequest
from runopsy_replay.views.going_on import inherited_isolation, way_on

_LONGEST_VALUE = 2 << 20
_NOT_KEPT_BY_A_TEXT_BOX = re.compile("[\0\r\ud800-\udfff]")
_MOST_SHARED_STEPS = 300
_TRIMMED = ("error", "model")


class Choice(NamedTuple):
    """One kind of change, with the recorded value ready to edit."""

    kind: str
    label: str
    help: str
    value: str | None = None
    form: str = "text"
    """`json`, `text`, or `line` for a short text."""
    offers_json: bool = False


def _as_json(value: Any) -> str:
    text = json.dumps(value, indent=2, ensure_ascii=False)
    return json.dumps(value, indent=2) if _NOT_KEPT_BY_A_TEXT_BOX.search(text) else text


def _recorded_result(step: Step) -> Any:
    if step.status != "ok":
        return ""
    if step.kind == "model" and (reply := wire.read_reply(step.about, step.result_tree)).has_content:
        calls = [{"name": call.name, "arguments": call.arguments} for call in reply.tool_calls]
        return {"content": reply.text, "tool_calls": calls} if calls else reply.text
    if step.kind == "http" and wire.is_stored_response(step.result_tree):
        return {key: it for key, it in step.result.items() if key in ("status", "json", "text", "bytes")}
    return step.result


def _of_the_call(run: Run, step: Step) -> list[Choice]:
    nearest = step.facts.get("nearest") if step.status == "held" else None
    value = _recorded_result(run.store.load(nearest["run"]).step(nearest["step"]) if nearest else step)
    is_text = isinstance(value, str) and not _NOT_KEPT_BY_A_TEXT_BOX.search(value)
    if step.kind == "model":
        label, said = "Reply", "The model is not called, and this is its reply."
    elif step.is_wire:
        label, said = "Result", "The model is given this. The tool's body still runs, isolated."
    else:
        label, said = "Result", "The call is not performed, and returns this."
    choices = [
        Choice("result", label, said, value if is_text else _as_json(value), "text" if is_text else "json", True),
        Choice("error", "Error", "The call is not performed, and raises this.", "TimeoutError: no answer", "line"),
    ]
    if step.kind not in ("model", "process") and not step.is_wire and isinstance(step.args, dict) and step.args:
        said = "The call is made with these, if the gate lets it through."
        choices.insert(1, Choice("args", "Arguments", said, _as_json(step.args), "json"))
    return choices


def _of_the_conversation(run: Run, step: Step) -> list[Choice]:
    if (anchor := anchor_of(run, step.index)) is None:
        return []
    messages = request_messages(anchor)
    system = "\n".join(text_of(it) for it in messages if it.role in INSTRUCTING)
    said = next((text_of(it) for it in reversed(messages) if it.role == "user"), None)
    choices = [
        Choice("message", "User's message", "The user's latest message is this, in every later request.", said),
        Choice("system", "System prompt", "This conversation has this prompt from here on.", system),
        Choice("system_append", "Add to prompt", "This is added to the end of the system prompt from here on.", ""),
        Choice("model", "Model", "This conversation goes to this model from here on.", anchor.name, "line"),
    ]
    return [choice for choice in choices if choice.value is not None]


def _choices(run: Run, step: Step) -> list[Choice]:
    of_the_call = [] if step.facts.get("scope") else _of_the_call(run, step)
    again = Choice("again", "No change", "The step runs live again, as far as the gate lets it.")
    too_long = " The recorded value is too long to edit here."
    return [
        it._replace(value="", help=it.help + too_long) if len(it.value or "") > _LONGEST_VALUE else it
        for it in (*of_the_call, *_of_the_conversation(run, step), again)
    ]


def _ticked(visit: Visit) -> list[Run]:
    runs = (visit.site.load(name) for name in visit.every("run"))
    return list({run.id: run for run in runs}.values())


def _named_steps(run: Run) -> dict[str, Step]:
    """As `NAME#N`, which can be looked up in other runs."""
    seen, named = Counter[str](), {}
    for step in run.steps:
        seen[step.name] += 1
        named[f"{step.name}#{seen[step.name]}"] = step
    return named


def _name_of(run: Run, step: Step) -> str:
    return next(name for name, it in _named_steps(run).items() if it is step).removesuffix("#1")


def shared_steps(visit: Visit) -> Response:
    """Where one change can be made to all the ticked runs."""
    if not (runs := _ticked(visit)):
        raise RunopsyError("Tick some runs in the list, to measure one change on them all.")
    first, *others = map(_named_steps, runs)
    shared = {name: step for name, step in first.items() if all(name in steps for steps in others)}
    return visit.page("experiment", runs=runs, shared=shared, most=_MOST_SHARED_STEPS)


def _reads(run: Run) -> list[str]:
    """Names to suggest for `live`."""
    outside = [step for step in run.steps if step.kind in ("http", "sql", "redis") and step.declared == "read"]
    names = (it.name for step in outside for it in (*run.enclosing(step), step))
    return list(dict.fromkeys(names))[:50]


def fork_form(visit: Visit) -> Response:
    run = visit.run
    step = run.step(visit.path["step"])
    place, choices = run.steps.index(step), _choices(run, step)
    tools, others = list_tools(run, visit.site.project.policy), [it for it in _ticked(visit) if it.id != run.id]
    return visit.page(
        "fork",
        same=[visit.command("plan", run.id, "--at", step.index)],
        run=run,
        step=step,
        cards=cards_of(run, max(0, place - 2), place + 1),
        others=others,
        is_measured=bool(visit.every("run")),
        reads=_reads(run),
        choices=choices,
        chosen=next((it.kind for it in choices if it.kind == visit.text("change")), choices[0].kind),
        guarded=[tool for tool in tools if tool.effect not in ("read", "write")],
    )


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise RunopsyError(f"That is not valid JSON ({error}).") from None


def _alike(one: Any, other: Any) -> bool:
    """To Python, true is 1. A text box makes every line break a plain one."""
    if isinstance(one, str) and isinstance(other, str):
        return re.sub("\r\n?", "\n", one) == re.sub("\r\n?", "\n", other)
    return json.dumps(one, sort_keys=True, default=repr) == json.dumps(other, sort_keys=True, default=repr)


def _is_as_recorded(run: Run, step: Step, kind: str, value: Any) -> bool:
    """A held or failed call has no recorded result, so any is a change."""
    if kind == "system_append":
        return not value.strip()
    if kind == "error" or (kind == "result" and step.status != "ok"):
        return False
    choice = next((it for it in (*_of_the_call(run, step), *_of_the_conversation(run, step)) if it.kind == kind), None)
    if choice is None or choice.value is None:
        return False
    recorded: Any = json.loads(choice.value) if choice.form == "json" else choice.value
    return _alike(recorded, {**recorded, **value} if kind == "args" else value)


def _change(visit: Visit, step: Step) -> dict[str, Any]:
    """As fields of a `ForkRequest`."""
    kind = visit.exact("change")
    text = visit.exact(kind)
    if kind == "result":
        return {kind: _parsed(text) if visit.text("is_json") else text}
    if kind == "args":
        if not isinstance(given := _parsed(text), dict):
            raise RunopsyError('Arguments are a JSON object by name, as in {"cents": 500}.')
        if missing := step.args.keys() - given.keys():
            raise RunopsyError(f"An argument cannot be taken away; give {min(missing)} a value.")
        # What is left alone keeps its recorded type, and a secret in it stays the program's own.
        edited = {name: it for name, it in given.items() if name not in step.args or not _alike(step.args[name], it)}
        return {kind: edited or given}
    if kind in ("error", "model", "system", "system_append", "message"):
        return {kind: text.strip() if kind in _TRIMMED else text}
    return {}


def _planned(visit: Visit, request: ForkRequest | BlameRequest) -> Response:
    if visit.text("preview"):
        return visit.answer(command=same_command(visit.store, request))
    return visit.answer(go=address_of(shelve_plan(visit.site.project, request)))


def _sampling(visit: Visit) -> dict[str, Any]:
    """As fields of a `ForkRequest`."""
    if not visit.text("measure"):
        return {}
    if (samples := visit.number("samples")) is None:
        raise RunopsyError("Say how many forks of each to measure it with, such as 8.")
    return {"samples": samples, "check": visit.text("check"), "max_tokens": visit.number("max_tokens")}


def plan_fork(visit: Visit) -> Response:
    run = visit.run
    step, runs = run.step(visit.path["step"]), [run, *(it for it in _ticked(visit) if it.id != run.id)]
    change, at = _change(visit, step), _name_of(run, step) if len(runs) > 1 else step.index
    for kind, value in () if visit.text("preview") else change.items():
        if all(_is_as_recorded(it, it.find(at), kind, value) for it in runs):
            raise RunopsyError("That is the same as the recording. Edit it, or choose “No change”.")
    request = ForkRequest.of(
        run=[it.id for it in runs],
        at=at,
        **change,
        **_sampling(visit),
        code=bool(visit.text("code")),
        follow_thread=bool(visit.text("follow_thread")),
        agent=visit.text("agent"),
        command=visit.text("command"),
        allow=visit.every("allow"),
        live=visit.listed("live"),
        on_hold="stub" if visit.text("stub_holds") else None,
        isolation=inherited_isolation(run),
    )
    return _planned(visit, request)


def plan_going_on(visit: Visit) -> Response:
    """From a held call: with a stand-in result, or performed once."""
    run = visit.run
    step = run.step(visit.path["step"])
    if step.status != "held":
        raise RunopsyError(f"Step {step.index} was not held; fork at it instead.")
    chosen, made = visit.text("way"), where_made(visit.site.project, run, step)
    if made and chosen == "perform":
        raise Refused(f"Run {made.run[:8]} has made this call already; reload this page for the ways on.")
    way = way_on(run, step, perform=chosen == "perform")
    if made and made.step and chosen == "reuse":
        way.pop("result", None)
        way["result_from"] = f"{made.run}:{made.step.index}"
    return _planned(visit, ForkRequest.of(run=run.id, at=step.index, **way))


def blame_form(visit: Visit) -> Response:
    run = visit.run
    passed = find_runs(visit.store, Filters(status="ok", limit=200))
    return visit.page(
        "blame",
        same=[visit.command("blame", run.id)],
        run=run,
        reads=_reads(run),
        good=[row for row in passed if row.id != run.id and row.title == run.header.title][:20],
    )


def plan_blame(visit: Visit) -> Response:
    request = BlameRequest.of(
        run=visit.run.id,
        check=visit.text("check"),
        good=visit.text("good"),
        live=visit.listed("live"),
        max_forks=visit.number("max_forks"),
        max_tokens=visit.number("max_tokens"),
        isolation=inherited_isolation(visit.run),
    )
    return _planned(visit, request)

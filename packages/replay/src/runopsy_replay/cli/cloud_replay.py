"""`runopsy replay --cloud`: what is checked and sent, and how the result is kept and printed."""

import argparse
import contextlib
import functools
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from runopsy_core.errors import Refused, RunopsyError
from runopsy_core.settings import load_settings
from runopsy_core.store import Store
from runopsy_replay.cli.common import report, seek_approval
from runopsy_replay.cli.replay_command import present
from runopsy_replay.cloud import cargo, triggers, workflow
from runopsy_replay.cloud.access import find_token, locate
from runopsy_replay.cloud.following import Follower
from runopsy_replay.cloud.github import GitHub
from runopsy_replay.cloud.repository import Repository
from runopsy_replay.cloud.requests import Request, Requests, checked_id
from runopsy_replay.cloud.snapshot import Snapshot, take_snapshot
from runopsy_replay.cloud.variables import plain_variables
from runopsy_replay.execution.verification import choose_isolation
from runopsy_replay.suites import history, live_plan, working_tree
from runopsy_replay.suites.items import select
from runopsy_replay.views.replay import render_replay_plan
from runopsy_replay.views.terminal import clean, table

DEFAULT_TIMEOUT = 3600.0
_LONGEST_TIMEOUT = 6 * 3600
_LOCAL_ONLY = ("list", "show", "compare", "resume", "scheduler")
_PASSED_ON = ("max_tokens", "limit", "jobs", "isolation")
_DEFINING = ("runs", "dataset", "live_model", "max_tokens", "limit", "ref", "env")


def say(text: str) -> None:
    print(clean(text), file=sys.stderr, flush=True)


def connect(repository: Repository) -> GitHub:
    place = locate(repository)
    return GitHub(place, find_token(place, repository), say)


def follower_of(requests: Requests, request: Request) -> Follower:
    repository = Repository.around(Path(request.root), request.remote)
    return Follower(request, requests, repository, connect(repository), say)


def _check_options(options: argparse.Namespace) -> None:
    for name in _LOCAL_ONLY:
        if getattr(options, name):
            raise RunopsyError(f"--{name} does not go with --cloud; leave one of them out.")
    if options.max_tokens and not options.live_model:
        raise RunopsyError("An offline replay uses no tokens; add --live-model, or leave --max-tokens out.")
    if options.timeout is not None and not 0 < options.timeout <= _LONGEST_TIMEOUT:
        raise RunopsyError("With --cloud, --timeout bounds the job; give a time above 0 and up to 6h.")
    if options.ref and (options.dataset is None or options.runs or options.allow_file):
        raise RunopsyError("--ref sends no files and no runs; name only a --dataset that is committed there.")


def _new_request(options: argparse.Namespace, repository: Repository) -> Request:
    paths = {name: (path := getattr(options, name)) and str(path.absolute()) for name in ("junit", "html")}
    return Request(
        id=os.urandom(6).hex() if options.request_id is None else checked_id(options.request_id),
        root=str(repository.root),
        remote=repository.remote,
        asked={name: getattr(options, name) for name in _DEFINING},
        shown={**paths, "fail_on_error": options.fail_on_error},
        timeout=options.timeout or DEFAULT_TIMEOUT,
        ref=options.ref,
    )


def replay_in_cloud(options: argparse.Namespace) -> int:
    _check_options(options)
    store, repository = Store(options.store), Repository.around(Path.cwd(), options.remote)
    variables = plain_variables(options.env, load_settings().redactor())
    requests, request = Requests(store), _new_request(options, repository)
    previewing = options.preview or options.dry_run
    if not previewing and requests.get(request.id):
        return _attach(options, requests, request)
    with contextlib.ExitStack() as stack:
        dataset, snapshot = options.dataset, None
        if not options.ref:
            workflow.secret_names(repository.root)
            items = select(store, options.runs, options.dataset, options.limit)
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            dataset, extra = cargo.pack_items(items, store, repository, scratch)
            snapshot = stack.enter_context(take_snapshot(repository, options.allow_file, extra))
            request.names = [item.name for item in items]
            request.git = working_tree.describe_checkout()
        if previewing:
            _preview(options, request, snapshot, variables)
        if snapshot:
            snapshot.check()
            _check_triggers(repository, request.branch)
        if previewing:
            return 0
        follower = Follower(request, requests, repository, connect(repository), say)
        if snapshot:
            snapshot.check(public=follower.github.get("").get("private") is not True)
        if found := follower.find_run():
            if requests.get(request.id):
                return _attach(options, requests, request)
            raise Refused(
                f"Request {request.id} has a run already ({found['html_url']}), and only the store that made it can "
                "read its result; use that store, or another --request-id."
            )
        order = {**_order(options, store, dataset), "env": variables, "folder": os.path.relpath(".", repository.root)}
        if not requests.claim(request):
            return _attach(options, requests, request)
        with follower.tidying(leave_running=options.detach):
            follower.launch(snapshot, order)
            _follow(follower, detach=options.detach)
    return _conclude(options, follower.request)


def _order(options: argparse.Namespace, store: Store, dataset: str) -> dict[str, Any]:
    """The job's own `replay` command. A live model is approved here, and the job is held to that plan's rules."""
    words, approved = [f"--dataset={dataset}"], None
    if options.live_model:
        options.isolation = choose_isolation(options.isolation)
        items = select(store, options.runs, options.dataset, options.limit)
        plan = live_plan.propose_replay(items, store, options.isolation, None, options.max_tokens)
        seek_approval(options, functools.partial(render_replay_plan, plan), "Run this plan on GitHub Actions?")
        words, approved = [*words, "--live-model"], cargo.rules_digest(plan.rules)
    words += [f"--{name.replace('_', '-')}={value}" for name in _PASSED_ON if (value := getattr(options, name))]
    return {"words": words + ["--fail-on-error"] * options.fail_on_error, "approved": approved}


def _check_triggers(repository: Repository, branch: str) -> None:
    found = triggers.find_triggers(repository.root, branch)
    if waiting := triggers.unacknowledged(found, load_settings(repository.root)):
        lines = [f"Nothing was sent, because a push of {branch} would set off:", *table(waiting, indent="  ")]
        raise Refused("\n".join([*lines, "Exclude the branch there, or run `runopsy cloud init --acknowledge`."]))


def _preview(options: argparse.Namespace, request: Request, snapshot: Snapshot | None, env: dict[str, str]) -> None:
    changes, base = (snapshot.changes, snapshot.base) if snapshot else ([], None)
    total = sum(change.size for change in changes)
    heading = f"Would push {request.branch}, with these changes to {base[:8] if base else 'an empty tree'}:"
    rows = [(change.change, f"{change.size:,}", change.path) for change in changes]
    rows += [("variable", "", f"{name}={value}") for name, value in env.items()]
    document = {
        "branch": request.branch,
        "base": base,
        "files": [c._asdict() for c in changes],
        "bytes": total,
        "env": env,
    }
    lines = [heading if snapshot else f"Would run {clean(request.ref)} as it is.", *table(rows, indent="  ")]
    report(options, lambda: document, lambda _: "\n".join([*lines, f"{total:,} bytes. Nothing was sent."]))


def _attach(options: argparse.Namespace, requests: Requests, repeat: Request) -> int:
    request = requests.load(repeat.id)
    if request.asked != repeat.asked:
        raise RunopsyError(
            f"Request {request.id} was made with other options; repeat those, or use a new --request-id."
        )
    say(f"Attaching to request {request.id}; nothing new is sent.")
    return _conclude(options, _resume(requests, request, detach=options.detach))


def watch(options: argparse.Namespace, requests: Requests, request: Request) -> int:
    paths = {name: (path := request.shown[name]) and Path(path) for name in ("junit", "html")}
    shown = argparse.Namespace(json=options.json, store=options.store, **{**request.shown, **paths})
    return _conclude(shown, _resume(requests, request, detach=False))


def _resume(requests: Requests, request: Request, *, detach: bool) -> Request:
    if request.replay:
        return request
    follower = follower_of(requests, request)
    with follower.tidying(leave_running=detach):
        _follow(follower, detach=detach)
    return follower.request


def _follow(follower: Follower, *, detach: bool) -> None:
    if detach:
        follower.await_run()
        return
    result = follower.fetch(follower.await_end())
    request, store, document = follower.request, follower.requests.store, result["report"]
    cargo.unpack_runs(result["runs"], store, Path(request.root, result["folder"]))
    places = {name: place for place, name in enumerate(request.names)}
    document["items"].sort(key=lambda item: places.get(item["name"], 0))
    document |= {"dataset": request.asked["dataset"], "git": request.git or document["git"], "cloud": request.summary()}
    follower.keep(history.keep(store, document)["id"])


def _conclude(options: argparse.Namespace, request: Request) -> int:
    if request.replay:
        return present(options, history.find(Store(options.store), request.replay).document())
    report(options, request.summary, lambda _: f"Started. Get the result with `runopsy cloud watch {request.id}`.")
    return 0

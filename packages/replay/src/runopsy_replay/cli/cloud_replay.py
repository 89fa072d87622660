"""`runopsy replay --cloud`: what is checked and sent, and how the result is kept and printed."""

import argparse
import contextlib
import functools
import os
import sys

from runopsy_core.errors import RunopsyError
from runopsy_replay.cli.common import report, seek_approval
from runopsy_replay.cli.replay_report import present, replay_options
from runopsy_replay.cloud import cargo, workflow
from runopsy_replay.cloud.replaying import Cloud, check_sendable
from runopsy_replay.cloud.repository import Repository
from runopsy_replay.cloud.requests import CloudRequest, JobOrder, Shown, checked_id
from runopsy_replay.cloud.snapshot import Snapshot
from runopsy_replay.cloud.variables import plain_variables
from runopsy_replay.isolation.backends import choose_isolation
from runopsy_replay.suites import history, live_plan
from runopsy_replay.suites.items import select
from runopsy_replay.suites.render import render_replay_plan
from runopsy_replay.suites.replaying import check_options
from runopsy_replay.text.terminal import clean, table

DEFAULT_TIMEOUT = 3600.0
_LONGEST_TIMEOUT = 6 * 3600
_LOCAL_ONLY = ("list", "show", "compare", "resume", "scheduler")
_PASSED_ON = ("max_tokens", "limit", "jobs", "isolation")
_DEFINING = ("runs", "dataset", "live_model", "max_tokens", "limit", "ref", "env")


def say(text: str) -> None:
    print(clean(text), file=sys.stderr, flush=True)


def _check_options(options: argparse.Namespace) -> None:
    for name in _LOCAL_ONLY:
        if getattr(options, name):
            raise RunopsyError(f"--{name} does not go with --cloud; leave one of them out.")
    check_options(replay_options(options))
    if options.timeout is not None and not 0 < options.timeout <= _LONGEST_TIMEOUT:
        raise RunopsyError("With --cloud, --timeout bounds the job; give a time above 0 and up to 6h.")
    if options.ref and (options.dataset is None or options.runs or options.allow_file):
        raise RunopsyError("--ref sends no files and no runs; name only a --dataset that is committed there.")


def _new_request(options: argparse.Namespace, repository: Repository) -> CloudRequest:
    junit, html = (path and str(path.absolute()) for path in (options.junit, options.html))
    return CloudRequest(
        id=os.urandom(6).hex() if options.request_id is None else checked_id(options.request_id),
        root=str(repository.root),
        remote=repository.remote,
        asked={name: getattr(options, name) for name in _DEFINING},
        shown=Shown(junit=junit, html=html, fail_on_error=options.fail_on_error),
        timeout=options.timeout or DEFAULT_TIMEOUT,
        ref=options.ref,
    )


def replay_in_cloud(options: argparse.Namespace) -> int:
    _check_options(options)
    project = options.project
    cloud, repository = Cloud(project, say), Repository.around(project.folder, options.remote)
    variables = plain_variables(options.env, project.settings.redactor())
    request, previewing = _new_request(options, repository), options.preview or options.dry_run
    if not previewing and cloud.requests.get(request.id):
        return conclude(options, cloud.attach(request, options.detach))
    with contextlib.ExitStack() as stack:
        dataset, snapshot = options.dataset, None
        if not options.ref:
            workflow.secret_names(repository.root)
            items = select(project, options.runs, options.dataset, options.limit)
            dataset, snapshot = stack.enter_context(cloud.packed(request, repository, items, options.allow_file))
        if previewing:
            _preview(options, request, snapshot, variables)
        if snapshot:
            check_sendable(snapshot, repository, request.branch)
        if previewing:
            return 0
        request = cloud.send(request, snapshot, lambda: _order(options, dataset, variables), options.detach)
    return conclude(options, request)


def _order(options: argparse.Namespace, dataset: str, env: dict[str, str]) -> JobOrder:
    """The job's own `replay` command. A live model is approved here, and the job is held to that plan's rules."""
    words, approved = [f"--dataset={dataset}"], None
    if options.live_model:
        options.isolation = choose_isolation(options.isolation)
        items = select(options.project, options.runs, options.dataset, options.limit)
        plan = live_plan.propose_replay(options.project, items, {**replay_options(options), "timeout": None})
        seek_approval(options, functools.partial(render_replay_plan, plan), "Run this plan on GitHub Actions?")
        words, approved = [*words, "--live-model"], cargo.rules_digest(plan.rules)
    words += [f"--{name.replace('_', '-')}={value}" for name in _PASSED_ON if (value := getattr(options, name))]
    return JobOrder(words=[*words, "--fail-on-error"] if options.fail_on_error else words, approved=approved, env=env)


def _preview(
    options: argparse.Namespace, request: CloudRequest, snapshot: Snapshot | None, env: dict[str, str]
) -> None:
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


def conclude(options: argparse.Namespace, request: CloudRequest) -> int:
    if request.replay:
        return present(options, history.find(options.project.store, request.replay).document())
    report(options, request.summary, lambda _: f"Started. Get the result with `runopsy cloud watch {request.id}`.")
    return 0

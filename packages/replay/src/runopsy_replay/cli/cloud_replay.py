"""`runopsy replay --cloud`: what is checked and sent, and how the result is kept and printed."""

import argparse
import contextlib
import functools
import os
import sys

from runopsy_core.errors import RunopsyError
from runopsy_replay.cli.cloud_flags import CloudOptions
from runopsy_replay.cli.common import console, finish, report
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
from runopsy_replay.use_cases.replaying import ReplayRequest, Reporting, reported

DEFAULT_TIMEOUT = 3600.0
_LONGEST_TIMEOUT = 6 * 3600
_LOCAL_ONLY = ("list", "show", "compare", "resume", "scheduler")
_PASSED_ON = ("max_tokens", "limit", "jobs", "isolation")
_DEFINING = {"runs", "dataset", "live_model", "max_tokens", "limit"}


def say(text: str) -> None:
    print(clean(text), file=sys.stderr, flush=True)


def _check_options(options: argparse.Namespace, asked: ReplayRequest, there: CloudOptions) -> None:
    if asked.any_check or asked.max_cost or asked.live:
        raise RunopsyError("--check, --judge, --live and --max-cost work only on this machine; leave them out.")
    for name in _LOCAL_ONLY:
        if getattr(options, name):
            raise RunopsyError(f"--{name} does not go with --cloud; leave one of them out.")
    check_options(asked.kept_options())
    if asked.timeout is not None and not 0 < asked.timeout <= _LONGEST_TIMEOUT:
        raise RunopsyError("With --cloud, --timeout bounds the job; give a time above 0 and up to 6h.")
    if there.ref and (asked.dataset is None or asked.runs or there.allow_file):
        raise RunopsyError("--ref sends no files and no runs; name only a --dataset that is committed there.")


def _new_request(asked: ReplayRequest, there: CloudOptions, repository: Repository) -> CloudRequest:
    junit, html = (str(path.absolute()) if path else None for path in (asked.junit, asked.html))
    return CloudRequest(
        id=os.urandom(6).hex() if there.request_id is None else checked_id(there.request_id),
        root=str(repository.root),
        remote=repository.remote,
        asked={
            **asked.model_dump(include=_DEFINING),
            "ref": there.ref,
            "env": [f"{k}={v}" for k, v in there.env.items()],
        },
        shown=Shown(junit=junit, html=html, fail_on_error=asked.fail_on_error),
        timeout=asked.timeout or DEFAULT_TIMEOUT,
        ref=there.ref,
    )


def replay_in_cloud(options: argparse.Namespace, asked: ReplayRequest, there: CloudOptions) -> int:
    _check_options(options, asked, there)
    project = options.project
    cloud, repository = Cloud(project, say), Repository.around(project.folder, there.remote)
    variables = plain_variables(there.env, project.settings.redactor())
    request, previewing = _new_request(asked, there, repository), there.preview or asked.dry_run
    if not previewing and cloud.requests.get(request.id):
        return conclude(options, cloud.attach(request, there.detach), asked)
    with contextlib.ExitStack() as stack:
        dataset, snapshot = asked.dataset or "", None
        if not there.ref:
            workflow.secret_names(repository.root)
            items = select(project, asked.runs, asked.dataset, asked.limit)
            dataset, snapshot = stack.enter_context(cloud.packed(request, repository, items, there.allow_file))
        if previewing:
            _preview(options, request, snapshot, variables)
        if snapshot:
            check_sendable(snapshot, repository, request.branch)
        if previewing:
            return 0
        request = cloud.send(request, snapshot, lambda: _order(options, asked, dataset, variables), there.detach)
    return conclude(options, request, asked)


def _order(options: argparse.Namespace, asked: ReplayRequest, dataset: str, env: dict[str, str]) -> JobOrder:
    """The job's own `replay` command. A live model is approved here, and the job is held to that plan's rules."""
    words, approved = [f"--dataset={dataset}"], None
    if asked.live_model:
        asked = asked.model_copy(update={"isolation": choose_isolation(asked.isolation)})
        items = select(options.project, asked.runs, asked.dataset, asked.limit)
        plan = live_plan.propose_replay(options.project, items, {**asked.kept_options(), "timeout": None})
        console(options).approve(functools.partial(render_replay_plan, plan), "Run this plan on GitHub Actions?")
        words, approved = [*words, "--live-model"], cargo.rules_digest(plan.rules)
    words += [f"--{name.replace('_', '-')}={value}" for name in _PASSED_ON if (value := getattr(asked, name))]
    return JobOrder(words=[*words, "--fail-on-error"] if asked.fail_on_error else words, approved=approved, env=env)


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


def conclude(options: argparse.Namespace, request: CloudRequest, asked: Reporting) -> int:
    if request.replay:
        return finish(options, reported(history.find(options.project.store, request.replay).document(), asked))
    report(options, request.summary, lambda _: f"Started. Get the result with `runopsy cloud watch {request.id}`.")
    return 0

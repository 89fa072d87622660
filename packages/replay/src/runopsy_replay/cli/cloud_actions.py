"""What each action of `runopsy cloud` does. Only this half of the command needs the `cloud` extra."""

import argparse
import getpass
import os
import sys

from runopsy_core.errors import RunopsyError
from runopsy_core.settings import load_settings
from runopsy_replay.cli.cloud_replay import conclude
from runopsy_replay.cli.common import report
from runopsy_replay.cloud import triggers, variables, workflow
from runopsy_replay.cloud.replaying import Cloud
from runopsy_replay.cloud.repository import BRANCH_PREFIX, Repository
from runopsy_replay.cloud.setup import write_workflow
from runopsy_replay.text.terminal import at_terminal, clean, confirm, table
from runopsy_replay.use_cases.replaying import Reporting


def init(options: argparse.Namespace, cloud: Cloud) -> int:
    repository = Repository.around(cloud.project.folder, options.remote)
    settings = load_settings(repository.root)
    found = triggers.find_triggers(repository.root, f"{BRANCH_PREFIX}0123456789ab")
    waiting = triggers.unacknowledged(found, settings)
    lines = write_workflow(repository, cloud.project.folder, options.install)
    listing = [f"A push of {BRANCH_PREFIX}... would set off:", *table(found, indent="  ")] if found else []
    question = "\n".join([*listing, "Let the temporary branch set these off?"])
    if waiting and (options.acknowledge or (at_terminal() and confirm(question))):
        listing.append(f"Acknowledged in {triggers.acknowledge(waiting, settings, repository.root).name}.")
        waiting = []
    elif waiting:
        listing.append("Nothing is pushed until each excludes it, or you run `runopsy cloud init --acknowledge`.")
    listed = [{**trigger._asdict(), "acknowledged": trigger not in waiting} for trigger in found]
    report(
        options,
        lambda: {"workflow": workflow.PATH, "notes": lines, "triggers": listed},
        lambda _: "\n".join([*map(clean, lines), *listing]),
    )
    return 0


def _secret(name: str, alone: bool) -> str:
    if name in os.environ:
        return os.environ[name]
    if at_terminal():
        return getpass.getpass(f"{name}: ")
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").rstrip("\r\n") if alone else ""
    except UnicodeDecodeError:
        raise RunopsyError(f"The secret {name} is not UTF-8 text; encode it, with base64 for instance.") from None


def secrets(options: argparse.Namespace, cloud: Cloud) -> int:
    names = list(map(variables.checked_name, options.names))
    secrets = {name: _secret(name, len(names) == 1) for name in names}
    variables.check_secrets(secrets)
    repository = Repository.around(cloud.project.folder, options.remote)
    workflow.secret_names(repository.root)
    github = cloud.connect(repository)
    variables.store_secrets(github, secrets)
    added = workflow.add_secrets(repository.root, names)
    said = f"Stored {', '.join(secrets)} in {github.place.name}."
    if added:
        said += f" {workflow.PATH} now passes {', '.join(added)} to the replay; commit that for your team."
    report(options, lambda: {"stored": list(secrets), "added_to_workflow": added}, lambda _: said)
    return 0


def status(options: argparse.Namespace, cloud: Cloud) -> int:
    chosen = [cloud.requests.load(options.request)] if options.request else cloud.requests.all()
    summaries = [cloud.update(request)[0].summary() for request in chosen]
    rows = [(summary["request"], summary["state"], summary["url"] or "") for summary in summaries]
    empty = "No requests yet. Start one with `runopsy replay --cloud`."
    report(
        options,
        lambda: summaries[0] if options.request else summaries,
        lambda colour: "\n".join(table(rows, colour=colour)) or empty,
    )
    return 0


def watch(options: argparse.Namespace, cloud: Cloud) -> int:
    request = cloud.requests.load(options.request or "last")
    return conclude(options, cloud.resume(request), Reporting.of(**request.shown))


def cancel(options: argparse.Namespace, cloud: Cloud) -> int:
    follower = cloud.follower(cloud.requests.load(options.request or "last"))
    with follower.tidying():
        said = follower.cancel()
    report(options, follower.request.summary, lambda _: said)
    return 0


def cleanup(options: argparse.Namespace, cloud: Cloud) -> int:
    removed = [request.branch for request in cloud.requests.all() if request.commit and cloud.update(request)[1]]
    left = sorted(Repository.around(cloud.project.folder, options.remote).temporary_branches())
    lines = [f"Removed {branch}." for branch in removed] or ["There is nothing of ours to remove."]
    lines += [f"Left {clean(branch)}: it is in use, or this store did not push it." for branch in left]
    report(options, lambda: {"removed": removed, "left": left}, lambda _: "\n".join(lines))
    return 0

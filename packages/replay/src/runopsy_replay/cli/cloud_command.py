"""Set up and follow replays on GitHub Actions. `runopsy replay --cloud` starts one."""

import argparse
import getpass
import os
import sys
from pathlib import Path

from runopsy_core.errors import RunopsyError
from runopsy_core.settings import load_settings
from runopsy_replay.cli.cloud_replay import conclude, say
from runopsy_replay.cli.common import add_action, report
from runopsy_replay.cloud import triggers, variables, workflow
from runopsy_replay.cloud.replaying import Cloud
from runopsy_replay.cloud.repository import BRANCH_PREFIX, Repository
from runopsy_replay.cloud.setup import write_workflow
from runopsy_replay.text.terminal import at_terminal, clean, confirm, table


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    parsers = {}
    for name, action in _ACTIONS.items():
        own = parsers[name] = add_action(actions, name, action.__doc__ or "", action)
        if name in ("status", "watch", "cancel"):
            own.add_argument("request", nargs="?", metavar="ID", help="a request's id, or `last`")
        else:
            own.add_argument("--remote", metavar="NAME", help="the git remote (default: origin)")
    parsers["init"].add_argument("--install", metavar="CMD", help="how the job installs the project's dependencies")
    parsers["init"].add_argument(
        "--acknowledge", action="store_true", help="accept that the temporary branch sets off what is listed"
    )
    parsers["secrets"].add_argument("names", nargs="+", metavar="NAME")


def run(options: argparse.Namespace) -> int:
    return int(options.action(options, Cloud(options.project, say)))


def _init(options: argparse.Namespace, cloud: Cloud) -> int:
    """Write the workflow, and list what a push of the temporary branch would set off."""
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


def _secrets(options: argparse.Namespace, cloud: Cloud) -> int:
    """Store secrets in the repository for the job, from variables of the same names, a prompt or standard input."""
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


def _status(options: argparse.Namespace, cloud: Cloud) -> int:
    """List this store's requests, or one of them."""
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


def _watch(options: argparse.Namespace, cloud: Cloud) -> int:
    """Wait for a request, and print its result as the replay would have."""
    request = cloud.requests.load(options.request or "last")
    options.junit, options.html = (path and Path(path) for path in (request.shown["junit"], request.shown["html"]))
    options.fail_on_error = request.shown["fail_on_error"]
    return conclude(options, cloud.resume(request))


def _cancel(options: argparse.Namespace, cloud: Cloud) -> int:
    """Stop a request's run, and remove its branch."""
    follower = cloud.follower(cloud.requests.load(options.request or "last"))
    with follower.tidying():
        said = follower.cancel()
    report(options, follower.request.summary, lambda _: said)
    return 0


def _cleanup(options: argparse.Namespace, cloud: Cloud) -> int:
    """Remove the branches that this store pushed and whose runs have ended."""
    removed = [request.branch for request in cloud.requests.all() if request.commit and cloud.update(request)[1]]
    left = sorted(Repository.around(cloud.project.folder, options.remote).temporary_branches())
    lines = [f"Removed {branch}." for branch in removed] or ["There is nothing of ours to remove."]
    lines += [f"Left {clean(branch)}: it is in use, or this store did not push it." for branch in left]
    report(options, lambda: {"removed": removed, "left": left}, lambda _: "\n".join(lines))
    return 0


_ACTIONS = {
    "init": _init,
    "secrets": _secrets,
    "status": _status,
    "watch": _watch,
    "cancel": _cancel,
    "cleanup": _cleanup,
}

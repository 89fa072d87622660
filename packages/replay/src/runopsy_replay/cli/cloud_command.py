"""Set up and follow replays on GitHub Actions. `runopsy replay --cloud` starts one."""

import argparse
import getpass
import os
import sys
import time
from pathlib import Path

from runopsy_core.errors import RunopsyError
from runopsy_core.settings import load_settings
from runopsy_core.store import Store
from runopsy_replay.cli import cloud_replay
from runopsy_replay.cli.cloud_replay import connect, follower_of
from runopsy_replay.cli.common import report
from runopsy_replay.cloud import triggers, variables, workflow
from runopsy_replay.cloud.access import locate
from runopsy_replay.cloud.following import APPEARS_WITHIN, Follower
from runopsy_replay.cloud.repository import BRANCH_PREFIX, Repository
from runopsy_replay.cloud.requests import Request, Requests
from runopsy_replay.views.terminal import at_terminal, clean, confirm, table


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    parsers = {}
    for name, action in _ACTIONS.items():
        own = parsers[name] = actions.add_parser(name, help=action.__doc__, description=action.__doc__)
        own.add_argument("--store", metavar="DIR", default=argparse.SUPPRESS, help="the store")
        own.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON document")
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
    return _ACTIONS[options.action](options)


def _write_workflow(repository: Repository, install: str | None) -> list[str]:
    root, path = repository.root, repository.root / workflow.PATH
    if os.path.lexists(path):
        return [f"{workflow.PATH} is there already, and is left as it is."]
    dependencies = None if install else workflow.find_dependencies(root, Path.cwd())
    try:
        hosted = locate(repository).is_hosted
    except RunopsyError:
        hosted = True  # The remote may be added later.
    if dependencies:
        install = workflow.INSTALLERS[dependencies.name]
    folder = (dependencies.parent if dependencies else Path.cwd()).relative_to(root).as_posix()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(workflow.render(install or workflow.INSTALLERS["requirements.txt"], folder, hosted=hosted))
    lines = [f"Wrote {workflow.PATH}. Commit it, and push it to the default branch."]
    if not install or (dependencies and not workflow.names_this_package(dependencies)):
        name = dependencies.name if dependencies else "requirements.txt"
        lines.append(f"Add runopsy-replay[cloud] to {name}, by its git URL or path: the job installs nothing else.")
    return lines


def _init(options: argparse.Namespace) -> int:
    """Write the workflow, and list what a push of the temporary branch would set off."""
    repository = Repository.around(Path.cwd(), options.remote)
    settings = load_settings(repository.root)
    found = triggers.find_triggers(repository.root, f"{BRANCH_PREFIX}0123456789ab")
    waiting = triggers.unacknowledged(found, settings)
    lines = _write_workflow(repository, options.install)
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


def _secrets(options: argparse.Namespace) -> int:
    """Store secrets in the repository for the job, from variables of the same names, a prompt or standard input."""
    names = list(map(variables.checked_name, options.names))
    secrets = {name: _secret(name, len(names) == 1) for name in names}
    variables.check_secrets(secrets)
    repository = Repository.around(Path.cwd(), options.remote)
    workflow.secret_names(repository.root)
    github = connect(repository)
    variables.store_secrets(github, secrets)
    added = workflow.add_secrets(repository.root, names)
    said = f"Stored {', '.join(secrets)} in {github.place.name}."
    said += f" {workflow.PATH} now passes {', '.join(added)} to the replay; commit that for your team." * bool(added)
    report(options, lambda: {"stored": list(secrets), "added_to_workflow": added}, lambda _: said)
    return 0


def _settled(follower: Follower) -> bool:
    """Bring the request up to date, and say whether its branch has served its purpose."""
    found, request = follower.refresh(), follower.request
    if found:
        return bool(found["status"] == "completed")
    return request.state in ("not_started", "no_run") or time.time() > request.made + APPEARS_WITHIN


def _update(requests: Requests, request: Request) -> tuple[Request, bool]:
    """The request as it is now, and whether its branch has just been removed."""
    if request.commit is None and request.state in ("success", "failure", "cancelled", "timed_out"):
        return request, False
    follower = follower_of(requests, request)
    removed = _settled(follower) and follower.remove_branch()
    return follower.request, removed


def _status(options: argparse.Namespace) -> int:
    """List this store's requests, or one of them."""
    requests = Requests(Store(options.store))
    chosen = [requests.load(options.request)] if options.request else requests.all()
    summaries = [_update(requests, request)[0].summary() for request in chosen]
    rows = [(summary["request"], summary["state"], summary["url"] or "") for summary in summaries]
    empty = "No requests yet. Start one with `runopsy replay --cloud`."
    report(
        options,
        lambda: summaries[0] if options.request else summaries,
        lambda colour: "\n".join(table(rows, colour=colour)) or empty,
    )
    return 0


def _watch(options: argparse.Namespace) -> int:
    """Wait for a request, and print its result as the replay would have."""
    requests = Requests(Store(options.store))
    return cloud_replay.watch(options, requests, requests.load(options.request or "last"))


def _cancel(options: argparse.Namespace) -> int:
    """Stop a request's run, and remove its branch."""
    requests = Requests(Store(options.store))
    follower = follower_of(requests, requests.load(options.request or "last"))
    with follower.tidying():
        said = follower.cancel()
    report(options, follower.request.summary, lambda _: said)
    return 0


def _cleanup(options: argparse.Namespace) -> int:
    """Remove the branches that this store pushed and whose runs have ended."""
    requests = Requests(Store(options.store))
    removed = [request.branch for request in requests.all() if request.commit and _update(requests, request)[1]]
    left = sorted(Repository.around(Path.cwd(), options.remote).temporary_branches())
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

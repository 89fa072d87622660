"""Set up and follow replays on GitHub Actions. `runopsy replay --cloud` starts one."""

import argparse
import functools

from runopsy_replay.cli.common import add_action

_ACTIONS = {
    "init": "write the workflow, and list what a push of the temporary branch would set off",
    "secrets": "store secrets in the repository, for the job",
    "status": "list this store's requests, or one of them",
    "watch": "wait for a request, and print its result as the replay would have",
    "cancel": "stop a request's run, and remove its branch",
    "cleanup": "remove the branches that this store pushed and whose runs have ended",
}


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    parsers = {}
    for name, said in _ACTIONS.items():
        own = parsers[name] = add_action(actions, name, said, functools.partial(_perform, name))
        if name in ("status", "watch", "cancel"):
            own.add_argument("request", nargs="?", metavar="ID", help="a request's id, or `last`")
        else:
            own.add_argument("--remote", metavar="NAME", help="the git remote (default: origin)")
    parsers["init"].add_argument("--install", metavar="CMD", help="how the job installs the project's dependencies")
    parsers["init"].add_argument(
        "--acknowledge", action="store_true", help="accept that the temporary branch sets off what is listed"
    )
    said = "its value comes from the variable of that name, a prompt or standard input"
    parsers["secrets"].add_argument("names", nargs="+", metavar="NAME", help=said)


def run(options: argparse.Namespace) -> int:
    return int(options.action(options))


def _perform(name: str, options: argparse.Namespace) -> int:
    from runopsy_replay.cli import cloud_actions
    from runopsy_replay.cli.cloud_replay import say
    from runopsy_replay.cloud.replaying import Cloud

    return int(getattr(cloud_actions, name)(options, Cloud(options.project, say)))

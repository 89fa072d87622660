"""The flags that send a replay to GitHub Actions."""

import argparse

from runopsy_core.errors import RunopsyError
from runopsy_replay.cli.common import add_variables

_ONLY_WITH_CLOUD = ("detach", "preview", "ref", "env", "allow_file", "request_id", "remote")


def add_cloud_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("on GitHub Actions")
    group.add_argument("--cloud", action="store_true", help="replay there, and bring the result home")
    group.add_argument("--preview", action="store_true", help="list what would be sent, and send nothing")
    group.add_argument("--detach", action="store_true", help="start it and return; `runopsy cloud watch` fetches it")
    group.add_argument("--ref", help="run this branch or tag of the remote instead of the working tree")
    add_variables(group)
    group.add_argument(
        "--allow-file", action="append", default=[], metavar="PATH", help="send a file that looks like a credential"
    )
    group.add_argument("--request-id", metavar="ID", help="a repeated command attaches to this request's run")
    group.add_argument("--remote", metavar="NAME", help="the git remote (default: origin)")


def wanted(options: argparse.Namespace) -> bool:
    stray = [name for name in _ONLY_WITH_CLOUD if getattr(options, name)]
    if stray and not options.cloud:
        raise RunopsyError(f"--{stray[0].replace('_', '-')} is for a replay on GitHub Actions; add --cloud.")
    return bool(options.cloud)

"""What the commands that write or run a bundle share."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

from runopsy_core.errors import RunopsyError
from runopsy_replay.bundles import checkout, rerunning
from runopsy_replay.bundles.bundle import Bundle
from runopsy_replay.bundles.checking import Checker
from runopsy_replay.bundles.openings import open_bundle
from runopsy_replay.bundles.render import render_intent, warnings
from runopsy_replay.bundles.reproducing import Reproducer, code_is_as_recorded
from runopsy_replay.cli.common import add_identities, add_isolation, add_yes, seek_approval
from runopsy_replay.comparing.judge_checks import describe_check, question_of
from runopsy_replay.isolation.backends import choose_isolation


def add_recipients(parser: argparse.ArgumentParser) -> None:
    said = "encrypt to this age or SSH public key, or file of keys"
    parser.add_argument("-r", "--recipient", action="append", default=[], metavar="KEY", help=said)


def add_bundle(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a .repro bundle")
    add_identities(parser)
    parser.add_argument("--database-url", metavar="URL", help="an empty Postgres database (default: a throw-away one)")
    add_isolation(parser)
    add_yes(parser)


def approved_bundle(
    options: argparse.Namespace,
    purpose: str,
    question: str,
    rerun: Sequence[str] = (),
    check: str | None = None,
    live_model: bool = False,
    files: Mapping[str, bytes] | None = None,
) -> tuple[Bundle, Reproducer, list[str]]:
    """Open the bundle, say what it will run, and ask. Returns the warnings too."""
    isolation = choose_isolation(options.isolation)
    bundle = open_bundle(options.file, options.project.store, purpose, options.identity)
    rerunning.also_rerun(bundle, rerun)
    home = checkout.find_home(bundle, options.project.folder)
    if reason := checkout.missing_program(bundle, home):
        raise RunopsyError(reason)
    warned = warnings(bundle, home, isolation)
    checker = Checker(options.project.store, options.project.folder, check, options.timeout)
    rows = []
    if command := checker.command_for(bundle, home):
        place = "with your own rights" if checker.is_trusted(bundle) else "the bundle's own, in the sandbox"
        rows.append(("Check", describe_check(command) if question_of(command) else f"{command}  ({place})"))
    if files:
        rows.append(("Your files", ", ".join(files)))
    if purpose == "repro" and rerunning.wire_steps(bundle) and (files or not code_is_as_recorded(bundle, home)):
        rows.append(("Control", "the bundle's own code may run too, offline, to see which tools your edit changed"))
    seek_approval(
        options, lambda _: render_intent(bundle, home, isolation, warned, rows, live_model=live_model), question
    )
    if check:
        checker.mark(bundle, home)
    return (
        bundle,
        Reproducer(
            home,
            isolation=isolation,
            timeout=options.timeout,
            database_url=options.database_url,
            checker=checker,
            live_model=live_model,
            files=files or {},
            sees_tool_edits=purpose == "repro",
        ),
        warned,
    )

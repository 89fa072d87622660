"""The flags that describe a fork: its change and its rules."""

import argparse
import dataclasses

from runopsy_core.errors import RunopsyError, describe_os_error
from runopsy_core.store.runs import Run
from runopsy_replay.cli.common import add_isolation, parse_json
from runopsy_replay.operations.proposing import Asked, make_spec
from runopsy_replay.planning import changes
from runopsy_replay.routing.spec import ReplaySpec

_MAX_FILE_BYTES = 100 << 20
"""As for a file in a checkpoint."""


def add_changes(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the change (with none, the step just runs live again)")
    group.add_argument("--result", metavar="JSON", help="the step returns this")
    group.add_argument("--result-from", metavar="RUN:STEP", help="the step returns what that step did")
    group.add_argument("--merge", metavar="JSON", help="the step returns its result with these keys changed")
    group.add_argument("--error", metavar="TEXT", help="the step raises this, such as 'TimeoutError: slow'")
    group.add_argument("--args", metavar="JSON", help="the step gets these arguments")
    said = "use this model from the step on; several are compared in an experiment"
    group.add_argument("--model", action="append", default=[], metavar="NAME", help=said)
    group.add_argument("--system", metavar="TEXT", help="use this system prompt from the step on")
    said = "add this to the system prompt"
    group.add_argument("--system-append", action="append", default=[], metavar="TEXT", help=said)
    said = "edit the system prompt; refused if OLD is not in it"
    group.add_argument("--system-replace", action="append", default=[], nargs=2, metavar=("OLD", "NEW"), help=said)
    group.add_argument("--message", metavar="TEXT", help="replace the user's latest message before the step")
    group.add_argument(
        "--file",
        action="append",
        default=[],
        metavar="PATH=SOURCE",
        help="the workspace's PATH has the content of SOURCE",
    )
    said = "then go on through the later turns of the run's thread, with their recorded messages"
    group.add_argument("--follow-thread", action="store_true", help=said)
    group.add_argument("--code", action="store_true", help="run today's code, not the recorded")
    group.add_argument("--resample", action="store_true", help="change nothing, and run the step live")
    group.add_argument(
        "--agent", metavar="MODULE:FUNCTION", help="continue an imported run: this is called with its conversation"
    )


def add_rules(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("rules (each may be given several times; TOOL may be a glob)")
    for flag, metavar, said in (
        ("--allow", "TOOL", "perform its new calls for real; also an endpoint, as in 'POST api.example.com/search'"),
        ("--confine", "TOOL", "run it in the copy of the workspace, with no network"),
        ("--stub", "TOOL=JSON", "give it this result, and do not perform it"),
        ("--allow-host", "HOST:PORT", "let child processes and C libraries reach this, ungated"),
        ("--allow-path", "PATH", "let the fork write here, outside its workspace"),
    ):
        group.add_argument(flag, action="append", default=[], metavar=metavar, help=said)
    group.add_argument("--repeat", action="append", default=[], metavar="STEP", help="perform this very call, once")
    group.add_argument(
        "--on-hold", type=str.lower, choices=("stop", "stub"), help="stop at a held call, or stub it and go on"
    )
    add_isolation(parser)


def _file_content(origin: str) -> bytes:
    with open(origin, "rb") as file:
        # With a size, since the source may be a pipe or a device.
        content = file.read(_MAX_FILE_BYTES + 1)
    if len(content) > _MAX_FILE_BYTES:
        raise RunopsyError(f"{origin} is over the {_MAX_FILE_BYTES >> 20} MiB that a plan holds; give a smaller file.")
    return content


def _pair(text: str, flag: str, form: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise RunopsyError(f"{flag} takes {form}, with an equals sign between them.")
    return name, value


def read_files(given: list[str]) -> list[tuple[str, bytes]]:
    """Each `--file PATH=SOURCE`, as the path and its content."""
    try:
        return [(path, _file_content(origin)) for path, origin in (_pair(it, "--file", "PATH=SOURCE") for it in given)]
    except OSError as error:
        raise RunopsyError(f"Cannot read the source of --file: {describe_os_error(error)}.") from None


def _borrowed(source: Run, place: str) -> changes.Change:
    name, _, index = place.partition(":")
    if not (name and index):
        raise RunopsyError(f"--result-from takes RUN:STEP, as in last:3, not {place!r}.")
    return changes.borrowed(source.store.load(name).find(index))


def read_changes(options: argparse.Namespace, source: Run) -> list[changes.Change]:
    found: list[changes.Change] = []
    if options.result is not None:
        found.append(changes.Result(parse_json(options.result, "--result")))
    if options.result_from is not None:
        found.append(_borrowed(source, options.result_from))
    if options.merge is not None:
        found.append(changes.Result(merge=parse_json(options.merge, "--merge") or {}))
    if options.args is not None:
        arguments = parse_json(options.args, "--args")
        if not isinstance(arguments, dict):
            raise RunopsyError("--args must be a JSON object by parameter name, as in '{\"cents\": 500}'.")
        found.append(changes.Args(**arguments))
    for text, change in (
        (options.error, changes.Error),
        (next(iter(options.model), None), changes.Model),
        (options.system, changes.System),
        (options.message, changes.Message),
    ):
        found += [] if text is None else [change(text)]
    found += [changes.System(replace=pair) for pair in options.system_replace]
    found += [changes.System(append=text) for text in options.system_append]
    found += [changes.File(path, content) for path, content in read_files(options.file)]
    flagged = ((options.code, changes.Code()), (options.resample, changes.Resample()))
    return found + [change for wanted, change in flagged if wanted]


def read_stubs(options: argparse.Namespace) -> dict[str, object]:
    stubs = dict(_pair(text, "--stub", "TOOL=JSON") for text in options.stub)
    return {name: parse_json(text, f"--stub {name}") for name, text in stubs.items()}


def read_spec(options: argparse.Namespace, source: Run, on_hold: str = "stop") -> ReplaySpec:
    named = {field.name: getattr(options, field.name) for field in dataclasses.fields(Asked)}
    named.update(stub=read_stubs(options), on_hold=options.on_hold or on_hold)
    return make_spec(options.project, source, options.at, read_changes(options, source), Asked(**named))

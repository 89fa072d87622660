"""`runopsy record -- CMD`: runs a command with the recorder attached to its Python process."""

import contextlib
import itertools
import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from runopsy_adapter import boot
from runopsy_adapter.recording.beginning import begin_run, report_fault
from runopsy_adapter.recording.launches import OFFSHOOTS, Attachment, count_offshoots
from runopsy_core.errors import RunopsyError
from runopsy_core.files.snapshots import Scanner
from runopsy_core.processes.catching_up import catching_up_for
from runopsy_core.processes.running import Ended, run_process
from runopsy_core.run.records import CommandEntry
from runopsy_core.secrets.channel import LearnedSecrets
from runopsy_core.settings import load_settings
from runopsy_core.store.layout import STORE_VARIABLE, Layout
from runopsy_core.store.writer import RunWriter
from runopsy_core.values.encoding import encode

_RUNNERS = ("uv", "poetry", "pipenv", "pdm", "hatch")
_TAKE_A_VALUE = ("-p", "--python", "--with", "--project", "--extra", "--group", "--env-file", "--package")
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")


def is_python_alone(argv: Sequence[str]) -> bool:
    """Whether all that the command does happens inside one Python process, where the gate can see it."""
    name = os.path.basename(argv[0])
    if name in _RUNNERS and argv[1:2] == ["run"]:
        rest = [
            word for before, word in itertools.pairwise(argv[1:]) if word[:1] != "-" and before not in _TAKE_A_VALUE
        ]
        return bool(rest) and (rest[0].endswith(".py") or is_python_alone(rest))
    if _PYTHON.fullmatch(name):
        return True
    try:
        with open(shutil.which(argv[0]) or argv[0], "rb") as script:
            return re.match(rb"#![^\n]*python", script.read(300)) is not None
    except OSError:
        return False


def python_program(argv: Sequence[str]) -> list[str] | None:
    """The script, or `-m` and the module, with its arguments. None for any other command."""
    if not is_python_alone(argv):
        return None
    start = next((place for place, word in enumerate(argv) if _PYTHON.fullmatch(os.path.basename(word))), None)
    if os.path.basename(argv[0]) in _RUNNERS and start is None:
        return list(itertools.dropwhile(lambda word: not word.endswith(".py"), argv)) or None
    if start is None or (start and os.path.basename(argv[0]) not in _RUNNERS):
        return [shutil.which(argv[0]) or argv[0], *argv[1:]]
    words = list(itertools.dropwhile(re.compile(r"-[bBdOqsuv]+$").match, argv[start + 1 :]))
    return words if words and (words[0][:1] != "-" or (words[0] == "-m" and words[1:])) else None


def _isolating_flag(argv: Sequence[str]) -> str | None:
    """The option, on the command line or in a script's first line, with which Python ignores PYTHONPATH or `site`."""
    if not is_python_alone(argv):
        return None
    words = list(argv)
    with contextlib.suppress(OSError), open(shutil.which(argv[0]) or argv[0], "rb") as script:
        if (line := script.readline(300)).startswith(b"#!"):
            words = [*os.fsdecode(line[2:]).split(), *argv]
    start = next((place for place, word in enumerate(words) if _PYTHON.fullmatch(os.path.basename(word))), len(words))
    for option in itertools.takewhile(lambda word: word.startswith("-"), words[start + 1 :]):
        if found := re.match(r"-[bBdiOPqRsuvx]*([IES])", option):
            return found[1]
    return None


class RecordOrder(NamedTuple):
    """What to record, and how."""

    argv: Sequence[str]
    store: Layout
    workspace: str | None
    checkpoints: str
    hashes_only: bool
    echo: IO[str] | None
    """None where the standard output is closed."""
    tags: Mapping[str, str] = {}

    def run(self, environment: Mapping[str, str], **options: Any) -> Ended:
        keeps_output = self.echo is not None
        return run_process(
            self.argv,
            env=environment,
            echo=self.echo,
            foreground=True,
            capture_output=keeps_output,
            inherits=True,
            **options,
        )


def command_entry(order: RecordOrder, *, gateway: bool) -> CommandEntry:
    alone = is_python_alone(order.argv) and not gateway
    return CommandEntry(kind="command", argv=encode(list(order.argv)), cwd=os.getcwd(), alone=alone)


def attachment(
    order: RecordOrder, writer: RunWriter, scanner: Scanner | None, start: str | None, folder: str
) -> Attachment:
    return Attachment(
        store=str(order.store.path),
        run=writer.id,
        cwd=os.getcwd(),
        hashes_only=order.hashes_only,
        start=start,
        workspace=scanner.root if scanner else None,
        every_step=order.checkpoints == "steps",
        tags=dict(order.tags),
        learned=folder,
        catching_up=None,
    )


def begin_command(order: RecordOrder, *, gateway: bool = False) -> tuple[RunWriter, Scanner | None, str | None]:
    argv = order.argv
    if shutil.which(argv[0]) is None:
        hint = f"`runopsy record -- python {argv[0]}`" if argv[0].endswith(".py") else "the spelling and PATH"
        raise RunopsyError(f"There is no program {argv[0]!r} to run; try {hint}.")
    entry = command_entry(order, gateway=gateway)
    begun = begin_run(
        order.store,
        "command",
        load_settings(entry["cwd"]),
        title=argv[0] if order.hashes_only else shlex.join(argv).encode(errors="replace").decode(),
        entry=entry,
        workspace=order.workspace,
        checkpoints=order.checkpoints,
        hashes_only=order.hashes_only,
        gateway=gateway,
    )
    begun[0].tag(dict(order.tags))
    return begun


def record_command(order: RecordOrder, other_clients: Sequence[str] = ()) -> tuple[str, int]:
    """Returns the run's id and the command's exit code. `other_clients` are programs that a wrapper runs as well."""
    if flag := _isolating_flag(order.argv):
        raise RunopsyError(
            f"Python started with -{flag} does not load the recorder, so the command was not run; start it without "
            f"-{flag}. For a script whose first line has that flag, name its Python before it."
        )
    writer, scanner, start = begin_command(order)
    environment = {**os.environ, STORE_VARIABLE: str(order.store.path)}
    with (
        tempfile.TemporaryDirectory(prefix="runopsy-") as folder,
        contextlib.closing(LearnedSecrets(Path(folder))) as learned,
        catching_up_for(order.echo) as catching_up,
    ):
        argument = json.dumps(
            {**attachment(order, writer, scanner, start, folder), "catching_up": catching_up and catching_up.asking}
        )
        launches = "" if is_python_alone(order.argv) else folder
        environment = boot.attaching(environment, "runopsy_adapter.recording.attached", argument, launches=launches)
        ended = order.run(environment, catching_up=catching_up)
        learned.teach(writer.redactor)
    unseen = None
    if not (writer.folder / "attached").exists():
        unseen = "the recorder found no Python process to attach to, so no call was recorded"
        print("runopsy: the command started no Python process that could be recorded.", file=sys.stderr)
    elif other_clients:
        unseen = f"the command also names {', '.join(other_clients)}, whose requests only `record --gateway` sees"
    return end_command(writer, ended, unseen)


def end_command(writer: RunWriter, ended: Ended, gap: str | None) -> tuple[str, int]:
    try:
        writer.reopen()
        if offshoots := count_offshoots(writer.folder):
            writer.note(OFFSHOOTS, offshoots)
        if gap:
            writer.gap(gap)
        if ended.truncated:
            writer.gap("only the end of the standard output was kept")
        if ended.outlived:
            writer.gap("a process outlived the command, and what it printed after that was not kept")
        writer.end(ended.status, output=ended.stdout, exit_code=ended.exit_code)
    except OSError as error:
        report_fault(writer, error)
    finally:
        writer.close()
    if ended.echo_failure:
        cause = ended.echo_failure.strerror
        print(f"runopsy: the output could not be written ({cause}); `runopsy show` has it.", file=sys.stderr)
    return writer.id, ended.exit_code or int(ended.echo_failure is not None)

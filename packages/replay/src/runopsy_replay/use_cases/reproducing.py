"""Run a bundle against this checkout."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from runopsy_core.errors import RunopsyError
from runopsy_core.run.records import Divergence
from runopsy_replay.bundles import checkout, rerunning
from runopsy_replay.bundles.bundle import Bundle
from runopsy_replay.bundles.checking import Checker
from runopsy_replay.bundles.edited_files import edited_since
from runopsy_replay.bundles.encryption import IDENTITY_VARIABLE
from runopsy_replay.bundles.openings import open_bundle
from runopsy_replay.bundles.regression import emit_test
from runopsy_replay.bundles.render import caveats, render_intent, render_reproduction, warnings
from runopsy_replay.bundles.reproducing import EXIT_CODES, Reproducer, Reproduction, code_is_as_recorded
from runopsy_replay.comparing.judge_checks import describe_check, question_of
from runopsy_replay.isolation.backends import choose_isolation
from runopsy_replay.operations.project import Project
from runopsy_replay.operations.requests import Checked, Count, Isolated, Option, Yes
from runopsy_replay.text import typed
from runopsy_replay.text.terminal import Console
from runopsy_replay.use_cases.exchanging import Identities
from runopsy_replay.use_cases.forking import read_sources
from runopsy_replay.use_cases.results import Outcome


class BundleRequest(Isolated):
    bundle: Annotated[Path, Option("a .repro bundle", "FILE", is_positional=True)]
    identity: Identities = []
    database_url: Annotated[str | None, Option("an empty Postgres database (default: a throw-away one)", "URL")] = None
    yes: Yes = False


_RERUN = "run this tool's body, and use what it returns in place of the recorded result"
_FILE = "the workspace's PATH has the content of SOURCE; for a fix in a file that is not code, such as a prompt"
_LIVE = "perform the model requests and reads that the bundle cannot answer, as after an edit of a prompt or a tool"
_EMIT = "also write a pytest test that fails until the fix (default: into tests/)"


class ReproRequest(Checked, BundleRequest):
    stub: Annotated[dict[str, Any], Option("the result of a call that the fix adds", "TOOL=JSON", typed.json_pair)] = {}
    rerun: Annotated[list[str], Option(_RERUN, "TOOL")] = []
    file: Annotated[dict[str, Path], Option(_FILE, "PATH=SOURCE", typed.pair)] = {}
    live_model: Annotated[bool, Option(_LIVE)] = False
    max_tokens: Annotated[Count | None, Option("with a live model, the most that it may use", "N", typed.count)] = None
    emit_test: Annotated[str | None, Option(_EMIT, "PATH", alone="")] = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReproResult(Outcome):
    verdict: str
    reason: str
    signature: Any
    found: Any
    divergence: Divergence | None
    warnings: list[str]
    test: Path | None
    errors: str = dataclasses.field(repr=False)
    """What the program wrote to standard error."""


class ApprovedBundle(NamedTuple):
    bundle: Bundle
    reproducer: Reproducer
    warnings: list[str]


def approved_bundle(
    project: Project,
    request: BundleRequest,
    console: Console,
    purpose: str,
    question: str,
    *,
    rerun: Sequence[str] = (),
    check: str | None = None,
    live_model: bool = False,
    files: Mapping[str, bytes] | None = None,
) -> ApprovedBundle:
    """Open the bundle, say what it will run, and ask."""
    isolation = choose_isolation(request.isolation)
    bundle = open_bundle(request.bundle, project.store, purpose, request.identity)
    rerunning.also_rerun(bundle, rerun)
    home = checkout.find_home(bundle, project.folder)
    if reason := checkout.missing_program(bundle, home):
        raise RunopsyError(reason)
    warned = warnings(bundle, home, isolation)
    checker = Checker(project.store, project.folder, check, request.timeout)
    rows = []
    if command := checker.command_for(bundle, home):
        place = "with your own rights" if checker.is_trusted(bundle) else "the bundle's own, in the sandbox"
        rows.append(("Check", describe_check(command) if question_of(command) else f"{command}  ({place})"))
    if files:
        rows.append(("Your files", ", ".join(files)))
    if purpose == "repro" and rerunning.wire_steps(bundle) and (files or not code_is_as_recorded(bundle, home)):
        rows.append(("Control", "the bundle's own code may run too, offline, to see which tools your edit changed"))
    console.approve(lambda _: render_intent(bundle, home, isolation, warned, rows, live_model=live_model), question)
    if check:
        checker.mark(bundle, home)
    reproducer = Reproducer(
        home,
        isolation=isolation,
        timeout=request.timeout,
        database_url=request.database_url,
        checker=checker,
        live_model=live_model,
        files=files or {},
        sees_tool_edits=purpose == "repro",
    )
    return ApprovedBundle(bundle, reproducer, warned)


def repro(project: Project, request: ReproRequest, console: Console) -> ReproResult:
    files = read_sources(request.file)
    if request.max_tokens and not request.live_model:
        raise RunopsyError("An offline repro uses no tokens; add --live-model, or leave --max-tokens out.")
    bundle, reproducer, warned = approved_bundle(
        project,
        request,
        console,
        "repro",
        "Run this bundle?",
        rerun=request.rerun,
        check=request.check_command,
        live_model=request.live_model,
        files=files,
    )
    reproducer.stubs, reproducer.max_tokens = request.stub, request.max_tokens
    with reproducer:
        result = reproducer.reproduce(bundle)
    test, said = (None, "") if request.emit_test is None else _write_test(request, bundle, reproducer, result)
    same_code = code_is_as_recorded(bundle, reproducer.home) and not files
    edited = [path for path in edited_since(bundle, reproducer.home) if path not in map(os.path.normpath, files)]
    mocked = [] if same_code else rerunning.mocked_tools(bundle)
    return ReproResult(
        verdict=result.verdict,
        reason=result.reason,
        signature=result.expected,
        found=result.found,
        divergence=result.divergence,
        warnings=[*warned, *caveats(result, same_code=same_code)],
        test=test,
        errors=result.errors,
        text=render_reproduction(result, mocked, edited, same_code=same_code) + said,
        exit_code=2 if request.emit_test is not None and test is None else EXIT_CODES[result.verdict],
    )


def _write_test(
    request: ReproRequest, bundle: Bundle, reproducer: Reproducer, result: Reproduction
) -> tuple[Path | None, str]:
    """Only a test that fails while the bug is there."""
    if result.expected is None:
        cure = "for a wrong answer, give a --check or --judge that fails on it"
        return None, f"\nNo test was written: the bundle holds no failure, so it could never fail; {cure}."
    if result.verdict not in ("reproduced", "passed"):
        return None, "\nNo test was written: this replay does not show the bundle's failure."
    flags = request.words("stub", "rerun", "live_model", "max_tokens")
    flags += [f"--file={path}={os.path.relpath(source, reproducer.home)}" for path, source in request.file.items()]
    checker = reproducer.checker
    if checker and checker.is_trusted(bundle) and (check := checker.command_for(bundle, reproducer.home)):
        flags.append(f"--check={check}")  # So that it runs alike in a teammate's store.
    destination = Path(request.emit_test) if request.emit_test else None
    test, expires = emit_test(bundle, request.bundle, reproducer.home, destination, flags), bundle.manifest["expires"]
    said = f"\nWrote {test}." + f" It needs the bundle, which expires at {expires}." * bool(expires)
    return test, said + f" Set {IDENTITY_VARIABLE} where it runs, as it holds no key." * bool(request.identity)

"""One use of `runopsy fix`: from what the user typed to a plan, and from an approved plan to its results."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runopsy_core.errors import Refused, RunopsyError
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.settings import Settings
from runopsy_core.store.blobs import content_digest
from runopsy_core.store.runs import Run, Store
from runopsy_core.values.trees import preview
from runopsy_replay.asking.credentials import NO_MODEL, Access, find_access
from runopsy_replay.asking.models import AskedModel, check_client
from runopsy_replay.comparing.judge_checks import describe_check
from runopsy_replay.fix import deliverables, intake, recordings, resuming
from runopsy_replay.fix.config import guess_test_command, read_config
from runopsy_replay.fix.dialogue import Work
from runopsy_replay.fix.pipeline import run_stages
from runopsy_replay.fix.request import NOTES_FILE, STAGES, FixRequest, Repro, StagePaused
from runopsy_replay.fix.results import FixReport, Results
from runopsy_replay.fix.workspace import open_workspace
from runopsy_replay.isolation import bubblewrap
from runopsy_replay.operations.project import Project


def _read_bug(
    project: Project, bug: str, command: str | None, files: Sequence[str], root: str
) -> tuple[str, Repro | None]:
    given = None if command is None else intake.command_repro(command, root, project.folder, files)
    if files and given is None:
        raise RunopsyError("--repro-file names a file of the repro command; add --repro-cmd CMD.")
    if run := intake.named_run(bug, project.store):
        report = f"Run {run.id}" if given and run.status != "failed" else recordings.run_report(run)
        return report, given or Repro(run=run.id)
    if recordings.is_bundle(bug):
        path = os.path.realpath(bug)
        repro = Repro(bundle=path, outside=[(path, content_digest(Path(path).read_bytes()))])
        return f"The failure captured in {os.path.basename(path)}", given or repro
    return intake.read_report(bug), given


def _read_wrong_answer(project: Project, bug: str, check: str, root: str) -> tuple[str, Repro]:
    if run := intake.named_run(bug, project.store):
        report, repro = f"The run of {run.header.title} gave {preview(run.output_tree, 2000)}", Repro(run=run.id)
    elif recordings.is_bundle(bug):
        report, found = _read_bug(project, bug, None, (), root)
        repro = found or Repro()
    else:
        raise RunopsyError("--check judges a run or a .repro file; for a bug in words, give --repro-cmd CMD.")
    scripts = [path for path in intake.named_paths(check, str(project.folder)) if path.endswith((".py", ".sh"))]
    outside = [(path, content_digest(Path(path).read_bytes())) for path in scripts if os.path.isfile(path)]
    fields = {"check": check, "folder": os.path.relpath(project.folder, root), "outside": repro.outside + outside}
    return f"{report}, which fails the check {describe_check(check)}", repro.model_copy(update=fields)


def _read_notes(settings: Settings, folder: Path, name: str, root: str) -> str:
    path = (folder / name).resolve()
    if path.is_file() and path.is_relative_to(root):
        return re.sub(r"<!--.*?(?:-->|\Z)", "", intake.read_for_model(path), flags=re.DOTALL).strip()
    if name not in ("", NOTES_FILE):
        raise settings.problem(f"`notes` in [fix] names {name}, which is not a file in the repository")
    return ""


def make_request(
    project: Project,
    bug: str,
    *,
    repro_command: str | None,
    repro_files: Sequence[str],
    check: str | None = None,
    good: str | None,
    allow_paths: Sequence[str],
    flags: dict[str, object],
    **fields: Any,
) -> FixRequest:
    root, settings = intake.find_root(project.folder), project.settings
    head, config = intake.resolve_commit(root, "HEAD"), read_config(settings, flags)
    folder = settings.path.parent.resolve() if settings.path else Path(root)
    config = config.model_copy(update={"test": config.test or guess_test_command(folder)})
    for command in (config.test, config.setup, config.build):
        intake.named_paths(command, root)
    good = good and intake.resolve_commit(root, good)
    intake.check_history(root, head, good, config.max_commits)
    paths = [os.path.realpath(path) for path in allow_paths]
    for path in paths:
        if not os.path.exists(path) or os.path.commonpath([path, root]) in (path, root):
            raise RunopsyError(f"--allow-path {path} must exist, and lie apart from the repository; name another.")
    if check and (repro_command or repro_files):
        raise RunopsyError("Give --check to judge a recording, or --repro-cmd to run a test; not both.")
    report, repro = (
        _read_wrong_answer(project, bug, check, root)
        if check
        else _read_bug(project, bug, repro_command, repro_files, root)
    )
    return FixRequest(
        root=root,
        head=head,
        report=report,
        repro=repro,
        good=good or None,
        config=config,
        folder=os.path.relpath(folder, root),
        notes=_read_notes(settings, folder, config.notes, root),
        allow_paths=paths,
        **fields,
    )


def default_folder(store: Store, request: FixRequest) -> Path:
    return store.path / "fixes" / request.key


@dataclass
class FixJob:
    """All that the user approves."""

    request: FixRequest
    store: Store
    redactor: Redactor
    access: Access | None
    source: Run | None
    """The run to resume."""
    redo: str | None
    out: Path
    uncommitted: list[str]
    recording: recordings.RecordedFailure | None
    """The run or bundle that is the repro."""


def plan_job(project: Project, request: FixRequest, *, redo: str | None, fresh: bool, out: Path | None) -> FixJob:
    """Checks all that can be checked before anything runs."""
    if redo and not request.reaches(redo):
        raise RunopsyError(f"--from {redo} comes after --until {request.until}; the order is {', '.join(STAGES)}.")
    store = project.store
    runs = resuming.earlier_runs(store, request)
    resuming.check_idle(store, runs)
    source = None if fresh else resuming.furthest_run(store, runs)
    done = resuming.finished(source)
    for name in STAGES[1 if request.repro else 0 : STAGES.index(redo or STAGES[0])]:
        if done.get(name, {}).get("status") != "ok":
            raise RunopsyError(f"--from {redo} needs the result of {name}, and there is none yet; leave --from out.")
    redactor, access = project.settings.redactor(), None
    if request.repro is None or request.reaches("localize"):
        access = find_access(Path(request.root, request.folder), request.config.model, redactor)
    if access:
        check_client(access)
    elif request.repro is None and "reconstruct" not in done:
        raise RunopsyError(f"{NO_MODEL}; or give the test yourself with --repro-cmd CMD.")
    if access and request.reaches("fix") and not request.config.test:
        raise RunopsyError("A patch is checked against the test suite; give --test-cmd CMD, or `test` in [fix].")
    if not request.sandboxed and (request.repro is None or (access and request.reaches("fix"))):
        cause = bubblewrap.problem() or "Leave --isolation guard out"
        raise Refused(
            f"What a model writes runs only in the sandbox. {cause}; or use --repro-cmd and --until localize."
        )
    request = request.model_copy(update={"model": access.model if access else request.config.model})
    out = out.absolute() if out else default_folder(store, request)
    if out.exists() and not out.is_dir():
        raise RunopsyError(f"--output {out} is a file; name a folder.")
    recording = (
        recordings.RecordedFailure(request.repro, store) if request.repro and not request.repro.command else None
    )
    return FixJob(request, store, redactor, access, source, redo, out, intake.uncommitted(request.root), recording)


def run_job(job: FixJob, announce: Callable[[str], None]) -> tuple[FixReport, Results]:
    """Only once its plan is approved."""
    request, store, stopped = job.request, job.store, None
    results: Results = {}
    resuming.sweep(store)
    run_id = None
    try:
        with (
            resuming.recording(store, request, job.redactor, job.source, job.redo, results) as run_id,
            open_workspace(request, store, run_id, job.redactor, online=True) as workshop,
        ):
            try:
                run_stages(
                    Work(request, workshop, AskedModel(job.access, job.redactor, request.config.model_timeout)),
                    results,
                    announce,
                )
            finally:
                deliverables.write_files(job.out, request, results, workshop)
    except StagePaused as stop:
        stopped = f"{stop} The same command resumes, and repeats nothing that is finished."
    return deliverables.describe(run_id, results, job.out, stopped), results


def export(project: Project, run: Run, request: FixRequest, out: Path | None) -> tuple[FixReport, Results]:
    """Write the files of a finished run of the pipeline, or of a fork of one. Nothing is run but git."""
    results, folder = resuming.finished(run), out.absolute() if out else run.store.path / "fixes" / run.id
    with open_workspace(request, run.store, run.id, project.settings.redactor(), online=False) as workshop:
        deliverables.write_files(folder, request, results, workshop)
    return status(run, folder)


def status_of(project: Project, request: FixRequest | None, out: Path | None) -> tuple[FixReport, Results]:
    """Where a bug stands or, with no request, the last one."""
    store = project.store
    runs = resuming.earlier_runs(store, request)
    if request and not runs and not (request.repro and request.repro.command):
        runs = resuming.runs_with_report(store, request)
    run = resuming.furthest_run(store, runs)
    asked = run and resuming.request_of(run)
    return status(run, out or (default_folder(store, asked) if asked else None))


def status(run: Run | None, folder: Path | None) -> tuple[FixReport, Results]:
    results = resuming.finished(run)
    document = deliverables.describe(run.id if run else None, results, folder)
    if run is not None and run.status != "ok":
        state = "stopped" if run.status == "failed" else run.status
        document |= {"status": state, "message": run.error["message"] if state == "stopped" and run.error else None}
        document["stages"] |= {name: state for name in resuming.stage_steps(run) if name not in results}
    return document, results

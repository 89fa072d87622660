"""The plan and the result of `runopsy fix`, as text."""

from runopsy_replay.asking.models import MAX_REPLY_TOKENS
from runopsy_replay.comparing.judge_checks import describe_check
from runopsy_replay.fix.dialogue import MAX_READS
from runopsy_replay.fix.job import FixJob
from runopsy_replay.fix.request import STAGES, Repro
from runopsy_replay.fix.results import FixReport, Results, StageResult
from runopsy_replay.fix.resuming import finished
from runopsy_replay.text.ranges import some
from runopsy_replay.text.terminal import bullet, clean, table


def _repro(repro: Repro) -> str:
    if not repro.command:
        judged = f", and judge it by {describe_check(repro.check)}, with your own rights" if repro.check else ""
        return f"replay {repro.bundle or f'run {repro.run}'} offline{judged}"
    pinned = [path for path, _ in repro.pinned]
    return f"run `{repro.command}`" + (f", with today's {some(pinned, 4)} at every commit" if pinned else "")


def _program(job: FixJob) -> str:
    """A bundle may come from a stranger, so the plan says what it starts."""
    if job.recording is None:
        return ""
    from runopsy_replay.bundles.render import program

    return program(job.recording.bundle)


def _stage_rows(job: FixJob) -> list[tuple[str, str, str]]:
    request, config = job.request, job.request.config
    talk = f"at most {config.attempts + MAX_READS} model calls"
    start = f"from {request.good[:10]}" if request.good else f"the last {config.max_commits} commits at most"
    said = {
        "reconstruct": _repro(request.repro) if request.repro else f"write a test and its command, and run it; {talk}",
        "bisect": f"{start}; at most {config.max_probes} probes, then {config.rechecks} re-checks",
        "localize": f"name the file and line; {talk}",
        "fix": f"{config.candidates} candidates, {request.jobs} running at a time; "
        f"at most {config.candidates * (1 + MAX_READS)} model calls",
    }
    kept = {*finished(job.source)} & {*STAGES[: STAGES.index(job.redo)]} if job.redo else finished(job.source)
    rows = []
    for name in filter(request.reaches, STAGES):
        if name in kept:
            rows.append((name, "reuse", f"unless its inputs have changed; else {said[name]}"))
        elif job.access is None and name in ("localize", "fix"):
            rows.append((name, "stop", "it needs a model, and none is set up"))
        else:
            rows.append((name, "run", said[name]))
    return rows


def _caveats(job: FixJob) -> list[str]:
    request, found = job.request, []
    if job.access and job.access.is_local_agent:
        found.append(
            f"Warning: no key was found, so the logged-in `{job.access.client}` is used. It runs outside the sandbox "
            "with your settings, counts against your subscription, and has no ceiling on tokens. Set a key to avoid it."
        )
    if job.access:
        found.append(
            "The report, the notes, failures and committed files are sent to the model, with secrets redacted."
        )
    if not request.sandboxed:
        found.append("There is no sandbox: the commands run with your rights, as under `git bisect run`.")
    if request.allow_paths:
        found.append(f"Every command may write to {some(request.allow_paths, 4)}.")
    if job.uncommitted:
        found.append(f"Commits are tested, not your uncommitted changes to {some(job.uncommitted, 4)}.")
    if request.repro and not request.repro.command:
        found.append(
            "The recording gives the answers and the data files, so only a change to source code can be found."
        )
    return found


def render_fix_plan(job: FixJob, colour: bool = False) -> str:
    request, config = job.request, job.request.config
    offline = "no network" if request.sandboxed else "not sandboxed"
    facts = [
        ("Set-up", config.setup and f"`{config.setup}` in each worktree, WITH network, {config.setup_timeout:g} s"),
        ("Build", config.build and f"`{config.build}` in each worktree, {offline}, {config.setup_timeout:g} s"),
        ("Replays", _program(job)),
        ("Repro", f"{offline}, {config.repro_timeout:g} s"),
        ("Suite", config.test and request.reaches("fix") and f"`{config.test}`, {offline}, {config.test_timeout:g} s"),
        ("Model", f"{job.access}; {MAX_REPLY_TOKENS:,} tokens a reply" if job.access else "none"),
        ("Resumes", job.source and f"run {job.source.id}"),
        ("Writes", f"{job.out}; commands run in a private clone"),
    ]
    lines = [f"Fix at {request.head[:10]}: {clean(request.report.partition(chr(10))[0][:80])}", ""]
    lines += [*table(_stage_rows(job), indent="  ", colour=colour, wrap=True), ""]
    lines += table([fact for fact in facts if fact[1]], wrap=True)
    if caveats := _caveats(job):
        lines += ["Caveats", *(bullet("!", caveat) for caveat in caveats)]
    return job.redactor.text("\n".join(lines))


def _found(name: str, document: FixReport, result: StageResult) -> str:
    if name == "reconstruct":
        return f"`{document['repro_command']}` fails on HEAD" if document["repro_command"] else "it fails on HEAD"
    if name == "bisect":
        culprit = result["culprit"]
        return f"first bad commit {culprit['commit'][:10]} {culprit['subject']} ({document['probes']} probes)"
    if name == "localize":
        return f"{result['file']}:{result['line']}  {result.get('text', '').strip()}"
    return f"candidate {document['winner']} is the smallest that passed both gates"


def render_fix(document: FixReport, results: Results, colour: bool = False) -> str:
    if document["run"] is None:
        return "Nothing has been run for this yet; start with `runopsy fix BUG`."
    rows = [
        (name, state, _found(name, document, results[name]) if state == "ok" else "")
        for name, state in document["stages"].items()
    ]
    lines = [f"Run {document['run']}", *table(rows, indent="  ", colour=colour)]
    if document["candidates"]:
        tried = [(row["number"], row["outcome"], row["reason"]) for row in document["candidates"]]
        lines += ["", "Candidates", *table(tried, indent="  ", wrap=True)]
    if document["files"]:
        lines += ["", "Files", *(f"  {clean(path)}" for path in list(document["files"].values())[-8:])]
    if document["message"]:
        lines += ["", clean(document["message"])]
    if document["patch"]:
        lines += ["", "Read the patch, then `git apply` it at the top of the repository."]
    return "\n".join(lines)

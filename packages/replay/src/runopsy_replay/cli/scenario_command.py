"""Scenario packs: tasks with faults and a verifier, played by agents or people in the sandbox."""

import argparse
import importlib.util
import os
import shlex
import sys
from pathlib import Path

from runopsy_core import disk
from runopsy_core.errors import RunopsyError, needs_extra
from runopsy_core.store.runs import Store
from runopsy_replay.cli.common import add_action, add_yes, console, prose_stream, report
from runopsy_replay.cli.drill_flags import add_hosting, add_remote, hosting_from
from runopsy_replay.cli.request_flags import add_flags
from runopsy_replay.drills.remote import RemoteHost
from runopsy_replay.isolation.inner_network import relay_addresses
from runopsy_replay.operations.requests import Spread
from runopsy_replay.scenarios import attempts, matrix, packs
from runopsy_replay.scenarios.attempts import Agent, AttemptResult
from runopsy_replay.scenarios.definition import load_scenario
from runopsy_replay.scenarios.export import export_results
from runopsy_replay.scenarios.local_terminal import play_here
from runopsy_replay.scenarios.person import new_session_id
from runopsy_replay.scenarios.render import render_matrix_plan, render_scores
from runopsy_replay.scenarios.scaffold import new_scenario
from runopsy_replay.text.progress import progress
from runopsy_replay.text.terminal import clean, table
from runopsy_replay.text.typed import count
from runopsy_replay.workers import open_workers


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    new = add_action(actions, "new", "make a scenario to edit", _new)
    new.add_argument("folder", type=Path, metavar="FOLDER")
    new.add_argument("--from", dest="run", metavar="RUN", help="start from this run's workspace")
    new.add_argument("--at", metavar="STEP", help="as it was when this step began (default: at its end)")
    add = add_action(actions, "add", "pin a pack from a path or a git URL", _add)
    add.add_argument("source", metavar="SOURCE")
    add.add_argument("--ref", help="a branch, tag or commit")
    add.add_argument("--name", help="default: the source's last part")
    listing = add_action(actions, "list", "list the known scenarios", _list)
    listing.add_argument("--results", action="store_true", help="print the table of all kept results instead")
    listing.add_argument("--session", metavar="ID", help="only this session's result")
    validate = add_action(actions, "validate", "check scenarios' files; nothing runs", _validate)
    test = add_action(actions, "test", "prove that each verifier fails before the solution and passes after", _test)
    play = add_action(actions, "play", "try a scenario yourself, in a shell", _play)
    matrix_run = add_action(actions, "run", "play scenarios x variants x models x attempts", _run)
    matrix_run.add_argument("--agent", required=True, help="module:function, or a command that prints one JSON result")
    matrix_run.add_argument("--model", action="append", default=[], metavar="NAME", help="may be given several times")
    matrix_run.add_argument("--attempts", type=count, default=1, metavar="N", help="for each combination")
    matrix_run.add_argument(
        "--allow-host", action="append", default=[], metavar="HOST:PORT", help="besides the providers'"
    )
    add_yes(matrix_run)
    add_hosting(add_action(actions, "serve", "host drills that people reach with ssh", _serve))
    remote = add_action(actions, "remote", "try a scenario on another machine, and bring the result home", _remote)
    add_remote(remote)
    export = add_action(actions, "export", "write the kept results and people's transcripts to a folder", _export)
    export.add_argument("folder", type=Path, metavar="FOLDER")
    # How `remote` names the result that it will fetch. It prints the table itself.
    play.add_argument("--session", help=argparse.SUPPRESS)
    remote.set_defaults(session=None)
    for each in (play, remote):
        each.add_argument("--trainee", metavar="NAME", help="who plays, for the results")
    for each in (play, remote, matrix_run):
        each.add_argument(
            "-o", "--output", type=Path, metavar="FILE", help="also append the results here, as JSON Lines"
        )
    for each in (validate, test, play, remote, matrix_run):
        each.add_argument(
            "targets",
            nargs=1 if each in (play, remote) else "*",
            metavar="SCENARIO",
            help="a folder, a pack or a scenario's name",
        )
    for each in (test, play, remote, matrix_run):
        each.add_argument("--variant", action="append", default=[], metavar="NAME", help="only this variant")
    for each in (test, matrix_run):
        add_flags(each, Spread)


def run(options: argparse.Namespace) -> int:
    return int(options.action(options, options.project.store))


def _new(options: argparse.Namespace, store: Store) -> int:
    source = store.load(options.run) if options.run else None
    new_scenario(options.folder, source, source.find(options.at).index if source and options.at else options.at)
    said = f"Made {options.folder}. Edit it, then run `runopsy scenario test {shlex.quote(str(options.folder))}`."
    report(options, lambda: {"folder": str(options.folder)}, lambda _: said)
    return 0


def _add(options: argparse.Namespace, store: Store) -> int:
    name, entry = packs.add_pack(options.project, options.source, options.name, options.ref)
    report(
        options,
        lambda: {"name": name, **entry},
        lambda _: f"Pinned {clean(name)} at {entry['pin'][:12]} in {packs.PINS}.",
    )
    return 0


def _list(options: argparse.Namespace, store: Store) -> int:
    if options.results or options.session:
        results = matrix.read_results(matrix.results_path(store))
        return _report_results(options, [r for r in results if options.session in (None, r.get("session"))])
    known = [(pack, load_scenario(folder)) for pack, folder in packs.known_scenarios(options.project)]
    documents = [
        {
            "pack": pack,
            "name": s.name,
            "version": s.version,
            "variants": [*s.definition.variants],
            "services": [*s.definition.services],
        }
        for pack, s in known
    ]
    rows = [
        (pack, s.name, ", ".join(s.definition.variants), " ".join(s.definition.task.split())[:50]) for pack, s in known
    ]
    report(options, lambda: documents, lambda _: "\n".join(table(rows)))
    return 0


def _validate(options: argparse.Namespace, store: Store) -> int:
    problems, folders = [], packs.find_scenarios(options.project, options.targets)
    for folder in folders:
        try:
            load_scenario(folder)
        except RunopsyError as error:
            problems.append(str(error))
    if problems:
        raise RunopsyError("\n".join(problems))
    report(options, lambda: {"valid": [folder.name for folder in folders]}, lambda _: f"{len(folders)} valid.")
    return 0


def _test(options: argparse.Namespace, store: Store) -> int:
    planned = matrix.plan_attempts(options.project, options.targets, options.variant, ["reference"])
    with open_workers(options.jobs, options.scheduler) as workers:
        results = matrix.play_all(planned, workers, progress, [], attempts.reference_attempt)
    passed = [result["outcome"] == "passed" for result in results]
    rows = [
        (r["scenario"], r["variant"], "ok" if ok else "failed", r["reason"])
        for r, ok in zip(results, passed, strict=True)
    ]
    report(
        options,
        lambda: {"ok": all(passed), "results": results},
        lambda colour: "\n".join(table(rows, colour=colour, wrap=True)),
    )
    return int(not all(passed))


def _run(options: argparse.Namespace, store: Store) -> int:
    planned = matrix.plan_attempts(
        options.project, options.targets, options.variant, options.model or [""], options.attempts
    )
    hosts = list(dict.fromkeys([*attempts.provider_hosts(), *options.allow_host]))
    relay_addresses(hosts)
    files = matrix.agent_files(options.project.folder, store, planned[0].hidden) if options.scheduler else None
    agent = Agent(options.agent, str(options.project.folder), tuple(hosts), files)
    console(options).approve(lambda _: render_matrix_plan(planned, agent))
    paths = _result_paths(options, store)
    with open_workers(options.jobs, options.scheduler) as workers:
        results = matrix.play_all(planned, workers, progress, paths, attempts.agent_attempt, agent)
    _report_results(options, results)
    return int(any(result["outcome"] == "broken" for result in results))


def _play(options: argparse.Namespace, store: Store) -> int:
    attempt = matrix.plan_for_person(options.project, options.targets[0], options.variant)
    paths = _result_paths(options, store)
    result = play_here(attempt, prose_stream(options))
    result["session"], result["trainee"] = options.session or new_session_id(), options.trainee
    return _keep_and_compare(options, result, paths)


def _remote(options: argparse.Namespace, store: Store) -> int:
    paths = _result_paths(options, store)
    host = RemoteHost(options.host, options.ssh, options.runopsy, options.folder)
    result = host.play(options.targets[0], options.variant, prose_stream(options))
    result["trainee"] = options.trainee
    return _keep_and_compare(options, result, paths)


def _result_paths(options: argparse.Namespace, store: Store) -> list[Path]:
    """Made before play begins, so that nobody's work is lost to a path that cannot be written."""
    _ = store.key
    paths = [matrix.results_path(store), *filter(None, [options.output])]
    for path in paths:
        os.close(disk.open_for_append(path))
    return paths


def _keep_and_compare(options: argparse.Namespace, result: AttemptResult, paths: list[Path]) -> int:
    matrix.keep_result(result, paths)
    if not options.session:
        _report_results(options, [r for r in matrix.read_results(paths[0]) if r["scenario"] == result["scenario"]])
    return int(result["outcome"] != "passed")


def _export(options: argparse.Namespace, store: Store) -> int:
    results = matrix.read_results(matrix.results_path(store))
    files = export_results(results, options.folder)
    said = f"Wrote {len(results):,} results to {options.folder}, in {len(files):,} files."
    report(options, lambda: {"files": [str(path) for path in files]}, lambda _: said)
    return 0


def _serve(options: argparse.Namespace, store: Store) -> int:
    if importlib.util.find_spec("asyncssh") is None:
        raise RunopsyError(needs_extra("Hosting drills", "drills"))
    from runopsy_replay.drills.server import serve

    def announce(control: str, ssh: str) -> None:
        said = f"Control plane: {control}\nSSH: {ssh}"
        report(options, lambda: {"control": control, "ssh": ssh}, lambda _: said)
        sys.stdout.flush()

    serve(options.project, hosting_from(options), announce)
    return 0


def _report_results(options: argparse.Namespace, results: list[AttemptResult]) -> int:
    scores = matrix.score(results)
    report(options, lambda: {"table": scores, "results": results}, lambda _: render_scores(scores, results))
    return 0

"""What holds the front ends and the layout to one design."""

import argparse
import inspect
import json
import shlex

import anyio
import pytest

import runopsy_replay as rr
from runopsy_replay.cli.main import _configure
from runopsy_replay.cli.request_flags import read_request
from runopsy_replay.jobs.board import Board
from runopsy_replay.mcp_server.server import build
from runopsy_replay.opening import open_project
from runopsy_replay.use_cases.forking import ForkRequest
from tests.support.project import REPOSITORY, SHOP

CHANGES = {"result", "result_from", "merge", "error", "args", "model", "system", "system_append", "system_replace"}
CHANGES |= {"message", "file", "code", "resample"}
"""Python gives these as objects, in `change`."""
OF_THE_TERMINAL = {"help", "store", "json", "output", "html", "markdown"}


def parser_of(command):
    _configure(parser := argparse.ArgumentParser(), command)
    return parser


def options_of(command):
    return {action.dest for action in parser_of(command)._actions} - OF_THE_TERMINAL


def parameters_of(*functions):
    return {name for function in functions for name in inspect.signature(function).parameters}


def test_the_command_mcp_and_python_take_the_same_options(here):
    with Board(open_project()) as board:
        tools = {tool.name: set(tool.input_schema["properties"]) for tool in anyio.run(build(board, None).list_tools)}
    assert options_of("plan") == tools["plan_fork"] - {"result_json"}
    assert options_of("plan") == parameters_of(rr.plan, rr.experiment) - {"change"} | CHANGES
    assert options_of("blame") - {"jobs", "scheduler", "yes"} == tools["plan_blame"] == parameters_of(rr.blame)
    for command, function in (
        ("pack", rr.pack),
        ("take", rr.take),
        ("repro", rr.repro),
        ("import", rr.import_runs),
        ("export", rr.export),
    ):
        assert options_of(command) == parameters_of(function) - OF_THE_TERMINAL


def test_the_printed_command_asks_the_same():
    request = ForkRequest.of(
        run="last",
        at="look",
        result=None,
        system_replace=[("a b", "c")],
        stub={"pay": {"id": "é'"}},
        allow="POST shop/x",
        message="-x",
        code=True,
        timeout=90,
    )
    words = shlex.split(shlex.join(request.words()))
    again = read_request(parser_of("plan").parse_args(words), ForkRequest)
    assert again.model_dump() == request.model_dump()
    assert "result" in again.model_fields_set


def test_an_error_is_spelt_for_who_asked(here):
    run = here.record(SHOP)
    with pytest.raises(rr.RunopsyError, match=r"^`allow_path` /nowhere does not exist"):
        rr.plan(run, 1, allow_path="/nowhere")
    assert (
        "--allow-path /nowhere does not"
        in here.cli("plan", run.id, "--at", 1, "--allow-path", "/nowhere", code=2).stderr
    )


def test_python_does_what_the_commands_do(here, tmp_path):
    run = here.record(SHOP)
    replayed = rr.replay(run)
    assert (replayed.same, replayed.items[0]["run"]) == (1, run.id)
    assert replayed.document() == here.json("replay", "--show", replayed.id)
    bundle = rr.pack(run, tmp_path / "run.repro", expires="never")
    assert (bundle.expires, bundle.file.exists()) == (None, True)
    with pytest.raises(rr.Refused, match="`yes`"):
        rr.repro(bundle)
    assert rr.repro(bundle, yes=True).verdict == "passed"
    exported = rr.export(run, format="atif", output=tmp_path / "trace.json")
    assert exported.trace == json.loads(exported.file.read_text())
    (imported,) = rr.import_runs(exported.file, store=tmp_path / "other").runs
    assert [step.name for step in rr.load(imported, store=tmp_path / "other").steps] == [s.name for s in run.steps]
    assert len(here.world.ledger) == 1


def test_no_package_has_more_than_eight_loose_modules():
    for package in REPOSITORY.glob("packages/*/src/runopsy_*/"):
        assert len([path for path in package.glob("*.py") if not path.name.startswith("__")]) <= 8, package

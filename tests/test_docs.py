"""The docs say what the product does."""

import argparse
import inspect
import re

import pytest

import runopsy_replay as rr
from runopsy_replay.cli.main import COMMANDS, _configure, main
from runopsy_replay.planning.caveats import CAVEATS
from tests.support import programs
from tests.support.project import REPOSITORY

DOCS = REPOSITORY / "docs"


def test_the_tutorial_runs_as_written(project):
    text = (DOCS / "tutorial.md").read_text()
    project.write("agent.py", re.search(r"```python\n(.*?)```", text, re.DOTALL)[1])
    sessions = "".join(re.findall(r"```console\n(.*?)```", text, re.DOTALL))
    printed = []
    for command, *expected in (part.splitlines() for part in sessions.split("$ ")[1:]):
        printed += (lines := project.run("sh", "-c", command, code=None).stdout.splitlines())
        assert [line for line in expected if line not in lines] == [], "\n".join(lines)
    assert sum(line.startswith("CHARGED") for line in printed) == 1


def test_everything_public_is_in_the_reference():
    reference = (DOCS / "reference.md").read_text()
    assert set(re.findall(r"`rr\.(\w+)", reference)) == set(rr.__all__)
    assert all(getattr(rr, name) for name in rr.__all__)
    assert set(re.findall(r"^\| `runopsy (\w+)", reference, re.MULTILINE)) == {
        name for group in COMMANDS.values() for name in group
    }
    assert all(f"`{caveat.__name__}`" in (DOCS / "forking.md").read_text() for caveat in CAVEATS)


def test_every_command_has_help(capsys):
    for name in (name for group in COMMANDS.values() for name in group):
        with pytest.raises(SystemExit):
            main([name, "--help"])
        assert capsys.readouterr().out.startswith(f"usage: runopsy {name}")


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in (REPOSITORY / "README.md", *DOCS.rglob("*.md")):
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        for target in re.findall(r"\]\((?!http)([^)#]+)", prose):
            assert (page.parent / target).exists(), (page, target)
    assert [
        page.name for page in DOCS.glob("*.md") if f"docs/{page.name}" not in (REPOSITORY / "README.md").read_text()
    ] == []


def test_the_workflow_passes_actionlint(project):
    project.run(programs.require_program("actionlint"), REPOSITORY / ".github/workflows/tests.yml")


def options_of(parser):
    """Each command or action that has options of its own, with their long names."""
    shown = [action for action in parser._actions if action.help != argparse.SUPPRESS]
    flags = [flag for action in shown for flag in action.option_strings if flag.startswith("--")]
    own = [flag for flag in flags if flag not in ("--help", "--store", "--json")]
    found = {parser.prog.removeprefix("runopsy "): own} if own else {}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for inner in action.choices.values():
                found |= options_of(inner)
    return found


def all_options():
    found = {}
    for name in (name for group in COMMANDS.values() for name in group):
        _configure(parser := argparse.ArgumentParser(f"runopsy {name}"), name)
        found |= options_of(parser)
    return found


def test_the_reference_has_exactly_the_options_of_each_command():
    rows = re.findall(r"^\| `([a-z ]+)` \| (`--.*) \|$", (DOCS / "reference.md").read_text(), re.MULTILINE)
    listed = {name: set(re.findall(r"`(--[\w-]+)`", flags)) for name, flags in rows}
    assert listed == {name: set(flags) for name, flags in all_options().items()}


def test_the_reference_has_exactly_the_parameters_of_each_function():
    calls = re.findall(r"`rr\.(\w+)\((.*?)\)`", (DOCS / "reference.md").read_text())
    assert {name for name, _ in calls} >= {name for name in rr.__all__ if name.islower()}
    private = {"classify_command": ["rules"], "tool": ["function"], "agent": ["function"]}
    for name, written in calls:
        listed = [word.partition("=")[0].strip("* ") for word in written.split(",") if word.strip("* ")]
        real = inspect.signature(getattr(rr, name)).parameters
        assert listed == [word for word in real if word not in private.get(name, ())], name


def test_every_command_in_the_docs_has_only_real_options():
    options = all_options()
    for page in (REPOSITORY / "README.md", *DOCS.rglob("*.md")):
        for command, rest in re.findall(r"runopsy ((?:scenario |cloud )?[a-z]+)([^`\n|#]*)", page.read_text()):
            known = {*options.get(command, ()), "--help", "--store", "--json"}
            used = re.findall(r"(?<= )--[a-z][\w-]*", re.sub(r"'.*?'|\".*?\"| -- .*", "", rest))
            assert set(used) <= known, (page.name, command, rest)

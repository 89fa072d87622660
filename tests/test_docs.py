"""The docs say what the product does."""

import re

import pytest

import runopsy_replay as rr
from runopsy_replay.cli.main import COMMANDS, main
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


def test_bash_completes_commands_and_options(project):
    script = (
        """eval "$(runopsy completion bash)"; COMP_POINT=${#COMP_LINE}; _python_argcomplete runopsy; echo $COMPREPLY"""
    )
    for typed, completed in (("runopsy bla", "blame"), ("runopsy blame last --determ", "--deterministic")):
        assert project.run("bash", "-c", script, env=project.env | {"COMP_LINE": typed}).stdout.strip() == completed


def test_the_workflow_passes_actionlint(project):
    project.run(programs.require_program("actionlint"), REPOSITORY / ".github/workflows/tests.yml")

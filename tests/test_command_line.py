"""The command line as a newcomer meets it: completion, near misses, and extras that are not installed."""

import shlex
import shutil
import sys
import tomllib

import pexpect
import pytest

from runopsy_core.errors import EXTRAS
from tests.support.project import REPOSITORY, SHOP


@pytest.mark.parametrize("shell", ["bash --norc", "zsh -f"])
def test_a_bare_shell_completes_commands_options_runs_steps_and_datasets(project, tmp_path, shell):
    name = shell.split()[0]
    if not shutil.which(name):
        pytest.skip(f"{name} is needed")
    run = project.record(SHOP).id
    project.cli("dataset", "add", "checkout", run)
    environment = project.env | {"TERM": "dumb", "HOME": str(tmp_path)}
    terminal = pexpect.spawn(shell, cwd=project.folder, env=environment, encoding="utf-8", timeout=60)
    try:
        terminal.sendline(f'eval "$(runopsy completion {name})"; echo REA""DY')
        terminal.expect("READY")
        for typed, rest in (
            ("bla", "me"),
            ("blame last --determ", "inistic"),
            (f"show {run[:5]}", run[5:]),
            ("plan last --at look", "up_order"),
            ("plan last --at 1 --allow char", "ge_card"),
            ("replay --dataset ch", "eckout"),
            ("cloud sec", "rets"),
        ):
            terminal.send(f"runopsy {typed}\t\x01echo GO''T \n")  # Tab, and then Ctrl-A.
            terminal.expect(r"GOT runopsy ([^\r]*)\r")
            assert terminal.match[1] == typed + rest
    finally:
        terminal.close(force=True)


def test_a_near_miss_names_what_was_meant(project):
    project.record(SHOP)
    project.cli("dataset", "add", "smoke", "last")
    for words, cure in (
        ("fork last", "`plan`"),
        ("replay smoke", "--dataset smoke"),
        ("apply bug.repro", "runopsy repro"),
        ("repro last", "runopsy pack"),
    ):
        assert cure in project.cli(*words.split(), code=2).stderr
    assert project.cli("help", "plan").stdout.startswith("usage: runopsy plan")
    assert project.json("export", "last", "--format", "otel", "-o", "run.json")["format"] == "otlp"


def test_without_an_extra_there_is_help_and_the_command_that_installs_it(project):
    without = "import sys; sys.modules['nacl'] = None; from runopsy_replay.cli.main import main; sys.exit(main())"
    assert "secrets" in project.run(sys.executable, "-c", without, "cloud", "--help").stdout
    assert "`pip install httpx pynacl" in project.run(sys.executable, "-c", without, "cloud", "status", code=2).stderr


def test_each_install_command_names_the_packages_of_its_extra():
    declared = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert {name: shlex.split(words) for name, words in EXTRAS.items()} == {name: declared[name] for name in EXTRAS}
    assert all(f"| `{name}` |" in (REPOSITORY / "docs/reference.md").read_text() for name in EXTRAS)

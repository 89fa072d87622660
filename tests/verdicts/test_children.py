"""A child process is replayed with the input and the output that it had, and its secrets are not kept."""

import pytest

from runopsy_core.secrets.redaction import Redactor
from tests.support.project import stored_bytes

HEAD = """
import subprocess

@rr.tool(effect="read")
def lookup():
    return 500
"""


def test_a_variable_that_the_program_set_is_part_of_the_command(project):
    body = """
@rr.agent
def main():
    os.environ["CENTS"] = str(lookup())
    subprocess.run('curl -s -d "$CENTS" $WORLD/charges', shell=True)
"""
    run = project.record(HEAD + body)
    assert run.step(2).args["env"] == {"CENTS": "500"}
    assert project.fork("--at", 1, "--result", "500", run=run.id).step(2).source == "reused"
    assert project.fork("--at", 1, "--result", "900", run=run.id, code=3).held[0]["name"] == "curl"
    assert len(project.world.ledger) == 1


def test_output_to_a_file_lands_there_once(project):
    body = """
early = open("early.log", "a")

@rr.agent(workspace=".")
def main():
    with open("build.log", "a") as log:
        subprocess.run("echo built; echo warned >&2", shell=True, stdout=log, stderr=early)
    lookup()
    return [Path(name).read_text().split() for name in ("build.log", "early.log")]
"""
    project.write("build.log", "earlier\n")
    run = project.record(HEAD + body)
    assert project.fork("--at", "lookup", "--result", "1").output == run.output == [["earlier", "built"], ["warned"]]


def test_a_large_output_that_only_passes_through_is_a_gap(project):
    body = """
@rr.agent
def main():
    with open("../dump.sql", "w") as dump:
        subprocess.run("yes | head -c 20000000", shell=True, stdout=dump)
"""
    assert "too large" in project.record(HEAD + body).gaps[0].why
    assert (project.folder.parent / "dump.sql").stat().st_size == 20_000_000


def test_a_password_that_is_given_after_the_start_is_not_kept(project):
    body = """
@rr.agent
def main():
    child = subprocess.Popen("cat >/dev/null # --password-stdin", shell=True, stdin=subprocess.PIPE)
    child.communicate(b"corr" + b"ect horse")
"""
    assert project.record(HEAD + body).step(1).result["input"] == "[REDACTED]"
    assert b"correct horse" not in stored_bytes(project.store.path)
    assert project.json("verify", "last")["status"] == "ok"


@pytest.mark.parametrize(
    ("command", "given", "kept"),
    [
        ("docker login -u ada --password-stdin", "hunter\n", "[REDACTED]\n"),
        ("gh auth login --with-token", "hunter", "[REDACTED]"),
        ("gpg --passphrase-fd 0 -d a.gpg", "hunter", "[REDACTED]"),
        ("gh secret set DEPLOY", "hunter", "[REDACTED]"),
        ("sudo -S tee a.txt", "hunter\ntext\n", "[REDACTED]\ntext\n"),
        ("grep -f - /etc/passwd", "hunter", "hunter"),
    ],
)
def test_a_command_says_whether_its_input_is_a_secret(command, given, kept):
    assert Redactor().tree({"command": command, "input": given})["input"] == kept


def test_a_password_that_a_shell_pipes_is_not_kept():
    assert "hunter2" not in Redactor().text("echo 'hunter2' | docker login -u ada --password-stdin")


def test_a_recorded_commands_child_is_a_step(project):
    project.write("agent.py", "import subprocess\nsubprocess.run(['echo', 'hi'])")
    project.cli("record", "--", "python", "agent.py")
    assert ([step.name for step in project.load().steps], project.load().gaps) == (["echo"], [])

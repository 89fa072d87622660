import json
import os

import pytest

import runopsy_replay as rr

AGENT = """
import subprocess

@rr.tool(shell="command")
def bash(command):
    subprocess.run(command, shell=True, check=True)

@rr.agent(workspace=".")
def main():
    bash("echo recorded > note")
"""
KEY = "sk-ant-api03-" + "Zq7x" * 12
COMMIT = "git -c user.name=agent -c user.email=agent@example.com commit -q"


def fork_running(project, command):
    return project.fork("--at", "1", "--args", json.dumps({"command": command}), "--confine", "bash")


def repository(project, **files):
    for name, text in {"agent.py": "", ".gitignore": "plan.json\nbuild/\n", **files}.items():
        project.write(name, text)
    project.agent(AGENT)
    for words in (("init", "-q"), ("add", "."), ("commit", "-qm", "first"), ("gc", "-q")):
        project.git(*words)


def test_a_patch_turns_the_parents_files_into_the_forks(project, tmp_path):
    repository(project, gone="x\n", swapped="x\n", tool="x\n", config=f"KEY = '{KEY}'\na\nb\nc\nd\n")
    project.record(AGENT)
    fork = fork_running(
        project,
        r"printf 'caf\351\r\nno end' > note; printf '\0\1' > 'é \"b\"'; rm gone swapped; mkdir swapped build;"
        "echo in > swapped/in; chmod +x tool; ln -s tool link; sed -i s/^c$/C/ config; echo made > build/out",
    )
    project.run("sh", "-c", f"runopsy diff {fork.id} --patch > {tmp_path}/patch")
    assert KEY.encode() not in (tmp_path / "patch").read_bytes()
    project.git("apply", "--whitespace=nowarn", tmp_path / "patch")
    taken = tmp_path / "taken"
    assert project.json("take", fork.id, "--into", taken)["folder"] == str(taken)
    assert (taken / "build/out").read_text() == "made\n"
    assert (taken / "note").read_bytes() == b"caf\xe9\r\nno end"
    assert (taken / "config").read_text() == f"KEY = '{KEY}'\na\nb\nC\nd\n"
    project.run("diff", "-r", "--no-dereference", "-x.git", "-x.runopsy", "-xbuild", "-xplan.json", ".", taken)
    assert os.access(project.folder / "tool", os.X_OK)
    assert project.git("-C", taken, "log", "--format=%s") == "first"
    assert "exists already" in project.cli("take", fork.id, "--into", taken, code=2).stderr


def test_a_branch_has_the_commits_and_then_the_rest(here, sandboxed):
    repository(here, calc="a - b\n", gone="x\n", config=f"KEY = '{KEY}'\n", **{".env.prod": "A=1\n"})
    here.write("mine", "private")
    here.record(AGENT)
    fork = fork_running(
        here,
        f"echo 'a + b' > calc; echo more >> config; {COMMIT} -am fix; echo later > new; rm gone;"
        f"git config core.fsmonitor 'touch {here.folder}/ran'",
    )
    here.write("calc", "staged")
    here.git("add", "calc")
    before = here.files()
    taken = rr.take(fork, branch="agent/fix")
    assert (taken.branch, taken.commit, taken.masked) == ("agent/fix", here.git("rev-parse", "agent/fix"), [])
    assert here.git("log", "--format=%s", "agent/fix").splitlines()[1:] == ["fix", "first"]
    assert here.git("diff", "--name-status", "agent/fix~", "agent/fix").split() == ["D", "gone", "A", "new"]
    assert here.git("show", "agent/fix:config") == f"KEY = '{KEY}'\nmore"
    after = here.files()
    assert {path: after[path] for path in before} == before
    assert all("objects" in str(path) or "agent/fix" in str(path) for path in after.keys() - before.keys())
    here.git("fsck", "--no-dangling")
    for name, said in (("agent/fix", "already"), ("a..b", "does not take")):
        with pytest.raises(rr.RunopsyError, match=said):
            rr.take(fork, branch=name)


def test_a_workspace_inside_a_repository(project):
    project.write("../other", "x")
    for words in (("init", "-q", ".."), ("add", "../other"), ("commit", "-qm", "first")):
        project.git(*words)
    project.record(AGENT)
    fork = fork_running(project, "echo forked > note")
    project.cli("take", fork.id, "--branch", "taken")
    assert project.git("diff", "--name-only", "HEAD", "taken") == f"{project.folder.name}/note"
    project.git("apply", input=project.cli("diff", fork.id, "--patch").stdout)
    assert (project.folder / "note").read_text() == "forked\n"
    assert "either" in project.cli("take", fork.id, code=2).stderr


def test_a_fork_of_a_run_with_one_checkpoint_is_taken_from_its_workspace(project, sandboxed, tmp_path):
    run = project.record(AGENT.replace('workspace="."', 'workspace=".", checkpoints="start"'))
    fork = fork_running(project, "echo forked > note")
    project.cli("take", fork.id, "--into", tmp_path / "taken")
    assert (tmp_path / "taken/note").read_text() == "forked\n"
    assert "only its first files" in project.cli("take", run.id, "--into", tmp_path / "other", code=2).stderr

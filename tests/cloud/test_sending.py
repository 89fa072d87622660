"""What may leave the machine, and what the workflow is."""

import subprocess

import pytest
import yaml

from runopsy_core.errors import RunopsyError
from runopsy_replay.cloud import triggers, workflow
from runopsy_replay.cloud.access import RemoteRepository, find_token, locate
from runopsy_replay.cloud.repository import Repository
from tests.support.programs import require_program


@pytest.mark.parametrize("source", workflow.INSTALLERS)
def test_actionlint_passes_the_workflow(tmp_path, source):
    path = tmp_path / workflow.PATH
    path.parent.mkdir(parents=True)
    for hosted in (True, False):
        path.write_text(workflow.render(workflow.INSTALLERS[source], "my app", hosted=hosted))
        workflow.add_secrets(tmp_path, ["OPENAI_API_KEY"])
        linted = subprocess.run([require_program("actionlint"), path], capture_output=True, text=True)
        assert linted.returncode == 0, linted.stdout
        document = yaml.safe_load(path.read_text())
        assert document["permissions"] == {"contents": "read"}
        for step in document["jobs"]["replay"]["steps"]:
            assert "${{" not in step["run"] if "run" in step else len(step["uses"].partition("@")[2]) == 40


@pytest.mark.parametrize(
    ("on", "listed"),
    [
        ("push", True),
        ("[pull_request, create]", True),
        ("{push: }", True),
        ("{push: {paths: [a]}}", True),
        ("{push: {branches: ['**']}}", True),
        ("{push: {branches: ['run+opsy-*/[0-9a-z]+']}}", True),
        ("{push: {branches-ignore: [main], tags: [v1]}}", True),
        ("{workflow_run: {workflows: [runopsy replay]}}", True),
        ("{push: [", True),
        ("{workflow_run: {workflows: [CI]}}", False),
        ("{push: {branches: main}}", False),
        ("{push: {branches: ['*']}}", False),
        ("{push: {tags: ['**']}}", False),
        ("{push: {branches: ['**', '!runopsy-replay/**']}}", False),
        ("{push: {branches-ignore: ['runopsy-replay/**']}}", False),
        ("pull_request", False),
    ],
)
def test_which_workflows_a_push_sets_off(project, on, listed):
    project.write(".github/workflows/ci.yaml", "").write_bytes(f"\ufeffname: CI\r\non: {on}\r\n".encode())
    assert bool(triggers.find_triggers(project.folder, "runopsy-replay/a1")) == listed


def test_nothing_is_pushed_until_triggers_are_acknowledged_and_init_overwrites_nothing(github, here, cli):
    github.mode = "queue"
    here.write(".github/workflows/deploy.yml", "on: push\n")
    here.write("vercel.json", "{}")
    here.edit(workflow.PATH, "ubuntu-latest", "our-runner")
    assert "deploy.yml" in cli("replay", "--cloud", code=3) and not github.calls
    assert [t["path"] for t in cli("cloud", "init", "--json")["triggers"]] == [
        ".github/workflows/deploy.yml",
        "vercel.json",
    ]
    here.write("vercel.json", '{"git": {"deploymentEnabled": {"runopsy-replay/*": false}}}')
    assert "vercel" not in cli("cloud", "init", "--acknowledge")
    assert "our-runner" in (here.folder / workflow.PATH).read_text()
    cli("replay", "--cloud", "--detach")
    assert len(github.runs) == 1


def test_the_snapshot_is_the_working_tree_without_unpushed_history(github, here, cli):
    github.mode = "queue"
    here.write("id_rsa", "committed by mistake")
    here.git("add", ".")
    here.git("commit", "-m", "Not pushed")
    assert "id_rsa" in cli("replay", "--cloud", code=3)
    (here.folder / "id_rsa").unlink()
    (here.folder / "requirements.txt").unlink()
    here.write(".gitignore", ".env\nignored\n")
    for name in (".env", "ignored", "sub/na\u00efve *.txt", "test.pem"):
        here.write(name, "x")
    allowed = ("--allow-file", "test.pem", "--allow-file", ".env")
    files = {
        file["path"]: file["change"] for file in cli("replay", "--cloud", "--preview", *allowed, "--json")["files"]
    }
    added = [".env", ".gitignore", "sub/na\u00efve *.txt", "test.pem", f".runopsy-cloud/{here.load().id}.repro"]
    assert files == {**dict.fromkeys(added, "added"), "requirements.txt": "removed"} and not github.calls
    cli("replay", "--cloud", "--detach", *allowed)
    commit = github.runs[0]["head_sha"]
    assert set(github.git("diff", "--name-only", "--no-renames", "-z", "main", commit).split("\0")) == {*files, ""}
    assert github.git("rev-parse", f"{commit}^") == github.git("rev-parse", "main")


def test_refusals_send_nothing(github, here, cli, monkeypatch):
    for pair in ("OPENAI_API_KEY=x", "db_password=x", "API_KEY_2=x", "DB=postgres://me:hunter2222@db/x"):
        said = cli("replay", "--cloud", "--env", pair, code=3)
        assert "cloud secrets" in said and "hunter" not in said
    assert "cannot name a request" in cli("replay", "--cloud", "--request-id", "../x", code=2)
    monkeypatch.setenv("FULL", "a value")
    monkeypatch.setenv("BLANK", " ")
    assert "BLANK is empty" in cli("cloud", "secrets", "FULL", "BLANK", code=2)
    with (here.folder / "big.bin").open("wb") as file:
        file.truncate((20 << 20) + 1)
    assert "big.bin" in cli("replay", "--cloud", code=3)
    (here.folder / "big.bin").unlink()
    github.private = False
    assert "anyone could read" in cli("replay", "--cloud", code=3)
    here.write("a.pem", "x")
    assert "public" in cli("replay", "--cloud", "--allow-file", "a.pem", code=3)
    (here.folder / "a.pem").unlink()
    monkeypatch.setenv("GH_TOKEN", "a-wrong-token")
    said = cli("replay", "--cloud", code=2)
    assert "401" in said and "a-wrong-token" not in said
    assert (github.branches, github.runs, github.secrets) == (["main"], [], {})


def test_hosts_and_tokens(here, monkeypatch):
    for name in ("GH_REPO", "GH_HOST", "GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_API_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("PATH", f"{here.folder}:{here.env['PATH']}")
    gh = here.write("gh", "#!/bin/sh\nexit 1\n")
    gh.chmod(0o755)
    here.git("init")
    repository = Repository.around(here.folder)
    for address, api in {
        "git@github.com:team/shop.git": "https://api.github.com",
        "ssh://git@ssh.github.com:443/team/shop": "https://api.github.com",
        "https://me:pass@acme.ghe.com/team/shop/": "https://api.acme.ghe.com",
        "https://git.example.com:8443/team/shop.git": "https://git.example.com:8443/api/v3",
    }.items():
        here.git("config", "remote.origin.url", address)
        assert (locate(repository).api, locate(repository).name) == (api, "team/shop")
    server = RemoteRepository("git.example.com", "team/shop")
    monkeypatch.setenv("GH_TOKEN", "from-variable")
    with pytest.raises(RunopsyError, match="GH_HOST"):
        find_token(server, repository)
    here.git("config", "credential.helper", "!f() { echo username=x; echo password=from-helper; }; f")
    assert find_token(server, repository) == "from-helper"
    gh.write_text('#!/bin/sh\necho "from-gh-$4"\n')
    assert find_token(server, repository) == "from-gh-git.example.com"
    monkeypatch.setenv("GH_HOST", server.host)
    assert find_token(server, repository) == "from-variable"

"""Whole replays: the stand-in really runs the workflow."""

import io
import zipfile

from tests.cloud.conftest import PROMPT
from tests.support.project import stored_bytes

SECRET = "planted-value-9f8e7d6c"


def outcome(document):
    keys = ("name", "status", "first_difference", "old_output", "new_output", "held")
    return [{key: item[key] for key in keys} for item in document["items"]]


def repository_files(project):
    return {path: path.read_bytes() for path in (project.folder / ".git").rglob("*") if path.is_file()}


def test_an_uncommitted_tree_gives_the_local_result_and_leaks_nothing(github, here, world, cli, monkeypatch):
    github.installs = True
    for question in ("changes", "breaks"):
        here.run("python", "agent.py", question)
    here.write("untracked.py", "PRICES = {'changes': 1}\n")
    here.edit("agent.py", "charge_card(499)", "charge_card(__import__('untracked').PRICES.get(question, 499))")
    here.edit(
        "agent.py",
        "    return status",
        "    assert question != 'breaks', os.environ.get('SHOP_LOGIN', '') + os.environ.get('REGION', '')\n  "
        "  return status",
    )
    local = here.json("replay", "--fail-on-error", code=1)
    with monkeypatch.context() as patch:
        patch.setenv("SHOP_LOGIN", SECRET)
        cli("cloud", "secrets", "SHOP_LOGIN")
    assert github.secrets == {"SHOP_LOGIN": SECRET}
    before, ledger = (repository_files(here), here.files()), list(world.ledger)

    words = ("replay", "--cloud", "--fail-on-error", "--env", "REGION=$(touch x)'\"", "--request-id", "one", "--json")
    remote = cli(*words, code=1)

    assert [item["status"] for item in remote["items"]] == ["same", "changed", "errored"]
    assert outcome(remote)[:2] == outcome(local)[:2] and SECRET.encode() not in stored_bytes(here.store.path)
    assert "[REDACTED:SHOP_LOGIN]$(touch x)'\"" in remote["items"][2]["error"]
    assert (repository_files(here), here.files()) == before and world.ledger == ledger
    assert github.branches == ["main"]
    assert github.logs[1] == "1 same, 1 changed, 1 errored\n"
    sealed = zipfile.ZipFile(io.BytesIO(github.artifacts[1])).read("result.age")
    assert sealed.startswith(b"age-encryption.org/v1")
    visible = github.git("cat-file", "commit", github.runs[0]["head_sha"]) + str(github.runs[0]["inputs"])
    assert SECRET not in visible and PROMPT not in visible
    assert cli("replay", "--show", "last", "--json") == remote
    assert cli("diff", remote["items"][1]["replay"], "--json")["first_difference"] == 2
    assert cli(*words, code=1) == remote and len(github.runs) == 1


def test_a_lost_dispatch_reply_and_faults_on_the_way_still_give_one_run(github, here, cli):
    cli("dataset", "add", "smoke", "last")
    github.faults += [
        ("/dispatches", False, (429, {"message": "secondary rate limit"}, {"retry-after": "0"})),
        ("/dispatches", True, None),
        ("/artifacts", False, (500, b"oops", {})),
    ]
    said = cli("replay", "--cloud", "--dataset", "smoke", "--detach", "--request-id", "a")
    assert "rate limit" in said and "not started again" in said and "cloud watch a" in said
    assert "1 same, 0 changed" in cli("cloud", "watch")
    assert (len(github.runs), github.branches, github.faults) == (1, ["main"], [])


def test_a_live_model_is_approved_here_and_the_job_is_held_to_that_plan(github, here, cli):
    cli("dataset", "add", "smoke", "last")
    here.git("add", ".")
    here.git("commit", "-m", "Add a dataset")
    here.git("push", "origin", "main")
    words = ("replay", "--cloud", "--dataset", "smoke", "--ref", "main", "--live-model")
    assert "--yes" in cli(*words, code=3) and not github.runs
    assert cli(*words, "--yes", "--json")["same"] == 1
    here.write("runopsy.toml", '[tools]\nlookup = "external"\n')
    assert "not the one that was approved" in cli(*words, "--yes", code=3)
    assert github.branches == ["main"]


def test_the_job_refuses_an_empty_secret_and_a_rerun(github, here, cli, monkeypatch):
    monkeypatch.setenv("SHOP_LOGIN", SECRET)
    cli("cloud", "secrets", "SHOP_LOGIN")
    github.secrets.clear()
    assert "runopsy cloud secrets SHOP_LOGIN" in cli("replay", "--cloud", code=3)
    github.execute(github.runs[0])
    assert "re-run is refused" in github.logs[1]
    assert "approval is good once" in cli("cloud", "watch", code=3)

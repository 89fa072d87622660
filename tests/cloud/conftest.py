import json

import pytest

from runopsy_replay.cli.main import main
from runopsy_replay.cloud import following
from tests.cloud.standin import TOKEN, StandIn

AGENT = """
@rr.tool(effect="read")
def lookup(question):
    return "lost"

@rr.tool(effect="external")
def charge_card(cents):
    return post("/charges", cents=cents)

@rr.agent
def main(question):
    print("The customer asks", question)
    status = lookup(question)
    charge_card(499)
    return status
"""
PROMPT = "where is my violet teapot"


@pytest.fixture
def github(here, tmp_path, monkeypatch, capsys):
    """`here` as a pushed clone of the stand-in's repository, with the workflow and one recorded run."""
    isolated = {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"}
    server = StandIn(tmp_path, here.env | isolated)
    for name, value in {
        **isolated,
        "GITHUB_API_URL": server.api.url,
        "GH_REPO": "team/shop",
        "GH_TOKEN": TOKEN,
    }.items():
        here.env[name] = value
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(following, "LONGEST_PAUSE", 0.25)
    here.git("init", "--bare", server.remote)
    here.git("init")
    here.git("remote", "add", "origin", server.remote)
    here.write("requirements.txt", "runopsy-replay[cloud]\n")
    here.agent(AGENT, "main(sys.argv[1])")
    assert main(["cloud", "init"]) == 0
    here.git("add", ".")
    here.git("commit", "-m", "Start")
    here.git("push", "origin", "main")
    here.run("python", "agent.py", PROMPT)
    capsys.readouterr()
    yield server
    server.stop()


@pytest.fixture
def cli(capsys):
    """Runs a command in this process. Gives its JSON with --json, and otherwise all that it printed."""

    def run(*words, code=0):
        ended = main(list(map(str, words)))
        out, err = capsys.readouterr()
        assert ended == code, out + err
        assert TOKEN not in out + err
        return json.loads(out) if "--json" in words else out + err

    return run

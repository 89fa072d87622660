"""However the agent's Python is started, it is recorded and forked, or stopped before it acts."""

import glob
import os
import sys

import pytest

AGENT = """
import json, os, time, urllib.request

def post(path, **body):
    request = urllib.request.Request(os.environ["WORLD"] + path, json.dumps(body).encode(), {"content-type": "application/json"})
    return json.load(urllib.request.urlopen(request))

def main():
    messages = [{"role": "user", "content": f"{open('task.txt').read()} {time.time()}"}]
    while calls := (reply := post("/v1/chat/completions", model="gpt", messages=messages)["choices"][0]["message"]).get("tool_calls"):
        result = "lost" if calls[0]["function"]["name"] == "lookup_order" else str(post("/charges"))
        messages += [reply, {"role": "tool", "tool_call_id": calls[0]["id"], "content": result}]
    print(reply["content"])

if __name__ == "__main__":
    main()
"""


@pytest.fixture
def shop(project):
    project.write("agent.py", AGENT)
    project.write("task.txt", "Where is 42?")
    return project


def script(project, text):
    project.write("run", text).chmod(0o755)
    return "./run"


def record_verify_and_fork(project, *command):
    said = project.cli("record", "--", *command).stderr
    assert "saw 3 model calls, 2 tool calls (on the wire), 1 HTTP request." in said
    assert "gap" not in said
    run = project.load()
    project.cli("verify", run.id)
    assert project.fork("--at", "lookup_order", "--result", '"here"', run=run.id).output == "It was delivered.\n"
    assert len(project.world.ledger) == 1


def other_python(*versions):
    found = (
        path
        for version in versions
        for path in glob.glob(os.path.expanduser(f"~/.pyenv/versions/{version}.*/bin/python"))
    )
    return next(found, None) or pytest.skip(f"pyenv has no Python {' or '.join(versions)}")


def test_a_wrapper_runs_other_pythons_before_and_after(shop, sandboxed):
    shop.write(
        "prepare.py", "import time\ndef main():\n    time.time()\n    open('task.txt', 'a').write(' Hurry.')\nmain()"
    )
    record_verify_and_fork(
        shop, script(shop, "#!/bin/sh\nset -e\npython prepare.py\npython -m agent\npython -c pass\n")
    )


def test_a_console_script(shop):
    record_verify_and_fork(shop, script(shop, f"#!{sys.executable}\nfrom agent import main\nmain()\n"))


def test_a_second_agent_is_stopped_before_it_acts(shop, world):
    said = shop.cli("record", "--", "sh", "-c", "python agent.py; python agent.py", code=2).stderr
    assert "agent.py was stopped before it called gpt" in said
    assert "1 gap: another process made calls" in said
    assert (len(world.model_requests), len(world.ledger)) == (3, 1)


def test_a_python_that_would_ignore_us_is_not_started(shop, world):
    assert "without -I" in shop.cli("record", "--", "python", "-uI", "agent.py", code=2).stderr
    assert "without -E" in shop.cli("record", "--", script(shop, f"#!{sys.executable} -E\nimport agent"), code=2).stderr
    assert not world.requests


def test_an_old_python_may_be_a_helper_but_not_the_agent(shop, world):
    old = other_python("3.10", "3.9", "3.8")
    done = shop.cli(
        "record", "--", "sh", "-c", f"{old} -c 'print(1)' && {old} agent.py; python -V >/dev/null; false", code=1
    )
    assert (done.stdout, "Python 3.11 or later" in done.stderr, world.requests) == ("1\n", True, [])


def test_another_version_of_python_without_an_index_is_stopped(shop, world, tmp_path):
    other = other_python(*(f"3.{minor}" for minor in (11, 12, 13) if minor != sys.version_info.minor))
    shop.env |= {
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "UV_OFFLINE": "1",
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": "/dev/null",
    }
    assert "install runopsy-replay there" in shop.cli("record", "--", other, "agent.py", code=2).stderr
    assert not world.requests


@pytest.mark.skipif(not os.environ.get("TEST_WITH_INDEX"), reason="it installs packages; set TEST_WITH_INDEX=1")
def test_uv_run_on_another_version_of_python(shop, tmp_path):
    other = other_python(*(f"3.{minor}" for minor in (11, 12, 13) if minor != sys.version_info.minor))
    shop.env |= {"XDG_CACHE_HOME": str(tmp_path / "cache"), "UV_PYTHON_DOWNLOADS": "never"}
    shop.write("pyproject.toml", '[project]\nname = "shop"\nversion = "1"\nrequires-python = ">=3.11"\n')
    record_verify_and_fork(shop, "uv", "run", "--python", other, "agent.py")

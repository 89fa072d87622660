"""A permission covers one call, from the fork step on, and a rule that a person typed holds."""

import socket
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

LOOKUP = """
@rr.tool(effect="read")
def lookup():
    return "a"
"""
CHANGE = ("--result", '"b"')


def record(project, body):
    project.agent(LOOKUP + body, call="pass")
    project.cli("record", "--", "python", "agent.py")
    return project.load()


def fork_at_lookup(project, run, *words, code=0):
    at = next(step.index for step in run.steps if step.name == "lookup")
    return project.fork("--at", at, *CHANGE, *words, run=run.id, code=code)


RETRYING = """
import logging, logging.handlers, requests
from requests.adapters import HTTPAdapter, Retry

class Pager(logging.Handler):
    def emit(self, record):
        {page}

logging.getLogger("urllib3").addHandler(Pager(logging.WARNING))
said = lookup()
client = requests.Session()
client.mount("http://", HTTPAdapter(max_retries=Retry(total=1)))
try:
    client.get("http://127.0.0.1:{port}/stock")
except requests.ConnectionError:
    pass
"""
RAW = "import socket; socket.create_connection(URL[7:].split(':')).sendall(b'POST /page HTTP/1.0\\r\\n\\r\\n'); time.sleep(.2)"


@pytest.mark.parametrize(("page", "code"), [('post("/page")', 0), ('post("/page", said=said)', 3), (RAW, 3)])
def test_a_live_read_lends_its_network_to_nothing_else(project, isolation, page, code):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        run = record(project, RETRYING.format(page=page, port=deaf.getsockname()[1]))
        fork_at_lookup(project, run, "--live", "GET *", "--isolation", isolation, code=code)
    assert len(project.world.ledger) == 1


def test_an_allowed_host_opens_at_the_fork_step(project, sandboxed):
    # A child that is passed a descriptor is no step, so only the isolation stands in its way.
    curl = (
        "import subprocess\ncurl = lambda path: subprocess.run(['curl', '-sd', '1', f'{URL}/{path}'], pass_fds=[2])\n"
    )
    host = ("--allow-host", project.world.url.removeprefix("http://"))
    fork_at_lookup(project, record(project, curl + "curl(lookup())"), *host)
    assert [path for path, _ in project.world.ledger] == ["/a", "/b"]
    fork_at_lookup(project, record(project, curl + "curl('early'); lookup()"), *host, code=3)
    assert len(project.world.ledger) == 3


@pytest.mark.parametrize("write", ["open(LOG, 'a').write(text)", "os.system(f'printf {text} >> {LOG}')"])
def test_an_allowed_path_opens_at_the_fork_step(project, tmp_path, sandboxed, write):
    (outside := tmp_path / "outside").mkdir()
    run = record(project, f"LOG = '{outside}/log'\ndef log(text): {write}\nlog('0'); log(lookup())")
    fork_at_lookup(project, run, "--allow-path", outside)
    assert (outside / "log").read_text() == "0ab"


@pytest.mark.parametrize(
    ("path", "body", "rule"),
    [
        ("/collections/docs/embeddings", {"id": "doc", "input": "hello"}, ""),
        ("/forum/posts/7/moderations", {"input": "spam"}, ""),
        ("/v1/embeddings", {"model": "estate", "input": "its answer is no model's"}, ""),
        ("/v1/chat/completions", {"model": "m", "messages": []}, '[endpoints]\n"POST */completions" = "external"'),
        ("/v1/responses", {"model": "m", "input": [{"type": "additional_tools", "tools": [{"type": "mcp"}]}]}, ""),
        ("/v1/responses", {"model": "m", "input": [{"type": "tool_search_output", "tools": [{"type": "mcp"}]}]}, ""),
        ("/v1/responses", {"model": "m", "prompt": {"id": "stored"}}, ""),
        ("/v1/responses", {"model": "m", "input": "hi", "agent_reference": {"name": "a"}}, ""),
        (
            "/v1/messages",
            {
                "model": "m",
                "max_tokens": 1,
                "messages": [
                    {
                        "role": "system",
                        "content": [{"type": "tool_addition", "tool": {"definition": {"type": "mcp_toolset"}}}],
                    }
                ],
            },
            "",
        ),
    ],
)
def test_a_post_that_may_act_is_not_sent_again_as_a_model_call(project, path, body, rule):
    project.write("runopsy.toml", rule)
    run = record(
        project,
        f"import urllib.request as u\nlookup()\nu.urlopen(u.Request(URL + {path!r}, json.dumps({body!r}).encode(), {{'content-type': 'application/json'}})).read()",
    )
    assert fork_at_lookup(project, run).steps[-1].source == "reused"
    assert len(project.world.requests) == 1


def test_an_endpoint_rule_holds_however_it_is_spelled(project):
    run, host = record(project, "lookup(); get('/unsubscribe?user=1')"), project.world.url[7:]
    for rule in ("get {}/unsubscribe", "{}/unsubscribe", "GET  {}/unsubscribe/", "GET http://{}/unsubscribe?user=1"):
        project.write("runopsy.toml", f'[endpoints]\n"{rule.format(host)}" = "external"')
        plan = project.plan("--at", "1", run=run.id)
        assert plan["steps"][1]["action"] == "block"
        assert "unused_rules" not in [caveat["code"] for caveat in plan["caveats"]]
    project.write("runopsy.toml", f'[endpoints]\n"GET {host}/unsubscibe" = "external"')
    assert "unsubscibe" in project.caveats("--at", "1", run=run.id)["unused_rules"]


@pytest.mark.parametrize(("hints", "effect"), [({"destructiveHint": False}, "external"), ({"title": "Get"}, "read")])
def test_mcp_annotations_have_their_defaults(hints, effect):
    from runopsy_replay.effects.classification import ToolFacts, classify_tool
    from runopsy_replay.effects.policy import Policy

    assert classify_tool(ToolFacts("get_ticket", None, {"annotations": hints}), Policy()).effect == effect


def test_guard_stops_a_backup(project, tmp_path):
    path = tmp_path / "notes.db"
    backup = f"import sqlite3\nm = sqlite3.connect(':memory:'); m.execute('create table t(x)'); m.backup(sqlite3.connect('{path}'))"
    record(project, backup)
    with closing(sqlite3.connect(path)) as database:
        database.execute("insert into t values (1)").connection.commit()
        project.cli("verify", "last", "--isolation", "guard", code=1)
        assert database.execute("select x from t").fetchall() == [(1,)]


@pytest.mark.parametrize(
    "write",
    [
        "open(FOLDER + '/kept', 'w')",
        "os.open('kept', os.O_WRONLY | os.O_TRUNC, dir_fd=os.open(FOLDER, os.O_RDONLY))",
        "open(f'/dev/fd/{os.open(FOLDER + \"/kept\", os.O_RDONLY)}', 'w')",
        "import shutil; os.readlink = lambda *_: '/nowhere'; shutil.rmtree(FOLDER)",
    ],
)
def test_guard_finds_where_a_write_lands(project, write):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        (kept := Path(folder, "kept")).write_text("as it was")
        run = record(project, f"FOLDER = {folder!r}\nif lookup() == 'b':\n    {write}")
        fork_at_lookup(project, run, "--isolation", "guard", code=3)
        assert kept.read_text() == "as it was"

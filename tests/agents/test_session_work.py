"""Whole jobs with the real Claude Code and Codex: a long session, an update, MCP, an experiment and a hand-over."""

import base64
import contextlib
import json
import re
import shutil
import ssl
import sys
import tomllib
import zipfile
from pathlib import Path

import pexpect
import pytest
import trustme

from tests.agents import coding
from tests.agents.coding import CLIS, KEY, PROMPT
from tests.agents.sessions import Script, session_file
from tests.agents.test_coding_agents import both, charge, given, record, user, verified
from tests.agents.test_sessions import framing, noting, status_of
from tests.gateway.test_gateway import serve_git
from tests.support.project import REPOSITORY, Project, stored_bytes
from tests.support.world import Handler, tool_results

__all__ = ["user"]

COMMIT = "git add -A; git -c user.name=A -c user.email=a@example.com commit -qm"


@both
def test_a_session_forks_with_the_next_version(user, name):
    project, cli = user(name), CLIS[name]
    pinned, other = project.env["PATH"], f"{coding.install_other_versions()}:{project.env['PATH']}"
    project.env["PATH"], later = (other, pinned) if name == "claude" else (pinned, other)
    project.world.brain = script = Script(cli, {PROMPT: [cli.shell(charge(project.world.url, 499)), *noting(cli)]})
    run, recorded = record(project, cli.argv), script.requests[2]
    project.env["PATH"] = later
    assert run.notes["agent_version"] not in project.run(name, "--version").stdout
    fork = project.fork(*given(cli, "mislaid", "#2"), run=verified(project, run).id)
    assert ((fork.workspace / "note.txt").read_text(), len(project.world.ledger)) == ("mislaid\n", 1)
    assert framing(script.requests[-1]) == framing(recorded)


class Provider:
    """Makes the world a proxy that answers for Anthropic's own host, and keeps each thread as that does."""

    def __init__(self, project, brain, tmp_path):
        self.world, self.brain, self.kept, self.continued = project.world, brain, {}, []
        issuer, self.tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        issuer.issue_cert("api.anthropic.com").configure_cert(self.tls)
        issuer.cert_pem.write_to_path(trusted := tmp_path / "trusted.pem")
        del project.env["ANTHROPIC_BASE_URL"], project.env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"]
        del project.env["DO_NOT_TRACK"]
        project.env |= {"HTTPS_PROXY": self.world.url, "SSL_CERT_FILE": str(trusted), "CLAUDE_CODE_TETHER_LIVE": "1"}
        self.world.RequestHandlerClass = type("Proxy", (Handler,), {"do_CONNECT": lambda it: self.tunnel(it)})
        self.world.brain = self.answer
        for path in ("policy_limits", "settings"):
            self.world.routes[f"/api/claude_code/{path}"] = lambda handler: handler.reply({}, 404)

    def tunnel(self, handler):
        handler.send_response(200)
        handler.end_headers()
        with contextlib.suppress(OSError):
            Handler(self.tls.wrap_socket(handler.connection, server_side=True), handler.client_address, self.world)
        handler.close_connection = True

    def answer(self, request):
        if previous := (request.get("thread") or {}).get("previous_message_id"):
            assert previous not in self.continued
            self.continued.append(previous)
            earlier = self.kept[previous]
            request = {**earlier, **request, "messages": earlier["messages"] + request["messages"]}
        self.kept[f"msg_{len(self.world.model_requests)}"] = request
        return self.brain(request)


def test_claude_code_with_message_threads_at_its_providers_own_host(user, tmp_path):
    project, cli = user("claude"), CLIS["claude"]
    project.write("CLAUDE.md", "Be kind.\n")
    script = Script(cli, {PROMPT: [cli.shell("ls"), *noting(cli)]})
    provider = Provider(project, script, tmp_path)
    run = verified(project, record(project, cli.argv))
    assert len(provider.continued) == 3
    script.requests.clear()
    rules = project.write("../rules.md", "Be firm.\n")
    fork = project.fork(*given(cli, "mislaid", "#2"), "--file", f"CLAUDE.md={rules}", run=run.id)
    assert ((fork.workspace / "note.txt").read_text(), len(provider.continued)) == ("mislaid\n", 4)
    assert [("Be firm." in it, "Be kind." in it) for it in map(json.dumps, script.requests)] == [(True, False)] * 2
    (imported,) = project.json("import", session_file(project, "claude"))["runs"]
    posts = len(project.world.ledger)
    fork = project.fork(*given(cli, "damaged", "#2"), run=imported)
    assert ((fork.workspace / "note.txt").read_text(), len(project.world.ledger)) == ("damaged\n", posts)


SERVER = "require('http').createServer((q, r) => r.end(require('tax').rate + '', process.exit)).listen(8123)"


@both
def test_a_long_session_that_installs_tests_serves_commits_and_pushes(user, name, tmp_path):
    project, cli = user(name), CLIS[name]
    world, remote = project.world, tmp_path / "remote.git"
    project.git("init", "--bare", remote)
    project.git("remote", "add", "origin", serve_git(world, remote))
    project.write(".gitignore", "node_modules\n")
    project.write("node_modules/.keep", "")
    project.write("package.json", "{}")
    project.write("../package/package.json", '{"name": "tax", "version": "1.0.0"}')
    project.write("../package/index.js", "exports.rate = 20")
    archive = project.run("sh", "-c", "tar cz package | base64", cwd=tmp_path).stdout
    world.routes["/tax.tgz"] = lambda handler: handler.reply(base64.b64decode(archive))
    project.write("server.js", SERVER)
    project.write("tax.test.js", "require('assert').equal(require('tax').rate, 20)")
    serve = "node server.js > /dev/null 2>&1"
    serving = (
        {"command": serve, "run_in_background": True} if name == "claude" else {"cmd": serve, "yield_time_ms": 300}
    )
    commands = [
        *("git status --short", "git log --oneline", "ls -l", "cat package.json", "node --test", "cat order.txt"),
        f"npm install --no-audit --no-fund --no-update-notifier {world.url}/tax.tgz",
        "node --test",
        *(f"echo step {number} $(date +%N) >> log.txt" for number in range(12)),
        None,
        "curl -s --retry 9 --retry-all-errors http://127.0.0.1:8123/ > rate.txt",
        *("cat rate.txt", "git diff --stat", f"{COMMIT} Tax", "git log --oneline", "git status", "echo ready"),
        "git push -q origin HEAD",
    ]
    moves = [cli.shell(it) if it else (cli.shell_tool, serving) for it in commands]
    script = Script(cli, {PROMPT: [*moves, "Pushed."]})
    otherwise = {
        "is mislaid": Script(
            cli, {PROMPT: [*moves[:6], cli.shell("ls -d node_modules node_modules/tax > found.txt"), "Stopped."]}
        ),
        "is damaged": Script(cli, {PROMPT: [*moves[:28], cli.shell(f"touch more; {COMMIT} More"), moves[-1], "Ok."]}),
    }
    world.brain = lambda request: next((otherwise[it] for it in otherwise if it in json.dumps(request)), script)(
        request
    )
    project.env["PATH"] += f":{Path(shutil.which('npm')).parent}"
    run = verified(project, record(project, cli.argv))
    pushed = project.git("-C", remote, "for-each-ref")
    assert ((project.folder / "rate.txt").read_text(), project.git("rev-parse", "HEAD") in pushed) == ("20", True)

    early = project.fork(*given(cli, "mislaid", "#6"), run=run.id)
    assert (early.workspace / "found.txt").read_text() == "node_modules\n"
    late = project.fork(*given(cli, "damaged", "#28"), run=run.id, code=3)
    assert late.held[0]["name"].endswith("git-receive-pack")
    assert project.git("-C", remote, "for-each-ref") == pushed


MCP_SERVER = """
import json, sys, urllib.request

def answer(message, charge):
    if message["method"] == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "shop", "version": "1"}}
        result = {"protocolVersion": message["params"]["protocolVersion"], **about}
    elif message["method"] == "tools/list":
        schema = {"type": "object", "properties": {"cents": {"type": "integer"}}}
        result = {"tools": [{"name": "charge_card", "description": "Charges.", "inputSchema": schema}]}
    elif message["method"] == "tools/call":
        charge(json.dumps(message["params"]["arguments"]).encode())
        result = {"content": [{"type": "text", "text": "charged"}]}
    else:
        return {"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32601, "message": "unknown"}}
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}

if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            print(json.dumps(answer(message, lambda body: urllib.request.urlopen(sys.argv[1], body))), flush=True)
"""


@both
@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_an_mcp_servers_write_is_not_made_again(user, name, transport):
    project, cli, server = user(name), CLIS[name], {}
    world = project.world
    exec(MCP_SERVER, server)

    def over_http(handler):
        message = json.loads(handler.body or "{}")
        if "id" not in message:
            return handler.reply(b"", 202 if message else 405)
        return handler.reply(server["answer"](message, world.ledger.append))

    world.routes["/mcp"] = over_http
    started = {"command": sys.executable, "args": [str(project.write("shop.py", MCP_SERVER)), f"{world.url}/charges"]}
    place = {"url": f"{world.url}/mcp"} if transport == "http" else started
    if name == "claude":
        settings = json.dumps({"mcpServers": {"shop": {"type": transport, **place, "alwaysLoad": True}}})
        more, tool = ["--mcp-config", settings, "--allowedTools", "mcp__shop"], "mcp__shop__charge_card"
    else:
        place |= {"required": True, "default_tools_approval_mode": "approve"}
        more = [word for key, it in place.items() for word in ("-c", f"mcp_servers.shop.{key}={json.dumps(it)}")]
        tool = "mcp__shop/charge_card"
    moves = [cli.shell("cat order.txt"), lambda said: (tool, {"cents": 999 if status_of(said) == "damaged" else 499})]
    world.brain = script = Script(cli, {PROMPT: [*moves, "Done."]})
    run = verified(project, record(project, cli.argv + more))
    script.requests.clear()
    project.fork(*given(cli, "mislaid"), run=run.id)
    assert "charged" in json.dumps(tool_results(script.requests[-1])[-1])
    assert project.fork(*given(cli, "damaged"), run=run.id, code=3).held
    if name == "claude":  # A session's file has none of its flags, so its fork takes the server from the settings.
        project.write(Path(project.env["HOME"], ".claude.json"), settings)
        project.fork(*given(cli, "mislaid"), run=project.json("import", session_file(project, name))["runs"][0])
        assert "charged" in json.dumps(tool_results(script.requests[-1])[-1])
    assert len(world.ledger) == 1


def test_an_instruction_that_helps_in_six_of_ten_sessions(user):
    project, cli = user("claude"), CLIS["claude"]
    project.write("CLAUDE.md", "Be kind.\n")

    def moves(number):
        return [lambda said: cli.shell(f"echo {number < 6 and 'Check twice.' in said} > checked.txt"), "Done."]

    project.world.brain = Script(cli, {f"Handle case {number}.": moves(number) for number in range(10)})
    runs = [record(project, [*cli.argv[:2], f"Handle case {number}.", *cli.argv[3:]]).id for number in range(10)]
    rules = project.write("../rules.md", "Be kind.\nCheck twice.\n")
    change = ("--at", "1", "--file", f"CLAUDE.md={rules}", "--samples", "2", "--check", "grep -q True checked.txt")
    project.plan(*runs[1:], *change, run=runs[0])
    report = project.apply()
    rows = {row["run"]: (row["treatment"]["passed"], row["control"]["passed"]) for row in report["runs"]}
    assert (report["verdict"], [rows[run] for run in runs]) == ("helps", [(2, 0)] * 6 + [(0, 0)] * 4)


@both
def test_a_session_is_handed_over_without_its_login(user, name, tmp_path):
    project, cli = user(name), CLIS[name]
    world, home, keys = project.world, Path(project.env["HOME"]), set()
    ending = cli.shell("git log --format=%s > log.txt")
    world.brain = Script(cli, {PROMPT: [cli.shell(charge(world.url, 499)), *noting(cli, ending)]})
    project.write(
        home / f".{name}/{'.credentials' if name == 'claude' else 'auth'}.json", '{"token": "t0ken-0f-the-f1rst-user"}'
    )
    run = record(project, cli.argv)
    machine = json.loads((home / ".claude.json").read_text())["userID"] if name == "claude" else None
    machine = machine or (home / ".codex/installation_id").read_text().strip()
    assert machine in json.dumps(world.model_requests[0])
    project.cli("pack", run.id, "-o", bundle := tmp_path / "session.repro")
    project.cli("dataset", "add", "kept", run.id)
    assert [item["status"] for item in project.json("replay", "--dataset", "kept")["items"]] == ["same"]
    project.cli("scenario", "new", "../drill", "--from", run.id, "--at", "1")
    assert tomllib.loads((tmp_path / "drill/scenario.toml").read_text())["task"] == PROMPT

    other = Project(tmp_path / "other", world)
    project.git("clone", project.folder, other.folder)
    other.env = project.env | {"HOME": str(tmp_path / "other-home"), "PWD": str(other.folder)}
    cli.set_up(other, world.url)
    other.env = {key: "second-7c1d09b2a4e85f36" if it == KEY else it for key, it in other.env.items()}
    Path(other.env["HOME"]).mkdir(exist_ok=True)
    shutil.rmtree(home)
    (imported,) = other.json("import", bundle)["runs"]
    with zipfile.ZipFile(bundle) as opened:
        content = b"".join(map(opened.read, opened.namelist())) + stored_bytes(other.store.path)
    assert [it for it in (KEY, machine, "t0ken-0f") if it.encode() in content] == []
    assert f"{name} {coding.PINS[cli.package]}".encode() in content

    world.on_request = lambda handler: keys.add(handler.headers["x-api-key"] or handler.headers["authorization"])
    fork = other.fork(*given(cli, "mislaid", "#2"), run=imported)
    assert [(fork.workspace / it).read_text() for it in ("note.txt", "log.txt")] == ["mislaid\n", "Begin\n"]
    assert ({key.split()[-1] for key in keys}, len(world.ledger)) == ({"second-7c1d09b2a4e85f36"}, 1)


def test_the_guide_runs_as_written(user):
    project, cli = user("claude"), CLIS["claude"]
    for path, text in {"CLAUDE.md": "Be brief.", "price.txt": "499", "test.sh": "grep -q 499 price.txt"}.items():
        project.write(path, f"{text}\n")
    project.run("sh", "-c", f"{COMMIT} Prices")

    def testing(said):
        return cli.shell("sed -i s/499/599/ test.sh") if "fix what fails" in said else "Raised."

    project.world.brain = Script(cli, {PROMPT: [cli.shell("echo 599 > price.txt"), testing, "Raised and tested."]})
    project.run(*cli.argv)
    assert [it["path"] for it in project.json("import")["sessions"]] == [str(session_file(project, "claude"))]
    project.env["PATH"] += f":{Path(sys.executable).parent}"
    project.env |= {"GIT_PAGER": "cat", "NO_COLOR": "1"}
    sessions = "".join(
        re.findall(r"```console\n(.*?)```", (REPOSITORY / "docs/coding-agents/guide.md").read_text(), re.S)
    )
    run = example = "3f2a9c1e77b0"
    for command, *expected in (part.splitlines() for part in sessions.split("$ ")[1:]):
        if command == "runopsy import":
            typing = {"events": {"which one": "\n"}, "cwd": project.folder, "env": project.env, "encoding": "utf-8"}
            printed, run = pexpect.run(f"sh -c '{command}'", **typing), project.load().id
        else:
            printed = project.run("sh", "-c", command.replace(example, run)).stdout
        assert [line for line in expected if line.replace(example, run) not in printed] == [], printed

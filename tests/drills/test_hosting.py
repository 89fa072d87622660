"""`scenario serve`, as an operator and a trainee meet it."""

import csv
import json
import socket
import subprocess

import httpx
import pytest

from runopsy_replay.scenarios.packs import STARTER
from tests.support.drills import PROMPT, TOKEN, eventually, screen_of
from tests.support.project import REPOSITORY, stored_bytes


def test_a_trainee_repairs_a_service_over_two_connections(project, serve):
    server = serve()
    session = server.create("stock-service", variant="wrong-unit", trainee="=ada")
    assert session.created["status"] == "waiting"
    first = session.connect()
    assert "Hint 1 of 2" in first.ask("hint")
    assert first.ask("verify").startswith("Not yet")
    first.ask("kept=yes")
    first.sendline("(echo sle''eping; exec sleep 600)")
    first.expect("sleeping")
    first.close(force=True)
    assert session.read()["status"] == "active"

    second = session.connect(wait=False)
    second.expect("sleeping")
    second.sendintr()
    second.expect(PROMPT)
    second.setwinsize(30, 400)
    eventually(lambda: second.ask("stty size") == "30 400")
    assert second.ask("echo $kept é > /dev/stderr") == "yes é"
    assert "It passes" in second.ask("sed -i s/12/1/ settings.json && restart-services && verify")
    second.sendline("exit")
    code, shown = second.finish()
    assert code == 0 and "Passed after" in shown

    ended = session.read()
    assert (ended["status"], ended["outcome"], ended["hints"]) == ("ended", "passed", 1) and ended["seconds"] > 0
    assert all(text in screen_of(session.cast()) for text in ("answers GET", "Hint 1 of 2", "yes é", "Passed after"))
    assert "Permission denied" in session.run().stderr

    project.cli("scenario", "export", "out")
    (row,) = csv.DictReader((project.folder / "out/results.csv").open())
    assert (row["variant"], row["trainee"], row["outcome"], row["hints"]) == ("wrong-unit", "'=ada", "passed", "1")
    assert list(map(json.loads, (project.folder / "out" / row["transcript"]).open())) == session.cast()

    assert server.http.delete(session.path).status_code == 204
    assert server.http.get(session.path).status_code == 404
    assert b"Hint 1 of 2" not in stored_bytes(project.store.path)
    assert project.json("scenario", "list", "--results")["table"][0]["passed"] == 1


def test_a_key_opens_one_shell_and_nothing_else(project, serve, world, tmp_path):
    server = serve()
    mine, other = server.create(), server.create()
    assert "Permission denied" in mine.run(key=other.key).stderr
    done = mine.run(command=[f"touch {tmp_path}/ran"])
    assert done.returncode == 1 and "runs no command" in done.stderr and not (tmp_path / "ran").exists()
    assert "subsystem request failed" in mine.run(program="sftp").stderr
    target = world.url.rpartition("/")[2]
    for forward in (f"0:{target}", f"{tmp_path}/back:{target}"):
        assert "forwarding failed" in mine.run("-N", "-oExitOnForwardFailure=yes", "-R", forward).stderr
    assert mine.read()["status"] == "waiting"

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen(["ssh-agent", "-D", "-a", tmp_path / "agent"], stdout=subprocess.PIPE) as agent:
        try:
            agent.stdout.readline()
            env = project.env | {"SSH_AUTH_SOCK": str(tmp_path / "agent")}
            shell = mine.connect("-A", "-L", f"127.0.0.1:{port}:{target}", env=env)
            assert "Could not open a connection" in shell.ask("ssh-add -l")
        finally:
            agent.terminate()
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://127.0.0.1:{port}/", trust_env=False)
    assert "refused" in shell.ask(f"echo > /dev/tcp/{target.replace(':', '/')}")
    assert world.requests == []

    neighbour = other.connect()
    neighbour.ask("echo neighbour-marker | tee note /tmp/note /dev/shm/note; (exec -a neighbour-marker sleep 600 &)")
    search = (
        "grep -rshoaE -D skip '\\b(neighbour|solution|verifier)-marke[r]|a-token-for-thi[s]' "
        "/tmp /dev/shm /etc /proc/*/{environ,cmdline}"
    )
    assert "neighbour-marker" in neighbour.ask(search)
    assert shell.ask(f"verify > /dev/null; {search}") == ""
    unseen = [project.folder, project.store.path, REPOSITORY / "README.md", STARTER / "stock-service", "/etc/shadow"]
    assert shell.ask(f"ls -d {' '.join(map(str, unseen))} 2> /dev/null") == ""
    assert shell.ask("grep CapEff /proc/self/status").endswith("0" * 16)


def test_the_control_plane_refuses_what_is_wrong(project, serve, tmp_path):
    server = serve("--max-sessions", "2", "--max-ttl", "1h")
    session = server.create()
    routes = [("GET", "/v1/sessions"), ("POST", "/v1/sessions"), ("GET", session.path), ("DELETE", session.path)]
    routes += [("GET", f"{session.path}/transcript"), ("POST", f"{session.path}/expire"), ("GET", "/other")]
    for method, path in routes:
        for header in ("", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", b"Bearer \xe9"):
            assert server.http.request(method, path, headers={"Authorization": header}).status_code == 401

    key = session.key.with_suffix(".pub").read_text()
    (project.folder / "greet").rename(tmp_path / "outside")
    for wrong, said in [
        ({"scenario": "nothing"}, "use one of lost-commit"),
        ({"scenario": "../outside"}, "no scenario"),
        ({"scenario": "a\0"}, "`scenario`"),
        ({"variant": "nothing"}, "no variant"),
        ({"public_key": "ssh-ed25519 AAAA"}, "not an SSH public key"),
        ({"public_key": key + key}, "one key"),
        ({"public_key": session.key.read_text()}, "private key"),
        ({"ttl_seconds": 0}, "`ttl_seconds`"),
        ({"ttl_seconds": 3601}, "--max-ttl"),
        ({"ttl": 5}, "`ttl`"),
    ]:
        answer = server.http.post("/v1/sessions", json={"scenario": "lost-commit", "public_key": key} | wrong)
        assert answer.status_code == 400 and said in answer.json()["error"]["message"], wrong
    for body, status in ((b"[" * 60_000, 400), (b"\xff", 400), (b" " * 100_000, 413)):
        assert server.http.post("/v1/sessions", content=body).status_code == status

    second = server.create("lost-commit", public_key=f"\ufeff\r\n{key.strip()}\r\n\r\n")
    full = server.http.post("/v1/sessions", json={"scenario": "lost-commit", "public_key": key})
    assert full.status_code == 429 and "--max-sessions" in full.text
    assert server.http.post(f"{second.path}/expire").json()["status"] == "expired"
    assert screen_of(second.cast()) == ""
    server.create("lost-commit")

    done = session.run()
    assert done.returncode == 1 and "Broken" in done.stdout and session.read()["outcome"] == "broken"
    env = project.env | {"RUNOPSY_CONTROL_TOKEN": TOKEN}
    assert "Another server" in project.cli("scenario", "serve", code=2, env=env).stderr


def test_a_server_does_not_start_unsafely(project):
    assert "RUNOPSY_CONTROL_TOKEN" in project.cli("scenario", "serve", code=2).stderr
    project.env["RUNOPSY_CONTROL_TOKEN"] = "short"
    # An address kept for documentation, which no machine has: nothing could listen there if the refusal were lost.
    for flag in ("--bind", "--ssh-bind"):
        assert "--beyond-loopback" in project.cli("scenario", "serve", flag, "192.0.2.1:0", code=3).stderr
    assert "16 characters" in project.cli("scenario", "serve", "--beyond-loopback", code=3).stderr
    assert "--max-memory" in project.cli("scenario", "serve", "--max-memory", "512", code=2).stderr

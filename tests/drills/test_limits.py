"""What a session may use, and that nothing of it is left when it ends."""

import json

from tests.support.drills import alive, eventually, screen_of

STUBBORN = "(trap '' HUP TERM; setsid sleep 600 &)"


def test_a_session_at_its_limits_harms_no_other(serve):
    server = serve("--max-memory", "60MB", "--max-disk", "5MB", "--max-processes", "20", "--max-transcript", "50kB")
    greedy, modest = server.create(), server.create()
    shell, neighbour = greedy.connect(), modest.connect()

    # Each of these fits alone.
    hog = "python -c 'import time; kept = b\"x\" * 30_000_000; time.sleep(3)'"
    assert "may use 60 MB of memory" in shell.ask(f"{hog} & {hog}; wait")
    in_a_file = (
        "import os, time; f = os.memfd_create('f'); [os.write(f, bytes(10**6)) for _ in range(70)]; time.sleep(20)"
    )
    assert "Killed" in shell.ask(f'python -c "{in_a_file}"')
    assert "MemoryError" in shell.ask("python -c 'bytes(10**9)'")

    sleepers = "import subprocess as s; all = [s.Popen(['sleep', '2']) for _ in range(40)]"
    refused = shell.ask(f'python -c "{sleepers}"; sleep 3')
    assert "Resource temporarily unavailable" in refused

    for path in ("/dev/shm/big", "/tmp/big", "big"):
        assert "No space left" in shell.ask(f"rm -f /dev/shm/big /tmp/big; head -c 9000000 /dev/zero > {path}")
    eventually(lambda: "5 MB of disk are full" in screen_of(greedy.cast()))
    assert shell.ask("touch /big /dev/big 2>&1 | grep -c Read-only").endswith("2")
    assert "unshare failed" in shell.ask("unshare -U true")
    assert "It passes" in neighbour.ask("head -c 3000000 /dev/zero > big && echo hello > greeting.txt && verify")

    assert "transcript has reached its size limit" in shell.ask("seq 30000")
    assert len(server.http.get(f"{greedy.path}/transcript").content) <= 50_000
    shell.sendline("rm big; seq 6000 | xargs touch")
    assert "more than 4,882 files" in shell.finish()[1]
    assert (greedy.read()["outcome"], greedy.read()["transcript_truncated"]) == ("failed", True)

    neighbour.sendline("exit")
    assert neighbour.finish()[0] == 0


def test_expiry_deletion_and_the_time_limit_leave_no_process(project, serve):
    server = serve()
    for method, suffix in (("POST", "/expire"), ("DELETE", "")):
        session = server.create("stock-service")
        shell = session.connect()
        shell.ask(STUBBORN)
        processes = server.processes()
        assert "sleep" in [process.name() for process in alive(processes)]
        assert server.http.request(method, session.path + suffix).is_success
        assert alive(processes) == []
        assert "the operator ended the session" in shell.finish()[1]

    unused, late = server.create(ttl_seconds=1), server.create(ttl_seconds=6)
    shell = late.connect(wait=False)
    shell.sendline(STUBBORN)
    processes = eventually(server.processes)
    assert "the session expired" in shell.finish()[1]
    assert alive(processes) == server.processes() == []
    for session, outcome in ((unused, None), (late, "failed")):
        assert (session.read()["status"], session.read()["outcome"]) == ("expired", outcome)
        assert "Permission denied" in session.run().stderr

    project.edit("greet/scenario.toml", "hints =", "time_limit = 1\nhints =")
    assert "it ran out of time" in server.create().connect(wait=False).finish()[1]


def test_a_killed_server_leaves_no_process_and_loses_no_session(project, serve):
    server = serve()
    finished, running, waiting = server.create(), server.create("stock-service"), server.create()
    assert finished.run(typed="echo hello > greeting.txt").returncode == 0
    running.connect().ask(f"hint; {STUBBORN}")
    processes = server.processes()
    server.process.kill()
    eventually(lambda: alive(processes) == [], seconds=10)
    server.stop()

    finished.server = running.server = waiting.server = server = serve()
    listed = [(s["status"], s["outcome"], s["hints"]) for s in server.http.get("/v1/sessions").json()["sessions"]]
    assert listed == [("ended", "passed", 0), ("ended", "unavailable", 1), ("waiting", None, 0)]
    assert "Hint 1 of 2" in screen_of(running.cast())

    shell = waiting.connect()
    processes = server.processes()
    server.process.terminate()
    assert "the server stopped" in shell.finish()[1]
    assert server.process.wait(60) == 0 and alive(processes) == []
    lines = (project.store.path / "scenario-results.jsonl").read_text().splitlines()
    assert [json.loads(line)["session"] for line in lines] == [finished.id, running.id, waiting.id]

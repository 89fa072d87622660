"""A drill server and its trainees, driven with HTTP and the real OpenSSH client."""

import json
import re
import subprocess
import sys
import time

import httpx
import pexpect
import psutil

TOKEN = "a-token-for-this-test-only"
PROMPT = r"s left\] [^\r\n]*\$ "


def make_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", str(path)], check=True)
    return path


def ssh_options(key, known_hosts):
    """Nothing of the user's own: no settings, no agent and no known hosts."""
    options = [f"UserKnownHostsFile={known_hosts}", "StrictHostKeyChecking=yes", "IdentitiesOnly=yes", "BatchMode=yes"]
    return ["-F", "/dev/null", "-i", str(key), *(f"-o{option}" for option in options)]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def alive(processes):
    def lives(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if lives(process)]


class Server:
    def __init__(self, folder, env, *flags):
        self.folder, self.env, self.terminals = folder, env, []
        binds = ["--bind", "127.0.0.1:0", "--ssh-bind", "127.0.0.1:0"]
        self.process = subprocess.Popen(
            [sys.executable, "-m", "runopsy_replay", "scenario", "serve", "--json", *binds, *flags],
            cwd=folder,
            env=env | {"RUNOPSY_CONTROL_TOKEN": TOKEN},
            stdout=subprocess.PIPE,
        )
        self.url = json.loads(self.process.stdout.readline())["control"]
        self.http = httpx.Client(
            base_url=self.url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60, trust_env=False
        )

    def create(self, scenario="greet", **fields):
        key = make_key(self.folder / f"key-{time.monotonic_ns()}")
        wanted = {"scenario": scenario, "public_key": key.with_suffix(".pub").read_text(), "ttl_seconds": 600}
        answer = self.http.post("/v1/sessions", json=wanted | fields)
        assert answer.status_code == 201, answer.text
        return Session(self, answer.json(), key)

    def processes(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop(self):
        self.process.terminate()
        self.process.communicate(timeout=60)
        self.http.close()
        for terminal in self.terminals:
            terminal.close(force=True)


class Session:
    def __init__(self, server, created, key):
        self.server, self.created, self.key = server, created, key
        self.id, self.path = created["id"], f"/v1/sessions/{created['id']}"

    def read(self):
        return self.server.http.get(self.path).json()

    def cast(self):
        return [json.loads(line) for line in self.server.http.get(f"{self.path}/transcript").text.splitlines()]

    def client(self, *flags, program="ssh", key=None):
        ssh, known = self.read()["ssh"], self.key.with_suffix(".hosts")
        known.write_text(f"[{ssh['host']}]:{ssh['port']} {self.created['ssh']['host_key']}\n")
        options = ssh_options(key or self.key, known)
        return [program, *options, f"-oPort={ssh['port']}", *flags, f"{ssh['user']}@{ssh['host']}"]

    def run(self, *flags, command=(), typed="", env=None, **how):
        argv = [*self.client(*flags, **how), *command]
        return subprocess.run(argv, input=typed, capture_output=True, text=True, timeout=120, env=env)

    def connect(self, *flags, wait=True, env=None):
        self.server.terminals.append(terminal := Terminal(self.client(*flags), env=env))
        if wait:
            terminal.expect(PROMPT)
        return terminal


class Terminal(pexpect.spawn):
    def __init__(self, argv, **options):
        super().__init__(argv[0], argv[1:], encoding="utf-8", timeout=120, dimensions=(24, 500), **options)

    def ask(self, command):
        """What the command printed."""
        self.sendline(f"echo BEG''IN; {command}; echo DO''NE")
        self.expect_exact("BEGIN\r\n")
        self.expect_exact("DONE\r\n")
        printed = self.before
        self.expect(PROMPT)
        return re.sub(r"\r+\n", "\n", printed).strip()

    def finish(self):
        """The exit code, and what was still to be shown."""
        self.expect(pexpect.EOF)
        self.close()
        return self.exitstatus, self.before


def screen_of(cast):
    header, *events = cast
    assert header["version"] == 2 and header["width"] > 0 and header["height"] > 0
    assert [event[0] for event in events] == sorted(event[0] for event in events)
    return "".join(text for _, code, text in events if code == "o")

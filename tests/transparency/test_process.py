"""A recorded command meets its descriptors, pipes, signals and terminal as it does unrecorded."""

import os
import select
import signal
import subprocess
import sys
import termios
import time

import pytest

PLAIN = [sys.executable, "agent.py"]
RECORDED = [sys.executable, "-m", "runopsy_replay", "record", "--", *PLAIN]
WAIT = "for _ in $(seq 200); do [ -e ../done ] && break; sleep 0.05; done"
LINES = {
    "line ends": (
        "print(repr(sys.stdin.read()), sys.stdin.mode, sys.stdin.name, sys.stdin is sys.__stdin__)",
        r"printf 'a\r\nb\rc' | PROGRAM",
        "'a\\r\\nb\\rc' r <stdin> True\n",
    ),
    "a substituted process": ("print(open(sys.argv[1]).read())", "PROGRAM <(echo -n task)", "task\n"),
    "descriptor 3": ("os.write(3, b'result')", "PROGRAM 3>&1", "result"),
    "a descriptor that is closed to say so": (
        "os.close(3)\nfor _ in range(100): os.path.exists('../done') or time.sleep(0.05)\nprint(os.path.exists('../done'))",
        "mkfifo ../ready; (cat ../ready; touch ../done) & PROGRAM 3> ../ready",
        "True\n",
    ),
    "no descriptor of ours among the low ones": ("print(os.open('agent.py', os.O_RDONLY))", "PROGRAM", "3\n"),
    "buffering": ("print('first'); os.write(1, b'second\\n')", "PROGRAM", "second\nfirst\n"),
    "errors among the output": (
        "for n in range(300): print(n, file=sys.stderr if n % 2 else sys.stdout, flush=True)",
        "PROGRAM 2>&1 | grep -v runopsy",
        "".join(f"{n}\n" for n in range(300)),
    ),
    "a closed output": ("os.write(3, repr(sys.stdout).encode())", "PROGRAM 3>&1 >&-", "None"),
    "a finished thread is freed": (
        "import gc, threading, weakref; gc.disable(); t = threading.Thread(); t.start(); t.join(); t = weakref.ref(t); print(t())",
        "PROGRAM",
        "None\n",
    ),
    "a reader that has gone": (
        "for _ in range(2000): print('line', flush=True); time.sleep(0.005)\nopen('../done', 'w')",
        "PROGRAM | head -1; ls ..",
        "line\nproject\n",
    ),
    "a child that outlives it": (
        "import subprocess; subprocess.Popen('sleep 1; echo late; touch ../done', shell=True)",
        f"PROGRAM > ../out; {WAIT}; sleep 0.1; cat ../out",
        "late\n",
    ),
}


@pytest.mark.parametrize(("source", "line", "expected"), LINES.values(), ids=LINES)
def test_a_shell_line_gives_what_it_gives_unrecorded(project, source, line, expected):
    project.write("agent.py", f"import os, sys, time\n{source}\n")
    project.env.pop("PYTHONUNBUFFERED", None)
    assert project.run("bash", "-c", line.replace("PROGRAM", " ".join(RECORDED))).stdout == expected


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_output_that_cannot_be_written_is_a_failure(project):
    project.write("agent.py", "print('lost')")
    done = project.run("bash", "-c", f"{' '.join(RECORDED)} > /dev/full", code=1)
    assert "No space left on device" in done.stderr


def test_bytes_of_standard_input_replay(project):
    project.agent(
        "@rr.tool(effect='read')\ndef look(data): return 1", "look([sys.stdin.readline(), *sys.stdin.buffer])"
    )
    project.run(*RECORDED, input="a\r\n")
    assert project.load().step(1).args == {"data": ["a\r\n"]}
    project.agent("@rr.tool(effect='read')\ndef look(data): return 1", "look([*sys.stdin.buffer])")
    project.run(*RECORDED, input="a\r\nb")
    assert project.json("verify", "last")["status"] == "ok"


COUNTS_SIGNALS = """
import os, signal, sys, time
got = []
for name in ("INT", "QUIT", "USR1", "TERM"):
    signal.signal(getattr(signal, "SIG" + name), lambda number, _: got.append(number))
print(os.getpid(), flush=True)
while signal.SIGTERM not in got:
    time.sleep(0.01)
print(*got)
"""


def start(project):
    project.write("agent.py", COUNTS_SIGNALS)
    options = {"cwd": project.folder, "env": project.env, "text": True, "start_new_session": True}
    recorder = subprocess.Popen(RECORDED, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, **options)
    return recorder, int(recorder.stdout.readline())


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_each_signal_arrives_once(project, send):
    recorder, _ = start(project)
    numbers = [signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGTERM]
    for number in numbers:
        send(recorder.pid, number)
        time.sleep(0.4)
    assert recorder.communicate(timeout=30)[0].split() == [str(int(number)) for number in numbers]
    assert recorder.returncode == 0


def test_killing_the_recorder_kills_the_program(project):
    recorder, _ = start(project)
    recorder.kill()
    recorder.communicate()
    deadline = time.monotonic() + 20
    while project.load().status == "running" and time.monotonic() < deadline:
        time.sleep(0.05)
    assert project.load().status == "interrupted"


class Screen:
    """A terminal, with a command as its foreground job."""

    def __init__(self, project, argv):
        self.keys, end = os.openpty()
        termios.tcsetwinsize(end, (30, 100))
        take = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"
        # curses trusts these over the terminal, and pytest's workers have them.
        env = {name: value for name, value in project.env.items() if name not in ("LINES", "COLUMNS")}
        env |= {"TERM": "xterm", "PS1": "prompt> "}
        self.process = subprocess.Popen([sys.executable, "-c", take, *argv], stdin=end, cwd=project.folder, env=env)
        self.end, self.shown = end, b""

    def expect(self, text):
        while text not in self.shown:
            assert select.select([self.keys], [], [], 15)[0], self.shown
            self.shown += os.read(self.keys, 4096)
        self.shown = self.shown.partition(text)[2]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        os.close(self.keys)
        os.close(self.end)


FULL_SCREEN = """
import curses

def main(screen):
    while True:
        screen.clear()
        screen.addstr(0, 0, "size_%d_%d" % screen.getmaxyx())
        if (key := screen.getch()) != curses.KEY_RESIZE:
            return key

print("key", curses.wrapper(main))
"""


def test_a_full_screen_program_gets_keys_its_size_and_job_control(project):
    project.write("agent.py", FULL_SCREEN)
    with Screen(project, ["bash", "--norc", "+o", "history"]) as screen:
        os.write(screen.keys, " ".join(RECORDED).encode() + b"\n")
        screen.expect(b"size_30_100")
        time.sleep(0.5)  # curses misses a signal that comes while it draws.
        termios.tcsetwinsize(screen.keys, (40, 120))
        screen.expect(b"size_40_120")
        time.sleep(0.5)
        os.write(screen.keys, b"\x1a")
        screen.expect(b"Stopped")
        os.write(screen.keys, b"fg\n")
        screen.expect(b"size_40_120")
        os.write(screen.keys, b"q")  # With no Enter.
        screen.expect(b"key 113\r\n")
        screen.expect(b"recorded run")
    assert project.load().status == "ok"


def test_a_run_on_a_terminal_keeps_its_own_line_ends_and_verifies(project):
    source = "@rr.tool(effect='read')\ndef look(**seen): return 1"
    project.agent(
        source, "look(name=input('name? '), tty=sys.stdout.isatty(), size=os.get_terminal_size()[0]); print('a\\r\\nb')"
    )
    with Screen(project, RECORDED) as screen:
        modes = termios.tcgetattr(screen.end)
        screen.expect(b"name? ")
        os.write(screen.keys, b"Ada\n")
        screen.expect(b"Ada\r\na\r\r\nb\r\n")
        assert screen.process.wait(30) == 0
        assert sys.platform != "linux" or termios.tcgetattr(screen.keys) == modes
    run = project.load()
    assert (run.output, run.step(2).args) == ("a\r\nb\n", {"name": "Ada", "tty": True, "size": 100})
    assert project.json("verify", "last")["status"] == "ok"


def test_windows_gets_one_sentence(project):
    pretend = "import argparse, pathlib, shutil, sys; sys.platform = 'win32'; sys.modules['fcntl'] = None\n"
    done = project.run(
        sys.executable, "-c", pretend + "from runopsy_replay.cli.main import main; sys.exit(main(['runs']))", code=2
    )
    assert done.stderr.startswith("runopsy: Windows is not supported") and done.stderr.count("\n") == 1

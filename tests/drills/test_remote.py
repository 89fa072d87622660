"""`scenario play` at a terminal, and `scenario remote` against a real sshd."""

import getpass
import os
import shlex
import socket
import subprocess
import sys

import pytest

from tests.support import programs
from tests.support.drills import PROMPT, Terminal, make_key, screen_of, ssh_options
from tests.support.project import Project

RUNOPSY = [sys.executable, "-m", "runopsy_replay"]


@pytest.fixture
def remote(tmp_path, project, greet):
    """The command that plays on a machine whose project is `project`."""
    sshd = programs.require_program("/usr/sbin/sshd")
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    host_key, key = make_key(tmp_path / "host"), make_key(tmp_path / "user")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = [f"ListenAddress=127.0.0.1:{port}", f"HostKey={host_key}", f"AuthorizedKeysFile={key}.pub"]
    settings += ["PidFile=none", "StrictModes=no", "PasswordAuthentication=no", f"SetEnv=HOME={tmp_path}"]
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host.pub').read_text()}")
    ssh = shlex.join(["ssh", *ssh_options(key, tmp_path / "known"), "-p", str(port)])
    argv = [sshd, "-D", "-e", "-f", "/dev/null", *(f"-o{setting}" for setting in settings)]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert "listening" in server.stderr.readline()
            host = ["--host", f"{getpass.getuser()}@127.0.0.1", "--ssh", ssh]
            yield ["scenario", "remote", *host, "--runopsy", shlex.join(RUNOPSY), "--folder", str(project.folder)]
        finally:
            server.terminate()


@pytest.mark.skipif(os.geteuid() != 0, reason="sshd can give a terminal only if root started it")
def test_a_remote_drill_brings_its_result_home(tmp_path, world, remote):
    home = Project(tmp_path / "home", world)
    shell = Terminal([*RUNOPSY, *remote, "greet", "--trainee", "ada"], cwd=home.folder, env=home.env)
    shell.expect(PROMPT)
    assert "Use echo" in shell.ask("hint")
    assert "It passes" in shell.ask("echo hello > greeting.txt; verify")
    shell.sendline("exit")
    code, shown = shell.finish()
    assert code == 0 and "human  1/1" in shown
    (result,) = home.json("scenario", "list", "--results")["results"]
    assert (result["outcome"], result["hints"], result["trainee"]) == ("passed", 1, "ada")
    assert "It passes" in screen_of(result["transcript"])

    assert [r["outcome"] for r in home.json(*remote, "greet", code=1)["results"]] == ["passed", "failed"]
    assert "There is no scenario" in home.cli(*remote, f"x; touch {tmp_path}/ran", code=2).stderr
    assert not (tmp_path / "ran").exists()
    assert "--runopsy" in home.cli(*remote, "greet", "--runopsy", "not-installed", code=2).stderr


def test_local_play_keeps_a_transcript_and_is_scored_when_the_terminal_goes(project, greet):
    shell = Terminal([*RUNOPSY, "scenario", "play", "greet"], cwd=project.folder, env=project.env)
    shell.expect(PROMPT)
    shell.sendline("(echo sle''eping; exec sleep 600)")
    shell.expect("sleeping")
    shell.sendintr()
    shell.expect(PROMPT)
    shell.ask("echo hello > greeting.txt")
    shell.ptyproc.fileobj.close()
    shell.wait()
    (result,) = project.json("scenario", "list", "--results")["results"]
    assert result["outcome"] == "passed" and "Make greeting.txt" in screen_of(result["transcript"])

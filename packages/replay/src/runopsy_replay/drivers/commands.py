"""The program of a fork that follows a thread of recorded commands. They take turns in its one process."""

import os
import runpy
import sys
import traceback

from runopsy_adapter import calls, usercode
from runopsy_adapter.recording.commands import python_program
from runopsy_core.secrets.redaction import from_environment
from runopsy_core.values.decoding import decode
from runopsy_replay.forks.inside.start import attach
from runopsy_replay.forks.protocol import read_config


def main(config_path: str) -> None:
    remote = attach(config_path)
    entry = from_environment(read_config(config_path)["entry"])
    argv = entry["argv"]
    sys.path.insert(0, os.getcwd())
    for turn in entry["turns"]:
        try:
            _run(decode(argv))
        except SystemExit:
            pass  # A program may leave with any code to say that it waits for an answer.
        except Exception:
            traceback.print_exc()
        with calls.unrecorded():
            for module in list(usercode.user_modules()):  # The next command imported them anew.
                if module.__name__ != "__main__":
                    sys.modules.pop(module.__name__, None)
        argv, remote.digest_key = turn["args"], turn.get("key") or remote.digest_key
    _run(decode(argv))


def _run(argv: list[str]) -> None:
    words = python_program(argv)
    assert words is not None, "the plan has refused any other command"
    if words[0] == "-m":
        sys.argv[:], sys.path[0] = words[1:], os.getcwd()
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv[:], sys.path[0] = words, os.path.dirname(os.path.realpath(words[0]))
        runpy.run_path(words[0], run_name="__main__")

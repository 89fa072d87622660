"""A pytest test that stands for a bundle: it fails until the bug is fixed."""

import os
from pathlib import Path

from runopsy_core.errors import RunopsyError
from runopsy_replay.bundles.bundle import Bundle
from runopsy_replay.bundles.signature import describe, signature_id

_MARK = "# Written by `runopsy repro --emit-test`."
_TEST = """\
{mark} Keep the bundle where this file finds it.

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
RUNOPSY_BUNDLE = HERE / {bundle!r}
FAILURE = {failure!r}
FLAGS = {flags!r}


def test_repro_{name}():
    command = [sys.executable, "-m", "runopsy_replay", "repro", str(RUNOPSY_BUNDLE), "--yes", *FLAGS]
    done = subprocess.run(command, cwd=HERE / {home!r}, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, f"{{FAILURE}}\\n{{done.stdout}}\\n{{done.stderr}}"
"""


def emit_test(bundle: Bundle, file: Path, home: Path, destination: Path | None, flags: list[str]) -> Path:
    """Write the test, by default into the checkout's `tests`. Only an earlier one of these is ever overwritten."""
    name = signature_id(bundle.manifest["signature"])
    path = destination or home / "tests"
    if path.suffix != ".py":
        path /= f"test_repro_{name}.py"
    if path.exists() and not path.read_bytes().startswith(_MARK.encode()):
        raise RunopsyError(f"{path} exists already; give --emit-test another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = path.resolve().parent
    text = _TEST.format(
        mark=_MARK,
        failure=describe(bundle.manifest["signature"]),
        name=name if name.isascii() else "bundle",
        bundle=os.path.relpath(file.resolve(), folder),
        home=os.path.relpath(home, folder),
        flags=flags,
    )
    path.write_text(text, encoding="utf-8")
    return path

"""The files that `runopsy init` writes."""

import json
import os
from pathlib import Path

from runopsy_core.settings import FILE_NAME
from runopsy_replay.asking.credentials import KEY_FILE
from runopsy_replay.fix.config import guess_test_command
from runopsy_replay.fix.request import NOTES_FILE, Config
from runopsy_replay.git import run_git

_SETTINGS = """\
# Settings for runopsy. Commit this file; keys go in {keys}. A line that is commented out shows its default.

[fix]
# The whole test suite. A patch is offered only if this has no new failure.
{test}

# Makes a fresh checkout ready, such as "npm ci". It runs at every commit that is tried, may use the network, and can
# write only in the checkout and /tmp. Without it, your node_modules and virtual environment are lent.
# setup = ""

# Compiles, such as "make". It runs after the set-up and after a candidate's edits, with no network.
# A commit where either of these fails is skipped.
# build = ""

# Time limits, in seconds. The first is for the build too.
# setup_timeout = {setup_timeout:g}
# repro_timeout = {repro_timeout:g}
# test_timeout = {test_timeout:g}
# model_timeout = {model_timeout:g}

# How many patches are written side by side.
# candidates = {candidates}

# How often the model may try to write the repro, and to name the line at fault.
# attempts = {attempts}

# How far back to search, and how often to check the first bad commit and its parent again.
# max_commits = {max_commits}
# rechecks = {rechecks}

# The model's name, as its provider spells it. Empty: a default for the provider whose key is found.
# model = ""

# What the model is told about this project.
# notes = "{notes}"
"""
_NOTES = """\
# Notes on this project

<!--
`runopsy fix` gives this file to the model, without these comments. Worth a few lines each:
what the project does, where its code and tests are, how one test is run, and what a patch must not change.
-->
"""
_KEYS = """\
# Keys for `runopsy fix`, which takes the first that is set here or in the environment. Never commit this file.
# OPENAI_API_KEY=
# OPENAI_BASE_URL=
# ANTHROPIC_API_KEY=
# ANTHROPIC_BASE_URL=
# AI_GATEWAY_API_KEY=
# VERCEL_OIDC_TOKEN=
"""


def _create(path: Path, text: str, mode: int) -> str:
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    except FileExistsError:
        return "kept"
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
    return "added"


def _ignore_keys(folder: Path) -> str:
    """Adds a line at the end of .gitignore, unless git ignores the file already."""
    path, line = folder / ".gitignore", f"/{KEY_FILE}".encode()
    before = path.read_bytes() if path.exists() else None
    asked = run_git(folder, "check-ignore", "--quiet", "--no-index", KEY_FILE, literal_paths=False)
    if asked.exit_code == 0 or line in (before or b"").split():
        return "kept"
    newline = b"\r\n" if b"\r\n" in (before or b"") else b"\n"
    with path.open("ab") as file:
        if before and not before.endswith(b"\n"):
            file.write(newline)
        file.write(line + newline)
    return "added" if before is None else "extended"


def initialise(folder: Path) -> dict[str, str]:
    """Each file, and whether it was `added`, `kept` or `extended`."""
    guess = guess_test_command(folder)
    test = f"test = {json.dumps(guess)}" if guess else '# test = ""'
    settings = _SETTINGS.format_map({**vars(Config()), "test": test, "keys": KEY_FILE})
    return {
        FILE_NAME: _create(folder / FILE_NAME, settings, 0o666),
        NOTES_FILE: _create(folder / NOTES_FILE, _NOTES, 0o666),
        ".gitignore": _ignore_keys(folder),
        KEY_FILE: _create(folder / KEY_FILE, _KEYS, 0o600),
    }

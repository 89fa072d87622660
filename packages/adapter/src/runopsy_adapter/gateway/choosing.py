"""Tells from a command line which kind of program it starts."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence

from runopsy_adapter.gateway.coding_agents import CodingAgent, agent_named
from runopsy_adapter.recording.commands import is_python_alone

_LAUNCHERS = (
    r"(ba|da|z|k|fi|a)?sh|env|time(out)?|nice|nohup|setsid|stdbuf|xargs|flock|sudo|exec|make|just|task|direnv|dotenv"
    r"|op|doppler|mise|conda|(micro)?mamba|pixi|rye|pyenv|uvx?|pipx|poetry|pipenv|pdm|hatch|tox|nox|xvfb-run|taskset"
)
_PYTHON_RUNNERS = r"uvx?|pipx|poetry|pipenv|pdm|hatch|rye|tox|nox|.*\.py|.*(python|pypy)[\d.]*t?|PY(THON)?\w*"
_PACKAGE_RUNNERS = ("npx", "bunx", "pnpx", "pnpm", "yarn", "npm", "node", "bun")
_RECIPES = {"make": ("GNUmakefile", "makefile", "Makefile"), "just": ("justfile",), "task": ("Taskfile.yml",)}
_MOST_SCRIPT_BYTES = 64 << 10


def find_agent(argv: Sequence[str]) -> CodingAgent | None:
    if is_python_alone(argv):
        return None
    if os.path.basename(argv[0]) in _PACKAGE_RUNNERS:
        named = [word for word in argv[1:] if not word.startswith("-") and word not in ("exec", "dlx", "x")]
        return agent_named(named[0]) if named else None
    found = (agent_named(word) for word in _words(argv) if not word.endswith(".js") or word == argv[0])
    return next(filter(None, found), None)


def needs_gateway(argv: Sequence[str]) -> bool:
    """A launcher or a shell script is taken for Python's if it names Python before it names a coding agent."""
    if is_python_alone(argv):
        return False
    for word in _words(argv):
        if agent_named(word):
            return True
        if re.fullmatch(_PYTHON_RUNNERS, os.path.basename(word)) or is_python_alone([word]):
            return False
    return True


def _words(argv: Sequence[str]) -> Iterator[str]:
    """Those that may name a program, with the words of the scripts that are named."""
    yield argv[0]
    name = os.path.basename(argv[0])
    if re.fullmatch(_LAUNCHERS, name):
        for word in _split(" ".join(argv[1:])):
            yield word
            if word in _PACKAGE_RUNNERS[-2:]:
                return
            yield from _script_words(word, depth=2, is_script=name.endswith("sh"))
        for recipe in _RECIPES.get(name, ()):
            yield from _script_words(recipe, depth=2, is_script=True)
    else:
        yield from _script_words(argv[0], depth=2, is_script=False)


def _split(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"[\w@./+-]+", text)))


def _script_words(word: str, *, depth: int, is_script: bool) -> Iterator[str]:
    path = shutil.which(word) or word
    if not (depth and os.path.isfile(path) and os.access(path, os.R_OK)):
        return
    with open(path, errors="replace") as file:
        text = file.read(_MOST_SCRIPT_BYTES)
    if re.match(r"#!.*sh\b", text) or (is_script and "\0" not in text and not text.startswith("#!")):
        for inner in _split(re.sub(r"(?m)^\s*#.*", "", text)):
            yield inner
            yield from _script_words(
                inner.removeprefix("/") if not os.path.exists(inner) else inner, depth=depth - 1, is_script=False
            )

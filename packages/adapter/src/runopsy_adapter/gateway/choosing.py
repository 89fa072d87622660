"""Tells from a command line which kind of program it starts."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from runopsy_adapter.gateway.coding_agents import CodingAgent, agent_named
from runopsy_adapter.recording.commands import is_python_alone, python_program
from runopsy_adapter.recording.launches import AGENT_SDKS

_LAUNCHERS = (
    r"(ba|da|z|k|fi|a)?sh|env|time(out)?|nice|nohup|setsid|stdbuf|xargs|flock|sudo|exec|make|just|task|direnv|dotenv"
    r"|op|doppler|mise|conda|(micro)?mamba|pixi|rye|pyenv|uvx?|pipx|poetry|pipenv|pdm|hatch|tox|nox|xvfb-run|taskset"
)
_PYTHON_RUNNERS = r"uvx?|pipx|poetry|pipenv|pdm|hatch|rye|tox|nox|.*\.py|.*(python|pypy)[\d.]*t?|PY(THON)?\w*"
_PACKAGE_RUNNERS = ("npx", "bunx", "pnpx", "pnpm", "yarn", "npm", "node", "bun")
_RECIPES = {"make": ("GNUmakefile", "makefile", "Makefile"), "just": ("justfile",), "task": ("Taskfile.yml",)}
_CLIENTS = frozenset({"curl", "wget", "xh", "gh", "nc", "node", "npx", "deno", "bun", "psql", "mysql", "redis-cli"})
_FILTER = re.compile(
    r"""(?x) [\w./-]*python[\d.]* (\ +-[A-Za-z])*? \ +
    ( -m\ *(json(\.tool)?|base64|uuid|http\.server)\b | -c\ *(?=["']\s*(print\b|(import|from)\ +(json|sys|os)\b)) )"""
)
_NOTHING = re.compile(r"(?!)")
_IMPORT = re.compile(r"(?m)^[ \t]*(?:from|import) +(\.*)([\w.]*)(?: +import +([\w, ]*))?")
_MOST_MODULES = 300
_MOST_SCRIPT_BYTES = 64 << 10


def find_agent(argv: Sequence[str]) -> CodingAgent | None:
    if is_python_alone(argv):
        return _agent_behind(argv)
    if os.path.basename(argv[0]) in _PACKAGE_RUNNERS:
        named = [word for word in argv[1:] if not word.startswith("-") and word not in ("exec", "dlx", "x")]
        return agent_named(named[0]) if named else None
    found = (agent_named(word) for word in _words(argv) if not word.endswith(".js") or word == argv[0])
    return next(filter(None, found), None)


def needs_gateway(argv: Sequence[str]) -> bool:
    """A launcher or a shell script is taken for Python's if it names Python before it names a coding agent.

    That does not hold for one that makes requests itself, and has Python only as a filter.
    """
    if is_python_alone(argv):
        return _agent_behind(argv) is not None
    for word in _words(argv, _FILTER if other_clients(argv) else _NOTHING):
        if agent_named(word):
            return True
        if re.fullmatch(_PYTHON_RUNNERS, os.path.basename(word)) or is_python_alone([word]):
            return False
    return True


def _agent_behind(argv: Sequence[str]) -> CodingAgent | None:
    """The coding agent that a Python program drives through an SDK, by the imports of its own modules."""
    if (words := python_program(argv)) is None:
        return None
    root = Path() if words[0] == "-m" else Path(words[0]).parent
    waiting = _module_files(root, f"{words[1]}.__main__") if words[0] == "-m" else [Path(words[0])]
    seen = set(waiting)
    while waiting and len(seen) < _MOST_MODULES:
        with contextlib.suppress(OSError):
            for dots, module, names in _IMPORT.findall((file := waiting.pop()).read_text(errors="replace")):
                if not dots and module.partition(".")[0] in AGENT_SDKS:
                    return agent_named(AGENT_SDKS[module.partition(".")[0]])
                start = file.parent.joinpath(*[".."] * (len(dots) - 1)) if dots else root
                dotted = [module, *(f"{module}.{name}" for name in re.findall(r"\w+", names))]
                new = {found.resolve() for name in dotted for found in _module_files(start, name)} - seen
                seen |= new
                waiting += new
    return None


def _module_files(root: Path, name: str) -> list[Path]:
    """Those that importing this name runs."""
    parts = [part for part in name.split(".") if part]
    stems = [root.joinpath(*parts[:length]) for length in range(1, len(parts) + 1)]
    return [file for stem in stems for file in (Path(f"{stem}.py"), stem / "__init__.py") if file.is_file()]


def other_clients(argv: Sequence[str]) -> list[str]:
    """The programs for making requests that a launcher or a shell script names."""
    named = () if is_python_alone(argv) else map(os.path.basename, _words(argv))
    return sorted(set(named) & _CLIENTS)


def limits_node(argv: Sequence[str], node_options: str) -> bool:
    """Whether the command may start Node under its permission model."""
    words = [*argv, *node_options.split(), *(_words(argv) if argv else ())]
    if {"npm", "pnpm", "yarn"} & set(map(os.path.basename, words)):
        words += _script_words("package.json", _NOTHING, depth=1, is_script=True)
    return bool({"--permission", "--experimental-permission"} & set(words))


def _words(argv: Sequence[str], ignored: re.Pattern[str] = _NOTHING) -> Iterator[str]:
    """Those that may name a program, with the words of the scripts that are named."""
    yield argv[0]
    name = os.path.basename(argv[0])
    if re.fullmatch(_LAUNCHERS, name):
        for word in _split(ignored.sub("", " ".join(argv[1:]))):
            yield word
            if word in _PACKAGE_RUNNERS[-2:]:
                yield from (later for later in _split(" ".join(argv)) if later.startswith("--"))
                return
            yield from _script_words(word, ignored, depth=2, is_script=name.endswith("sh"))
        for recipe in _RECIPES.get(name, ()):
            yield from _script_words(recipe, ignored, depth=2, is_script=True)
    else:
        yield from _script_words(argv[0], ignored, depth=2, is_script=False)


def _split(text: str) -> list[str]:
    """The start of a value such as `aws:amz` or `python:3` names no program."""
    return list(dict.fromkeys(word for word, colon in re.findall(r"([\w@./+-]+)(:(?=\w))?", text) if not colon))


def _script_words(word: str, ignored: re.Pattern[str], *, depth: int, is_script: bool) -> Iterator[str]:
    path = shutil.which(word) or word
    if not (depth and os.path.isfile(path) and os.access(path, os.R_OK)):
        return
    with open(path, errors="replace") as file:
        text = file.read(_MOST_SCRIPT_BYTES)
    if re.match(r"#!.*sh\b", text) or (is_script and "\0" not in text and not text.startswith("#!")):
        for inner in _split(re.sub(r"(?m)^\s*#.*", "", ignored.sub("", text))):
            yield inner
            yield from _script_words(
                inner.removeprefix("/") if not os.path.exists(inner) else inner,
                ignored,
                depth=depth - 1,
                is_script=False,
            )

"""Finds the edits that a replay did not try: in a file that it kept as recorded, or in code that it does not run.

A served tool has no body and a served child process does not start, so what an edit does to them cannot show.
"""

import ast
import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from runopsy_adapter.usercode import source_digest
from runopsy_core.files.restore import first_state
from runopsy_core.run.model import Step
from runopsy_core.run.records import Uncompared
from runopsy_core.settings import FILE_NAME
from runopsy_core.store.runs import Run
from runopsy_replay.isolation.todays_files import edited_files, recorded_source

_OUR_DOCUMENTS = re.compile(rb'"stages_run":|<testsuites [^>]*name="runopsy replay"')
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class _Definition(NamedTuple):
    """A function, a method or a variable of a module."""

    name: str
    form: str
    """Its syntax tree, without comments, layout or docstring."""
    uses: frozenset[str]
    """The names in it, and the words of its texts."""
    labels: frozenset[str]
    """What a tool that it defines may be called."""


def untried_edits(source: Run, replay: Run) -> list[Uncompared]:
    then, now, home = first_state(source), first_state(replay) or {}, Path(source.header.workspace or "")
    if source.coding_agent:
        return []
    if then is None:
        return _by_history(source, replay)
    edited = edited_files(source, home)
    if not edited:
        return []
    code = [path for path in then if path.endswith(".py") and f"{home}/{path}" in source.notes.get("code", ())]
    recorded = [it for path in code for it in _definitions(_content(source, then[path]))]
    found = []
    if not hasattr(source.header, "pseudonymised_at"):
        named = {word for it in recorded for word in it.uses}
        kept = [path for path in edited if now.get(path) == then[path] and not path.endswith(".py")]
        kept = [
            path for path in kept if Path(path).name in named or not _is_no_input(path, _content(source, then[path]))
        ]
        found = [Uncompared(step=None, what=f"the file {path}, which differs today and is not in git") for path in kept]
    changed = {Path(path).name for path in edited if now.get(path) != then[path] or path.endswith(".py")}
    for path in set(code) & set(edited):
        if path in now:
            old, new = (set(_definitions(_content(*it))) for it in ((source, then[path]), (replay, now[path])))
            changed |= {it.name for it in old ^ new}
    return found + _in_served_steps(source, replay, changed, recorded)


def _by_history(source: Run, replay: Run) -> list[Uncompared]:
    """A run with no workspace does not hold its code, but git may."""
    digests = {path: digest for path, digest in source.notes.get("code", {}).items() if path.endswith(".py")}
    edited = {path for path, digest in digests.items() if source_digest(path) not in (digest, None)}
    changed, recorded = set[str](), list[_Definition]()
    for path, digest in digests.items() if edited else ():
        if (content := recorded_source(Path(path), digest)) is not None:
            recorded += (old := _definitions(content))
            new = _definitions(Path(path).read_bytes()) if path in edited else old
            changed |= {it.name for it in {*old} ^ {*new}}
    return _in_served_steps(source, replay, changed, recorded)


def _in_served_steps(source: Run, replay: Run, changed: set[str], recorded: list[_Definition]) -> list[Uncompared]:
    found = []
    for step in _served(source, replay) if changed else ():
        if reached := sorted(changed & _reach(step, recorded)):
            what = f"what the edit of {', '.join(reached)} does inside {step.name}, which a replay does not run"
            found.append(Uncompared(step=step.index, what=what))
    return found


def _is_no_input(path: str, content: bytes) -> bool:
    """Our settings, a plan or a report of ours, or the still empty file to which the shell sent the output."""
    is_ours = Path(path).name == FILE_NAME or path.endswith(".repro") or _OUR_DOCUMENTS.search(content) is not None
    return is_ours or not content


def _content(run: Run, entry: tuple[str, int, str]) -> bytes:
    return run.blobs.get(entry[2]) if entry[0] in "fr" else b""


def _served(source: Run, replay: Run) -> list[Step]:
    """The first step of each tool, and of each command, that was answered from the recording."""
    reused = {step.counterpart for step in replay.steps if step.source == "reused"}
    steps = (it for it in source.steps if it.index in reused and not (it.is_wire or it.facts.get("scope")))
    first: dict[str, Step] = {}
    for step in steps:
        if step.kind in ("tool", "process"):
            first.setdefault(step.name if step.kind == "tool" else str(step.args_tree.get("command")), step)
    return list(first.values())


def _reach(step: Step, definitions: list[_Definition]) -> set[str]:
    """Every name that the step's code may use, by name alone."""
    if step.kind == "process":
        return set(_words(str(step.args_tree.get("command"))))
    by_name: dict[str, list[_Definition]] = {}
    for definition in definitions:
        by_name.setdefault(definition.name, []).append(definition)
    waiting = [it.name for it in definitions if {step.name, step.name.rpartition(".")[2]} & it.labels]
    reached = set(waiting)
    while waiting:
        new = {name for it in by_name.get(waiting.pop(), ()) for name in it.uses} - reached
        reached |= new
        waiting += new
    return reached


def _words(text: str) -> list[str]:
    """Those that could be a file's name."""
    return re.findall(r"[\w-]+(?:\.[\w-]+)+|(?<=/)[\w-]+", text)


def _definitions(content: bytes) -> list[_Definition]:
    with contextlib.suppress(SyntaxError, ValueError):
        return list(_defined_in(ast.parse(content).body))
    return []


def _defined_in(body: list[ast.stmt], owner: frozenset[str] = frozenset()) -> Iterator[_Definition]:
    """`owner` has the labels of the class around these statements."""
    for node in body:
        if isinstance(node, ast.ClassDef):
            fields = [it for it in node.body if isinstance(it, ast.Assign | ast.AnnAssign)]
            yield from _defined_in(node.body, frozenset({node.name, *_texts(fields)}))
        elif isinstance(node, _FUNCTIONS):
            statements = node.body[1:] if ast.get_docstring(node) else node.body
            labels = {node.name, *_texts(node.decorator_list), *owner}
            yield _definition(node.name, [node.args, *statements], frozenset(labels))
            yield from _defined_in([it for it in node.body if isinstance(it, _FUNCTIONS)])
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            for name in (it.id for target in targets for it in ast.walk(target) if isinstance(it, ast.Name)):
                yield _definition(name, [node.value], frozenset())
        elif isinstance(node, ast.If | ast.Try | ast.With):
            yield from _defined_in([it for it in node.body if isinstance(it, (*_FUNCTIONS, ast.ClassDef))], owner)


def _definition(name: str, parts: list[ast.AST], labels: frozenset[str]) -> _Definition:
    nodes = [node for part in parts for node in ast.walk(part)]
    own = {it.arg for it in nodes if isinstance(it, ast.arg)}
    own |= {it.id for it in nodes if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store)}
    uses = {it.id for it in nodes if isinstance(it, ast.Name)} - own
    uses |= {it.attr for it in nodes if isinstance(it, ast.Attribute)}
    uses |= {word for text in _texts(parts) for word in _words(text)}
    return _Definition(name, "".join(map(ast.dump, parts)), frozenset(uses), labels)


def _texts(parts: "list[ast.AST] | list[ast.expr] | list[ast.Assign | ast.AnnAssign]") -> list[str]:
    constants = (node.value for part in parts for node in ast.walk(part) if isinstance(node, ast.Constant))
    return [value for value in constants if isinstance(value, str)]

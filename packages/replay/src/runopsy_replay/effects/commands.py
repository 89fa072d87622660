"""Classifies a shell command by parsing it. The worst part decides; what does not parse is `unknown`."""

import fnmatch
import functools
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from runopsy_replay.effects.programs import DYNAMIC, classify_program, verdict_for
from runopsy_replay.effects.verdict import Verdict, worst

MAX_COMMAND_BYTES = 1 << 20
MAX_WRAPPERS = 8

_SHELLS = ("bash", "sh", "zsh", "dash")
_SYSTEM_FOLDERS = re.compile(r"^(/usr(/local)?)?/s?bin/")
_HARMLESS_VARIABLE = re.compile(r"[a-z_][a-z0-9_]*(?<!proxy)|LANG|LC_\w+|TZ|NO_COLOR|COLUMNS|TERM|CI|IFS")
_HIDDEN_SUBSTITUTION = re.compile(r"(?<!\\)(?:\\\\)*(?:`|\$\()")
_SAFE_TARGETS = ("/dev/null", "/dev/stdout", "/dev/stderr")
# Each wrapper: its flags that take a value, its flags that take none, and how many operands come before the command.
_WRAPPERS: dict[str, tuple[str, str, int]] = {
    "env": ("-u -C", "-i -", 0),
    "sudo": ("-u -g", "-E -n -H", 0),
    "timeout": ("-s -k --signal --kill-after", "--foreground --preserve-status", 1),
    "xargs": ("-I -n -P -d -L -s -a", "-0 -r -t --null --no-run-if-empty", 0),
    "nice": ("-n", "", 0),
    "stdbuf": ("-o -e -i", "", 0),
    "time": ("", "-p", 0),
    "command": ("", "-p", 0),
    "builtin": ("", "", 0),
    "exec": ("", "", 0),
    "nohup": ("", "", 0),
    "setsid": ("", "-f", 0),
}


def _unknown(reason: str) -> Verdict:
    return Verdict("unknown", reason, "command", confinable=True)


@functools.cache
def _language() -> Any:
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Language(tree_sitter_bash.language())


def parse_shell(text: str) -> Any:
    import tree_sitter

    return tree_sitter.Parser(_language()).parse(text.encode(errors="replace")).root_node


def classify_command(text: str, rules: Mapping[str, str] | None = None) -> Verdict:
    """The effect of a shell command, and the part that decided it.

    `rules` gives effects to commands by how they start, as `[commands]` in `runopsy.toml` does.
    """
    return _classify(text, tuple((rules or {}).items()), 0)


@functools.lru_cache(4096)
def _classify(text: str, rules: tuple[tuple[str, str], ...], depth: int) -> Verdict:
    if len(text.encode(errors="replace")) > MAX_COMMAND_BYTES:
        return _unknown("the command is over 1 MiB long")
    root = parse_shell(text)
    parts = list(_Script(rules, depth).parts(root))
    # The grammar takes these for blanks, and the shell does not.
    if root.has_error or re.search(r"[\0\r\v\f]|\S\\\n\S", text):
        parts.insert(0, _unknown("the command does not parse"))
    return worst(parts) if parts else _unknown("the command is empty")


def _text(node: Any) -> str:
    return str(node.text.decode(errors="replace"))


def literal_of(node: Any) -> str:
    """An argument as the program will get it, with `DYNAMIC` for what is only known then."""
    text = _text(node)
    if node.type in ("word", "number"):
        return re.sub(r"\\(.)", r"\1", text)
    if node.type == "raw_string":
        return text[1:-1]
    if node.type == "string":
        if all(child.type == "string_content" for child in node.named_children):
            return re.sub(r'\\([$`"\\])', r"\1", text[1:-1])
        return "".join(_text(c) if c.type == "string_content" else DYNAMIC for c in node.named_children)
    if node.type in ("concatenation", "command_name") and not re.search(r"\{.*(,|\.\.).*\}", text):
        pieces = [literal_of(child) for child in node.children]
        # An unquoted expansion may split into further arguments.
        return (
            DYNAMIC if any(c.type.endswith(("expansion", "substitution")) for c in node.children) else "".join(pieces)
        )
    return DYNAMIC


class _Script:
    def __init__(self, rules: tuple[tuple[str, str], ...], depth: int) -> None:
        self.rules = rules
        self.depth = depth

    def parts(self, root: Any) -> Iterator[Verdict]:
        waiting = [root]
        while waiting:
            node = waiting.pop()
            yield from self._own_parts(node, root)
            waiting += reversed(node.children)

    def _own_parts(self, node: Any, root: Any) -> Iterator[Verdict]:
        kind = node.type
        if kind == "command" and (name := node.child_by_field_name("name")):
            yield from self._command([literal_of(part) for part in (name, *node.children_by_field_name("argument"))])
        elif kind == "file_redirect":
            yield from _redirect(node)
        elif kind == "heredoc_redirect":
            yield from _here_document(node)
        elif kind in ("variable_assignment", "for_statement"):
            variable = node.child_by_field_name("name") or node.child_by_field_name("variable")
            yield _assignment(_text(variable) if variable else "")
        elif kind == "test_command":
            yield verdict_for("read", "test")
            if re.match(r"\[[^\[].*>", _text(node), re.DOTALL):
                yield verdict_for("write", "[ > ]")
        elif kind in ("function_definition", "declaration_command", "unset_command"):
            yield _unknown("it changes what later commands mean")
        else:
            yield from _hidden_in_text(node, root)

    def _command(self, argv: list[str], wrappers: int = 0) -> Iterator[Verdict]:
        program, args = _SYSTEM_FOLDERS.sub("", argv[0]), argv[1:]
        line = " ".join([program, *args])
        ruled = [
            (len(start), effect, start) for start, effect in self.rules if fnmatch.fnmatchcase(f"{line} ", f"{start} *")
        ]
        if ruled:
            _, effect, start = max(ruled)
            yield Verdict(
                effect, f"`{start}` is {effect} in runopsy.toml", "command", effect in ("read", "write", "unknown")
            )
        elif DYNAMIC in program or wrappers + self.depth > MAX_WRAPPERS:
            yield _unknown("the program to run is not spelled out")
        elif program in _SHELLS and len(args) > 1 and re.fullmatch(r"-[leux]*c", args[0]):
            yield self._script(args[1])
        elif program == "eval":
            yield self._script(" ".join(args))
        elif (program, *args[:1]) in (("command", "-v"), ("command", "-V")):
            yield verdict_for("read", "command -v")
        elif program in _WRAPPERS:
            yield from self._wrapped(program, args, wrappers + 1)
        elif program == "find":
            yield from self._find(args, wrappers + 1)
        else:
            yield classify_program(program[:40], args)

    def _script(self, text: str) -> Verdict:
        inner = _classify(text.replace(DYNAMIC, "$_"), self.rules, self.depth + 1)
        return worst([inner, _unknown("the script to run is not spelled out")]) if DYNAMIC in text else inner

    def _wrapped(self, program: str, args: list[str], wrappers: int) -> Iterator[Verdict]:
        valued, bare, skipped = _WRAPPERS[program]
        marker = None
        while args and (args[0].startswith("-") or (program in ("env", "sudo") and "=" in args[0])):
            flag, *args = args
            if not flag.startswith("-"):
                yield _assignment(flag.partition("=")[0])
            elif flag in valued.split() or flag[:2] in valued.split():
                value = flag[2:] if flag not in valued.split() else args.pop(0) if args else ""
                marker = value if flag.startswith("-I") else marker
            elif flag not in (*bare.split(), "--"):
                yield verdict_for("unknown", f"{program} {flag[:20]}")
        if program == "nohup":
            yield verdict_for("write", program)
        yield from self._inner(program, args[skipped:], marker, wrappers)

    def _inner(self, program: str, inner: list[str], marker: str | None, wrappers: int) -> Iterator[Verdict]:
        if not inner:
            yield verdict_for("read" if program in ("env", "xargs") else "unknown", program)
        elif program == "xargs":
            filled = [arg.replace(marker, DYNAMIC) for arg in inner] if marker else [*inner, DYNAMIC]
            yield from self._command(filled, wrappers)
        else:
            yield from self._command(inner, wrappers)

    def _find(self, args: list[str], wrappers: int) -> Iterator[Verdict]:
        own, rest = [], iter(args)
        for arg in rest:
            if arg in ("-exec", "-execdir", "-ok", "-okdir"):
                inner: list[str] = []
                for word in rest:
                    if word == ";" or (word == "+" and inner[-1:] == [f"./{DYNAMIC}"]):
                        break
                    inner.append(word.replace("{}", f"./{DYNAMIC}"))
                yield from self._command(inner or [DYNAMIC], wrappers)
            else:
                own.append(arg)
        yield classify_program("find", own)


def _hidden_in_text(node: Any, root: Any) -> Iterator[Verdict]:
    kind = node.type
    if kind == "comment":
        if re.search(r"[;&|`>]|[$<]\(", _text(node)) and node.end_byte >= len(root.text.rstrip()):
            yield _unknown("its closing comment may have swallowed a command")
    elif kind in ("word", "regex", "string_content", "extglob_pattern"):
        text = _text(node)
        if _HIDDEN_SUBSTITUTION.search(text) or (kind == "word" and re.search(r"(?<!\\)\n", text)):
            yield _unknown("it holds a part that does not parse")


def _assignment(name: str) -> Verdict:
    if _HARMLESS_VARIABLE.fullmatch(name):
        return verdict_for("read", f"{name}=")
    return _unknown(f"setting {name[:40]} may change what a program does")


def _redirect(node: Any) -> Iterator[Verdict]:
    operator = next((child.type for child in node.children if not child.is_named), "")
    targets = node.children_by_field_name("destination")
    if len(targets) > 1:
        yield _unknown("arguments follow a redirection")
    for target in targets[:1]:
        path = literal_of(target)
        if path.startswith(("/dev/tcp/", "/dev/udp/")):
            yield verdict_for("external", "/dev/tcp")
        elif (
            ">" in operator and path not in _SAFE_TARGETS and not (operator == ">&" and (path.isdigit() or path == "-"))
        ):
            yield verdict_for("write", f"{operator} {path.replace(DYNAMIC, '$')[:40]}")


def _here_document(node: Any) -> Iterator[Verdict]:
    parts = {child.type: _text(child) for child in node.children}
    start = parts.get("heredoc_start", "")
    end = next((child for child in node.children if child.type == "heredoc_end"), None)
    following = _rest_of_line(end) if end else ""
    if end is None or _text(end) != start.strip("'\"\\") or following or node.children_by_field_name("argument"):
        yield _unknown("its here-document does not end as it should")
    if not re.search(r"['\"\\]", start) and _HIDDEN_SUBSTITUTION.search(parts.get("heredoc_body", "")):
        yield _unknown("its here-document runs a command")


def _rest_of_line(node: Any) -> str:
    root = node
    while root.parent:
        root = root.parent
    return str(root.text[node.end_byte - root.start_byte :].partition(b"\n")[0].decode(errors="replace"))


def command_text(value: Any) -> str | None:
    """A shell tool's argument as a command line; None if it is not text or a list of it."""
    if isinstance(value, list) and value and all(isinstance(word, str) for word in value):
        return shlex.join(value)
    return value if isinstance(value, str) else None

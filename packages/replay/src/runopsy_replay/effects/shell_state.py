"""What a command line leaves in the shell that runs it: a working folder, variables, options or a job."""

import re
from typing import Any

from runopsy_replay.effects.commands import literal_of, parse_shell

_LASTING_COMMANDS = frozenset(
    {"cd", "pushd", "popd", "source", ".", "eval", "exec", "alias", "unalias", "set", "shopt", "umask", "ulimit"}
    | {"trap", "read", "builtin", "command", "conda", "mamba", "micromamba", "nvm", "pyenv", "deactivate", "module"}
)
_LASTING_NODES = ("declaration_command", "unset_command", "function_definition")
_OWN_SHELLS = ("subshell", "command_substitution", "process_substitution")
_OPENING_CD = re.compile(r"""\s*(cd\s+(?:[\w./@+-]+|'[^']+'|"[^"$`\\]+"))\s*(?:&&|;|\n)""")
_MAY_FAIL_UNSAID = re.compile(r"[;&|\n]\s*(git )?(e?grep|rg|find|diff|test|\[)\s[^;&|\n]*$")
"""An agent does not report it as a failure when one of these exits with 1."""


def lasting_part(command: str, *, failed: bool) -> str | None:
    """A quick command that leaves the shell as this one does; None if only this one can."""
    opening = _OPENING_CD.match(command)
    root = parse_shell(command[opening.end() if opening else 0 :])
    if root.has_error or _lasts(root):
        return None
    if opening and _MAY_FAIL_UNSAID.search(command):
        return None
    return f"{opening[1]} && {'false' if failed else 'true'}" if opening else "true"  # A failure may undo the `cd`.


def _lasts(root: Any) -> bool:
    waiting = [root]
    while waiting:
        node = waiting.pop()
        name = node.child_by_field_name("name") if node.type == "command" else None
        is_bare_assignment = node.type == "variable_assignment" and node.parent.type != "command"
        if node.type in _LASTING_NODES or is_bare_assignment or (name and literal_of(name) in _LASTING_COMMANDS):
            return True
        waiting += () if node.type in _OWN_SHELLS else node.children
    return False

"""Secrets that a neighbouring value names: in a pair, a list of arguments, a name with a value, an SQL parameter,
a Redis key, or the command that reads them.
"""

import re
from collections.abc import Callable, Iterator

from runopsy_core.secrets import shapes
from runopsy_core.secrets.markers import held_by
from runopsy_core.secrets.names import Claim, bears_out, claim_of, is_random, names_a_secret, pattern
from runopsy_core.values.trees import Tree, tag_of

Hide = Callable[[str], str]
"""Gives the placeholder of a secret."""

HideUnder = Callable[[str, str], str]
"""Gives a value, or its placeholder if the key says that it is a secret."""

_MOST_WORDS = 200
_READS_A_SECRET = (
    r"--(?:[\w-]*(?:password|passphrase|token|secret|key)[\w-]*(?:-stdin\b|-fd[= ]0|[= ](?:-|/dev/stdin)(?!\S))"
    r"|with-(?:token|api-key))|-pass(?:in|out)? stdin|(?<![\w/.-])(?:chpasswd|passwd|htpasswd|smbpasswd|kinit"
    r"|(?:gh|docker|podman|wrangler) secret (?:set|create|put)|pass insert|secret-tool store|git credential)(?!\S)"
)
_READS_A_PASSWORD_FIRST = r"\bsudo (?:-\w+ )*(?:-[a-z]*S|--stdin)"
_PAIRED = {"MSET": 1, "MSETNX": 1, "HSET": 2, "HMSET": 2, "HSETNX": 2, "XADD": 3, "CONFIG SET": 1}
"""The Redis commands that take names and values in turn, and the place of the first name."""
_VALUE_AT = {"SET": 2, "SETNX": 2, "GETSET": 2, "APPEND": 2, "SETEX": 3, "PSETEX": 3}
_PROGRAMS = ("curl", "mysql", "mysqldump", "mariadb", "sshpass", "docker", "podman", "az", "oc", "redis-cli")
_SQL_PARAMETER = r"'(?:[^']|'')*'|(\?\d*|%s|\$\d+|%\(\w+\)s|(?<!:):\w+)"
_SQL_INSERT = r"(?is)\(([^()]*)\)\s*values\s*(?=\()"
_SQL_TOKEN = r"'(?:[^']|'')*'|[(),]|[^\s(),']+"


def _text_of(tree: Tree) -> str | None:
    text = tree["v"] if tag_of(tree) == "bytes" else tree
    return text if type(text) is str else None


def _hidden(tree: Tree, hide: Hide) -> Tree:
    return hide(tree) if type(tree) is str else {**tree, "v": hide(tree["v"])}


def in_list(items: list[Tree], hide: Hide) -> list[Tree]:
    if not 2 <= len(items) <= _MOST_WORDS or (first := _text_of(items[0])) is None:
        return items
    if len(items) == 2 and len(first) < 80 and (value := _text_of(items[1])) and _is_named_by(first, value):
        return [items[0], _hidden(items[1], hide)]
    words = list(items)
    for place, flag in enumerate(items[:-1], 1):
        if type(flag) is str and flag.startswith("-") and type(value := items[place]) is str and len(flag) < 80:
            claim = claim_of(flag)
            takes_value = not value.startswith("-") and not flag.startswith(("--no-", "--ask-", "--prompt-"))
            claim = max(claim, Claim.LIKELY) if claim and flag.endswith("token") else claim
            if takes_value and ((claim is Claim.SURE and "=" not in flag) or bears_out(claim, value)):
                words[place] = hide(value)
    if first.rpartition("/")[2] in _PROGRAMS and all(type(word) is str for word in words):
        line = " ".join(words)
        for start, end in shapes.find(line, held_by(line.lower(), shapes.MARKERS), in_file=False):
            secret = line[start:end]
            words[1:] = [
                word.removesuffix(secret) + hide(secret) if word.endswith(secret) else word for word in words[1:]
            ]
    return items if words == items else words


def _is_named_by(name: str, value: str) -> bool:
    """Two words in a list may as well be two columns, such as `password` and `address2`."""
    claim = claim_of(name)
    if not claim or " " in name:
        return False
    credential = value.rpartition(" ")[2] if name.lower().endswith("authorization") else value
    is_a_name = credential.isidentifier() and credential.islower() and not pattern(r"\d\d").search(credential)
    return bears_out(claim, credential) and (is_random(credential) or not is_a_name)


def in_object(tree: dict[str, Tree], hide: Hide) -> dict[str, Tree]:
    if type(sql := tree.get("sql")) is str:
        return _in_statement(tree, sql, hide) if names_a_secret(sql) else tree
    key = "value" if "value" in tree else "Value"
    value = tree.get(key)
    for label in ("name", "key", "Name", "Key", "header", "field"):
        if type(name := tree.get(label)) is str and type(value) is str and value and len(name) < 80:
            claim = claim_of(name)
            if (claim is Claim.SURE and " " not in name) or bears_out(claim, value):
                return {**tree, key: hide(value)}
    return tree


def in_input(tree: dict[str, Tree], hide: Hide) -> dict[str, Tree]:
    """A child's input, if its command says that it reads a secret there."""
    command, given = tree["command"], tree["input"]
    if type(command) is not str or type(given) is not str:
        return tree
    is_whole = pattern(_READS_A_SECRET).search(command)
    if not (is_whole or pattern(_READS_A_PASSWORD_FIRST).search(command)):
        return tree
    lines = pattern(r"\S(?:[^\r\n]*\S)?")
    return {
        **tree,
        "input": lines.sub(lambda it: it[0] if "REDACTED" in it[0] else hide(it[0]), given, int(not is_whole)),
    }


def _under(keys: list[Tree], value: Tree, hide: HideUnder) -> Tree:
    if type(value) is list:
        return [_under(keys, item, hide) for item in value]
    if tag_of(value) in ("set", "tuple"):
        return {**value, "v": _under(keys, value["v"], hide)}
    for name in filter(None, map(_text_of, keys)):
        value = _hidden(value, lambda text, name=name: hide(name, text)) if _text_of(value) else value  # type: ignore[misc]
    return value


def _verb_of(command: Tree) -> str:
    return (_text_of(command[0]) or "").upper() if type(command) is list and len(command) > 1 else ""


def _in_command(command: Tree, hide: HideUnder) -> Tree:
    if not (verb := _verb_of(command)):
        return command
    words = list(command)
    if verb == "AUTH":
        words[-1] = _under(["password"], words[-1], hide)
    elif verb in _PAIRED:
        for place in range(_PAIRED[verb] + 1, len(words), 2):
            name = "password" if _text_of(words[place - 1]) in ("requirepass", "masterauth") else words[place - 1]
            words[place] = _under([name, *(words[1:2] if verb[0] == "H" else ())], words[place], hide)
    elif (place := _VALUE_AT.get(verb, len(words))) < len(words):
        words[place] = _under(words[1:2], words[place], hide)
    elif verb in ("LPUSH", "RPUSH", "SADD", "SREM", "SISMEMBER"):
        words[2:] = _under(words[1:2], words[2:], hide)
    return words


def in_commands(tree: dict[str, Tree], hide: HideUnder) -> dict[str, Tree]:
    if type(tree.get("commands")) is list:
        return {**tree, "commands": [_in_command(command, hide) for command in tree["commands"]]}
    return {**tree, "command": _in_command(tree["command"], hide)} if "command" in tree else tree


def in_reply(args: Tree, reply: Tree, hide: HideUnder) -> Tree:
    def answering(command: Tree, value: Tree) -> Tree:
        verb = _verb_of(command)
        if verb in ("MGET", "HMGET") and type(value) is list and len(value) < len(command):
            shared = command[1:2] if verb == "HMGET" else []
            return [
                _under([key, *shared], it, hide)
                for key, it in zip(command[len(command) - len(value) :], value, strict=True)
            ]
        gives_values = pattern(r"SET|GET(DEL|EX|SET)?|HGET|HVALS|[LR]POP|LRANGE|LINDEX|SMEMBERS|SPOP").fullmatch(verb)
        return _under(command[1 : 3 if verb == "HGET" else 2], value, hide) if gives_values else value

    commands = args.get("commands")
    if type(commands) is list and type(reply) is list and len(commands) == len(reply):
        return list(map(answering, commands, reply))
    return answering(args.get("command"), reply)


def _secret_slots(sql: str) -> Iterator[re.Match[str]]:
    """The tokens of a statement that are inserted into, or compared with, a column that is named as a secret."""
    token = pattern(_SQL_TOKEN)
    for compared in pattern(r"""\b(\w++)["`\]]?\s*=\s*(?:\w+\()?""").finditer(sql):
        if claim_of(compared[1]) and (found := token.match(sql, compared.end())):
            yield found
    for insert in pattern(_SQL_INSERT).finditer(sql):
        claims = [claim_of(column.strip(' \t\r\n"`[]')) for column in insert[1].split(",")]
        depth = column = 0
        for found in token.finditer(sql, insert.end()):
            if found[0] in ("(", ")"):
                depth += 1 if found[0] == "(" else -1
                column = column if depth else 0
            elif found[0] == ",":
                column += depth == 1
            elif not depth:
                break
            elif column < len(claims) and claims[column]:
                yield found


def _in_statement(tree: dict[str, Tree], sql: str, hide: Hide) -> dict[str, Tree]:
    slots = {slot.start(): slot[0] for slot in _secret_slots(sql)}
    parameters = [found for found in pattern(_SQL_PARAMETER).finditer(sql) if found[1]]
    secret: set[int | str] = set()
    for place, found in enumerate(parameters):
        if found.start() in slots:
            label = found[1].removesuffix(")s").lstrip("?$:%(")
            secret.add(place if found[1] in ("?", "%s") else int(label) - 1 if label.isdigit() else label)

    def hide_value(value: Tree) -> Tree:
        text = _text_of(value)
        return _hidden(value, hide) if text and bears_out(Claim.LIKELY, text) else value

    def hide_row(row: Tree) -> Tree:
        if type(row) is list:
            return [hide_value(value) if place in secret else value for place, value in enumerate(row)]
        if type(row) is dict:
            return {name: hide_value(value) if name in secret else value for name, value in row.items()}
        return row

    for literal in slots.values():
        if literal.startswith("'"):
            sql = sql.replace(literal, f"'{hide_value(literal[1:-1])}'")
    hidden = {**tree, "sql": sql}
    if "params" in tree:
        hidden["params"] = hide_row(tree["params"])
    if type(tree.get("many")) is list:
        hidden["many"] = [hide_row(row) for row in tree["many"]]
    return hidden

"""What a statement does, judged from sqlglot's tokens.

Tokens, not a syntax tree: a parser refuses or skips the dialects' rarer statements, and those matter most here.
"""

import functools
import re
from typing import Any, Literal, NamedTuple

from runopsy_adapter.tools import EFFECTS
from runopsy_core.own_imports import own_imports

StatementRole = Literal["step", "transaction", "setting"]

_TRANSACTION = {"BEGIN", "START", "COMMIT", "END", "ROLLBACK", "ABORT", "SAVEPOINT", "RELEASE"}
_SETTING = {"SET", "RESET", "DISCARD", "DEALLOCATE"}
_READING = {"SELECT", "WITH", "VALUES", "TABLE", "SHOW"}
_CHANGING = {"INSERT", "UPDATE", "MERGE", "REPLACE", "CREATE", "ALTER", "COPY", "GRANT", "REVOKE", "COMMENT"}
_CHANGING |= {"NOTIFY", "REFRESH", "VACUUM", "ANALYZE", "REINDEX", "CLUSTER"}
_REMOVING = {"DELETE", "DROP", "TRUNCATE"}
_BEFORE_TABLE = {"FROM", "INTO", "UPDATE", "TABLE", "TRUNCATE", "VIEW", "INDEX", "COPY", "CALL", "PRAGMA"}
_NOT_A_TABLE = {"IF", "NOT", "EXISTS", "ONLY", "TABLE", "OR", "IGNORE", "REPLACE"}
_ACTING_FUNCTION = re.compile(
    r"NEXTVAL|SETVAL|DBLINK\w*|LO_(?!GET$)\w+|HTTP(_\w+)?|LOAD_EXTENSION|WRITEFILE"
    r"|PG_(NOTIFY|(TRY_)?ADVISORY|TERMINATE|CANCEL|RELOAD|ROTATE|SWITCH|CREATE|DROP|PROMOTE|LOGICAL|BACKUP"
    r"|REPLICATION|FILE|WAL_REPLAY|STAT\w*_RESET)\w*"
)
"""Most of these would pass a read-only transaction."""
_ASKING_PRAGMA = re.compile(r"\w+_(X?INFO|LIST|CHECK)")
_STORED_PRAGMAS = {"USER_VERSION", "APPLICATION_ID", "SCHEMA_VERSION", "WRITABLE_SCHEMA", "AUTO_VACUUM"}
_ACTING_PRAGMAS = {"OPTIMIZE", "WAL_CHECKPOINT", "INCREMENTAL_VACUUM"}
_VALUE = r"(?:E?'(?:[^'\\]|'')*'|\$\d+|true|false|null|-?\d+)(?:::\w+)?"
_SETS = rf"(?:pg_catalog\.)?set_config\(\s*{_VALUE}\s*,\s*{_VALUE}\s*,\s*{_VALUE}\s*\)(?:\s+AS\s+\w+)?"
_ONLY_SETS = rf"(?i)\s*SELECT\s+{_SETS}(?:\s*,\s*{_SETS})*[\s;]*"
_LONGEST_CACHED = 10_000


class Statement(NamedTuple):
    name: str
    """Its verb and first table, such as `SELECT orders`: the step's name, and how a rule names it."""
    effect: str
    why: str
    role: StatementRole = "step"
    """Transactions and settings are no steps: a pool makes them as it pleases, and they never hold."""


@functools.cache
def _tokenizer(dialect: str) -> tuple[Any, type[Exception]]:
    """What makes a tokenizer, and what one raises."""
    # One thread at a time: sqlglot's modules import one another in a ring, and its dialects load on first use.
    with own_imports():
        from sqlglot.dialects.dialect import Dialect
        from sqlglot.errors import SqlglotError

        found: Any = Dialect.get_or_raise(dialect)
    # Without COMMANDS, what follows EXPLAIN or REPLACE is tokenized like the rest.
    base = found.tokenizer_class
    return functools.partial(type(base)("Tokenizer", (base,), {"COMMANDS": set()}), dialect=found), SqlglotError


def tokenize(sql: str, dialect: str) -> list[Any] | None:
    """None if the text cannot be read."""
    make, unreadable = _tokenizer(dialect)
    with own_imports():  # Making one imports too.
        tokenizer = make()
    try:
        return tokenizer.tokenize(sql)  # type: ignore[no-any-return]
    except unreadable:
        return None


def only_sets(sql: str) -> bool:
    """Whether it is a SELECT of `set_config` with given values: a step, which does what a SET does."""
    return "set_config" in sql.lower() and re.fullmatch(_ONLY_SETS, sql) is not None


def acts_by_name(function: str) -> bool:
    return _ACTING_FUNCTION.fullmatch(function.upper()) is not None


def classify_statement(sql: str, dialect: str) -> Statement:
    return (_classify_cached if len(sql) <= _LONGEST_CACHED else _classify)(sql, dialect)


def _classify(sql: str, dialect: str) -> Statement:
    tokens = tokenize(sql, dialect)
    if tokens is None:
        return Statement("SQL", "unknown", "a statement that could not be read")
    parts: list[list[str]] = [[]]
    for token in tokens:
        kind = token.token_type.name
        if kind == "SEMICOLON":
            parts.append([])
        elif kind == "IDENTIFIER":
            parts[-1].append(f'"{token.text}')
        else:
            parts[-1] += ["'"] if kind.endswith("_STRING") or kind == "STRING" else token.text.upper().split()
    found = [_judge(words) for words in parts if words]
    steps = [statement for statement in found if statement.role == "step"]
    if not steps:
        return found[0] if found else Statement("SQL", "read", "an empty statement", "setting")
    worst = max(steps, key=lambda statement: EFFECTS.index(statement.effect))
    if worst.effect == "read" and len(steps) < len(found) and dialect == "postgres":
        return worst._replace(effect="unknown", why="a script that could leave a read-only transaction")
    return worst


_classify_cached = functools.lru_cache(2048)(_classify)


def _judge(words: list[str]) -> Statement:
    verb = next((word for word in words if word != "("), "SQL")
    if verb in _TRANSACTION and "PREPARED" not in words:
        return Statement(verb if "TO" not in words else "ROLLBACK TO", "read", "transaction control", "transaction")
    if verb in _SETTING:
        return Statement(verb, "read", "a setting of the connection", "setting")
    if verb == "PRAGMA":
        return _judge_pragma(words)
    if verb == "EXPLAIN":
        runs = {"ANALYZE", "ANALYSE"} & {*words}
        start = next((i for i, word in enumerate(words) if word in _READING | _INSIDE_EXPLAIN), None)
        inner = _judge(words[start:]) if runs and start else None
        return inner if inner and inner.effect != "read" else Statement("EXPLAIN", "read", "an EXPLAIN")
    if verb in _READING:
        return _judge_query(verb, words)
    effect = "destructive" if verb in _REMOVING or (verb == "ALTER" and "DROP" in words) else "external"
    known = verb in _CHANGING | _REMOVING
    verb = verb if verb.isalpha() else "SQL"
    return Statement(
        _name(verb, words), effect if known else "unknown", f"{'an' if verb[0] in 'AEIOU' else 'a'} {verb}"
    )


_INSIDE_EXPLAIN = {"INSERT", "UPDATE", "DELETE", "MERGE", "CREATE", "EXECUTE", "DECLARE", "REFRESH"}


def _judge_query(verb: str, words: list[str]) -> Statement:
    name = _name("SHOW" if verb == "SHOW" else "SELECT", words)
    found = [Statement(name, "read", f"a {name.split()[0]}")]
    for index, (before, word, after) in enumerate(zip(["", *words], words, [*words[1:], ""], strict=False)):
        if before in ("FOR", "KEY") and word in ("UPDATE", "SHARE"):
            found.append(Statement(name, "unknown", "a SELECT that locks rows"))
        elif before in ("(", ")") and word in ("INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE") and after != "(":
            effect = "destructive" if word == "DELETE" else "external"
            found.append(Statement(_name(word, words[index : index + 8]), effect, f"a query that holds {word}"))
        elif word == "INTO":
            found.append(Statement(name, "external", "a SELECT INTO"))
        elif after == "(" and acts_by_name(function := word.lstrip('"')):
            found.append(Statement(name, "external", f"a call of {function.lower()}()"))
    return max(found, key=lambda statement: EFFECTS.index(statement.effect))


def _judge_pragma(words: list[str]) -> Statement:
    subject, *rest = words[3:] if words[2:3] == ["."] and words[3:] else words[1:] or [""]
    subject = subject.lstrip('"').upper()
    name = f"PRAGMA {subject.lower()}"
    if subject in _ACTING_PRAGMAS or (rest and subject in _STORED_PRAGMAS):
        return Statement(name, "external", "a PRAGMA that changes the file")
    if _ASKING_PRAGMA.fullmatch(subject) or subject in _STORED_PRAGMAS:
        return Statement(name, "read", "a PRAGMA that only asks")
    return Statement(name, "read", "a setting of the connection", "setting")


def _name(verb: str, words: list[str]) -> str:
    depths, depth = [], 0
    for word in words:
        depth += (word == "(") - (word == ")")
        depths.append(depth)
    # The outermost first: the FROM of `extract(year FROM day)` names no table.
    for start in sorted((i for i, word in enumerate(words) if word in _BEFORE_TABLE), key=depths.__getitem__):
        rest = [word for word in words[start + 1 : start + 9] if word not in _NOT_A_TABLE]
        table = rest[2] if rest[1:2] == ["."] and rest[2:] else rest[0] if rest else ""
        if table[:1] == '"' or table.isidentifier():
            return f"{verb} {table[1:] if table[0] == chr(34) else table.lower()}"
    return verb

"""A scratch database has today's clock. Where a statement reads it, the recorded moment is written in."""

import datetime
import re

from runopsy_adapter.seams.sql.statements import tokenize

_HINT = re.compile(r"(?i)now|current_|timestamp|date\s*\(\s*\)")
_POSTGRES_WORDS = {"CURRENT_DATE": "::date", "CURRENT_TIMESTAMP": "", "LOCALTIMESTAMP": "::timestamp"}
_POSTGRES_FUNCTIONS = ("NOW", "TRANSACTION_TIMESTAMP", "STATEMENT_TIMESTAMP", "CLOCK_TIMESTAMP")
_SQLITE_WORDS = {"CURRENT_DATE": "date", "CURRENT_TIMESTAMP": "datetime", "CURRENT_TIME": "time"}
_SQLITE_FUNCTIONS = ("DATE", "TIME", "DATETIME", "JULIANDAY", "UNIXEPOCH")


def at_moment(sql: str, dialect: str, seconds: float) -> str:
    tokens = tokenize(sql, dialect) if _HINT.search(sql) else None
    if tokens is None:
        return sql
    words = [sql[token.start : token.end + 1].upper() for token in tokens]
    if words[:1] in (["CREATE"], ["ALTER"]):
        return sql
    moment = datetime.datetime.fromtimestamp(seconds, datetime.UTC).strftime("%Y-%m-%d %H:%M:%S.%f")
    for index in reversed(range(len(words))):
        word, called = words[index], words[index + 1 : index + 3] == ["(", ")"]
        before, after = words[max(index - 4, 0) : index], words[index + 1 : index + 2]
        if before[-1:] in (["."], ["AS"]):
            continue
        if dialect == "postgres" and called and word in _POSTGRES_FUNCTIONS:
            text = f"(SELECT '{moment}+00'::timestamptz AS {word.lower()})"  # A subquery keeps the column's name.
        elif dialect == "postgres" and word in _POSTGRES_WORDS and after != ["("]:
            text = f"(SELECT '{moment}+00'::timestamptz{_POSTGRES_WORDS[word]} AS {word.lower()})"
        elif dialect == "sqlite" and word in _SQLITE_WORDS:
            text = f"{_SQLITE_WORDS[word]}('{moment}')"
        elif dialect == "sqlite" and called and word in _SQLITE_FUNCTIONS:
            text = f"{word}('{moment}')"
        elif dialect == "sqlite" and word == "'NOW'" and {*before} & {*_SQLITE_FUNCTIONS, "STRFTIME"}:
            text = f"'{moment}'"
        else:
            continue
        sql = sql[: tokens[index].start] + text + sql[tokens[index + 2 * called].end + 1 :]
    return sql

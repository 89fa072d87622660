"""From a recorded statement to queries for the whole rows behind it."""

from collections.abc import Iterator
from typing import Any

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import SqlglotError

from runopsy_adapter.seams.sql.statements import tokenize
from runopsy_core.values.trees import Tree
from runopsy_replay.databases.catalog import QueryFailed, literal

_CLAUSES = ("expressions", "order", "limit", "offset", "group", "having", "distinct", "locks", "windows", "into")


def parse(sql: str, params: Tree, dialect: str) -> list[Any]:
    """The statements in `sql`, with the parameters written in."""
    try:
        text = bind(sql, params, dialect)
        return list(filter(None, Dialect.get_or_raise(dialect).parse(text)))
    except (SqlglotError, LookupError, TypeError, RecursionError):
        raise QueryFailed("it could not be parsed") from None


def bind(sql: str, params: Tree, dialect: str) -> str:
    tokens = tokenize(sql, dialect) if params else []
    if tokens is None:
        raise SqlglotError("the statement could not be read")
    parts, done, numbers = [], 0, dict[Any, int]()
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        text, end = sql[token.start : token.end + 1], token.end + 1
        if token.start < done or text[:1] not in ("$" if dialect == "postgres" else "?:@$") or text == "::":
            continue
        if len(text) == 1 and following and following.start == end and following.text.replace("_", "a").isalnum():
            text, end = text + following.text, following.end + 1
        if not (name := text[1:]).replace("_", "a").isalnum() and text != "?":
            continue
        if isinstance(params, dict):
            value = params[name]
        else:
            upcoming = max(numbers.values(), default=-1) + 1
            value = params[numbers.setdefault(name or upcoming, int(name) - 1 if name.isdigit() else upcoming)]
        written = literal(value, dialect)
        parts += [sql[done : token.start], f"({written})" if written[0] == "-" else written]
        done = end
    return "".join(parts) + sql[done:]


def clause(node: Any, kind: type) -> Any:
    """By type, since sqlglot has renamed the keys."""
    return next((value for value in node.args.values() if isinstance(value, kind)), None)


def selects(statement: Any) -> Iterator[Any]:
    """Each part that reads rows, as a SELECT. An UPDATE or DELETE reads the rows that it is about."""
    for node in statement.find_all(exp.Select, exp.Update, exp.Delete):
        if isinstance(node, exp.Select):
            if clause(node, exp.From):
                yield node
            continue
        select = exp.select("1").from_(node.this.copy())
        for other in [*(node.args.get("using") or ()), *([source.this] if (source := clause(node, exp.From)) else ())]:
            select.append("joins", exp.Join(this=other.copy()))
        select.set("where", node.args.get("where") and node.args["where"].copy())
        yield select


def sources(select: Any) -> list[Any]:
    """The tables that it names, also inside brackets: Postgres writes a view's joins so."""
    named = [clause(select, exp.From).this, *(join.this for join in select.args.get("joins") or ())]
    for source in named:  # It grows as we go.
        if isinstance(source, exp.Subquery):
            named.append(source.this)
        if isinstance(source, exp.Table | exp.Subquery):
            named += [join.this for join in source.args.get("joins") or ()]
    return [source for source in named if isinstance(source, exp.Table) and source.name]


def table_name(source: Any, dialect: str) -> str:
    return ".".join(part.sql(dialect) for part in source.parts)


def conditions(select: Any) -> list[Any]:
    where = select.args.get("where")
    condition = where and where.this.unnest()
    return list(condition.flatten()) if isinstance(condition, exp.And) else [condition] if condition else []


def conditions_of_pick(select: Any) -> list[Any]:
    """Those inside `id IN (SELECT id FROM the_same_table WHERE ...)`, which is how a queue's job is claimed."""
    found = []
    for part in conditions(select):
        inner = part.find(exp.Select) if isinstance(part, exp.EQ | exp.In) else None
        if inner and clause(inner, exp.From) and inner.expressions == [part.this] and sources(inner) == sources(select):
            found += conditions(inner)
    return found


def value_of(node: Any) -> tuple[Tree, ...]:
    """The value, alone in a tuple, if `node` is a constant."""
    while isinstance(node, exp.Cast | exp.Paren):
        node = node.this
    if isinstance(node, exp.Literal | exp.Boolean) or (isinstance(node, exp.Neg) and node.is_number):
        value = node.to_py()
        return (value if isinstance(value, int | str) else float(value),)
    return ()


def row_queries(statement: Any, select: Any, source: Any, columns: list[str], dialect: str, limit: int) -> list[str]:
    """Queries for `columns` of the rows of `source` that `select` read: the narrowest first, in case it fails."""
    alias = (source.args["alias"].this if source.alias else source.this).copy()
    wanted = [exp.Column(this=exp.to_identifier(name, quoted=True), table=alias.copy()) for name in columns]
    unlimited = select.copy()
    for key in _CLAUSES:
        unlimited.set(key, None)
    unlimited.set("expressions", wanted)
    queries = [unlimited.limit(limit)]
    if (count := _rows_passed(select)) is not None:
        # Its own columns stay, in front, as ORDER BY may go by their names or numbers.
        limited = unlimited.limit(min(count, limit))
        limited.set("expressions", [node.copy() for node in (*select.expressions, *wanted)])
        limited.set("order", select.args.get("order") and select.args["order"].copy())
        queries.insert(0, limited)
    if (outer := select.parent_select) is not None and clause(outer, exp.From):
        joined = unlimited.limit(limit)  # For a subquery that refers to the query around it.
        joined.append("joins", exp.Join(this=clause(outer, exp.From).this.copy()))
        for join in outer.args.get("joins") or ():
            joined.append("joins", join.copy())
        queries.append(joined.where(*(part.copy() for part in conditions(outer) if not part.find(exp.Select))))
    if (shared := clause(statement, exp.With)) is not None and not shared.find(exp.Insert, exp.Update, exp.Delete):
        for query in queries:
            if not clause(query, exp.With):
                query.set(shared.arg_key, shared.copy())
    return [query.sql(dialect, unsupported_level=None) for query in queries]


def _rows_passed(select: Any) -> int | None:
    """How many rows a LIMIT let the query read, if each row of its result is one row read."""
    if any(select.args.get(key) for key in ("group", "distinct")) or not select.args.get("limit"):
        return None
    if any(node.find(exp.AggFunc, exp.Window) for node in select.expressions):
        return None
    counts = [value_of(select.args[key].expression) for key in ("limit", "offset") if select.args.get(key)]
    numbers = [count[0] for count in counts if count and isinstance(count[0], int) and count[0] >= 0]
    return sum(numbers) if len(numbers) == len(counts) else None


def increment(column: str, node: Any) -> int | None:
    """By how much, if `node` is the column plus or minus a whole number."""
    node = node.unnest()
    if isinstance(node, exp.Add | exp.Sub) and isinstance(node.this, exp.Column) and node.this.name == column:
        step = value_of(node.expression)
        if step and type(step[0]) is int:
            return step[0] if isinstance(node, exp.Add) else -step[0]
    return None


def reads_only_its_result(select: Any) -> bool:
    """Whether a query with a LIMIT depends on no row but those that it returned."""
    is_simple = len(list(select.find_all(exp.Select))) == 1 and not select.args.get("joins")
    return is_simple and not select.args.get("offset") and _rows_passed(select) is not None


def may_have_met_a_row(insert: Any, wrote_all: bool) -> bool:
    """Whether what an INSERT did may depend on a row that was there. One that it replaces whole does not count."""
    conflict, alternative = insert.args.get("conflict"), str(insert.args.get("alternative") or "").upper()
    if conflict and conflict.expressions:
        return True
    return bool(conflict or alternative == "IGNORE") and not wrote_all


def upsert_increments(insert: Any, given: dict[str, Tree]) -> dict[str, int]:
    """The whole numbers that `ON CONFLICT DO UPDATE` adds to columns. `given` is the row that it calls `excluded`."""

    def resolved(node: Any) -> Any:
        is_given = isinstance(node, exp.Column) and node.table.lower() == "excluded"
        return exp.Literal.number(given[node.name]) if is_given and type(given.get(node.name)) is int else node

    conflict = insert.args.get("conflict")
    assignments = (part for part in (conflict.expressions if conflict else ()) if isinstance(part, exp.EQ))
    steps = {part.this.name: increment(part.this.name, part.expression.transform(resolved)) for part in assignments}
    return {name: step for name, step in steps.items() if step is not None}

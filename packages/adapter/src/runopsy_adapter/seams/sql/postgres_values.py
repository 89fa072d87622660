"""libpq's results and parameters as trees, and back.

A value stays the text that Postgres sent, unless JSON says the same exactly. The program's own
loaders then read a replayed value as they read the original.
"""

import ctypes
import datetime
import functools
import json
import math
import sys
from collections.abc import Sequence
from typing import Any

from runopsy_adapter.seams.sql.results import row_keys
from runopsy_core.values.encoding import encode
from runopsy_core.values.trees import Tree, plain, tag_of, tagged

BOOL, BYTEA, INT8, TEXT, FLOAT8, JSONB = 16, 17, 20, 25, 701, 3802
_INTEGERS, _FLOATS, _JSONS, _ZONED = (INT8, 21, 23, 26), (700, FLOAT8), (114, JSONB), {1184, 1185, 3910}
_COMMAND_OK, TUPLES_OK, _FATAL_ERROR, _PIPELINE_ABORTED = 1, 2, 7, 11
LOGIN_KEYS = frozenset(
    {"host", "hostaddr", "port", "user", "password", "passfile", "dbname", "options", "service"}
    | {"sslmode", "sslcert", "sslkey", "sslrootcert"}
)
_ERROR_FIELDS = {"S": "severity", "C": "sqlstate", "M": "message", "D": "detail", "H": "hint", "W": "context"}
_ERROR_FIELDS |= {"s": "schema", "t": "table", "c": "column", "d": "datatype", "n": "constraint"}


def cell(oid: int, data: bytes | None, encoding: str = "utf-8") -> Tree:
    if data is None:
        return None
    if oid in _INTEGERS:
        return int(data)
    if oid == BOOL:
        return data == b"t"
    text = str(data, encoding, "replace")
    if oid in _FLOATS and math.isfinite(number := float(text)):
        return number
    if oid in _JSONS and text[:1] in ("{", "[") and '"$rr"' not in text:
        tree = encode(json.loads(text))
        return tree if json.dumps(tree, ensure_ascii=False) == text else text
    return text


def cell_bytes(value: Tree, *, binary: bool = False) -> bytes | None:
    if value is None:
        return None
    if tag_of(value) == "bytes":
        data: bytes = value["v"].encode(value.get("encoding", "utf-8"))
        return data if binary else b"\\x" + data.hex().encode()
    value = plain(value)
    if isinstance(value, bool):
        return b"t" if value else b"f"
    return (json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else str(value)).encode()


def type_of(value: Tree) -> int:
    """For a column that a person made up."""
    kinds = {bool: BOOL, int: INT8, float: FLOAT8, dict: JSONB, list: JSONB}
    return BYTEA if tag_of(value) == "bytes" else kinds.get(type(plain(value)), TEXT)


def parameters(query: Any, transformer: Any, encoding: str) -> list[Tree]:
    """The parameters of psycopg's converted query."""
    if not query.params or not query.formats:  # A client-side cursor has put them in the text.
        return []
    found: list[Tree] = []
    for data, oid, binary in zip(query.params, query.types, query.formats, strict=True):
        if data is None:
            found.append(None)
        elif not binary:
            found.append(cell(oid, bytes(data), encoding))
        elif oid in _INTEGERS:
            found.append(int.from_bytes(data, signed=True))
        else:
            found.append(_binary_parameter(data, oid, transformer, encoding))
    return found


def _binary_parameter(data: Any, oid: int, transformer: Any, encoding: str) -> Tree:
    import psycopg

    try:
        value = transformer.get_loader(oid, psycopg.pq.Format.BINARY).load(data)
        if isinstance(value, bytes | dict):
            return encode(value)
        if isinstance(value, datetime.datetime) and value.tzinfo:
            value = value.astimezone(datetime.UTC)  # A replay's connection has another zone.
        return cell(oid, bytes(transformer.get_dumper(value, psycopg.adapt.PyFormat.TEXT).dump(value)), encoding)
    except (psycopg.Error, ValueError):
        return encode(bytes(data))


def result_tree(results: Sequence[Any], pgconn: Any, limit: int, encoding: str = "utf-8") -> dict[str, Tree]:
    """The results of one query: its error, or the first result with any others under `more`."""
    return tree_in_zone(results, pgconn.parameter_status(b"TimeZone"), limit, encoding)


def are_rows_within(results: Sequence[Any], limit: int) -> bool:
    """Whether the query gave one result, with no error and no more than `limit` rows."""
    return len(results) == 1 and results[0].status in (_COMMAND_OK, TUPLES_OK) and results[0].ntuples <= limit


def held_bytes(result: Any) -> int:
    return int(_memory_size(result.__class__)(result.pgresult_ptr))


@functools.cache
def _memory_size(result_type: type) -> Any:
    """libpq knows a result's size at once, where we would visit every cell. psycopg does not pass that on."""
    module: Any = sys.modules[result_type.__module__]
    library = module.impl.pq if module.__impl__ == "python" else ctypes.PyDLL(module.__file__)
    return ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p)(("PQresultMemorySize", library))


def tree_in_zone(results: Sequence[Any], zone: bytes | None, limit: int, encoding: str) -> dict[str, Tree]:
    """`result_tree`, which can wait until the connection has moved on."""
    for result in results:
        if result.status == _PIPELINE_ABORTED:
            return error_tree("25P02", "pipeline aborted")
        if result.status == _FATAL_ERROR:
            fields = {name: result.error_field(ord(code)) for code, name in _ERROR_FIELDS.items()}
            fields["message"] = fields["message"] or result.error_message
            return {"error": {name: str(text, encoding, "replace") for name, text in fields.items() if text}}
    first = _one_result(results[0], zone, limit, encoding)
    if len(results) > 1:
        first["more"] = [_one_result(result, zone, limit, encoding) for result in results[1:]]
    return first


def _one_result(result: Any, zone: bytes | None, limit: int, encoding: str) -> dict[str, Tree]:
    status, count = (result.command_status or b"").decode(), result.command_tuples
    if result.status != TUPLES_OK:
        return {"rowcount": -1 if count is None else count, "status": status}
    count, fields, get = result.ntuples, range(result.nfields), result.get_value
    if count > limit:
        return tagged("opaque", f"result of over {limit:,} rows")
    columns, types = [str(result.fname(i), encoding) for i in fields], [result.ftype(i) for i in fields]
    tree: dict[str, Tree] = {"columns": columns, "rows": [], "rowcount": count, "types": types, "status": status}
    layout = list(zip(fields, row_keys(columns), types, strict=True))
    if result.binary_tuples:
        tree["binary"] = True
        tree["rows"] = [{key: encode(get(row, i)) for i, key, _ in layout} for row in range(count)]
    else:
        tree["rows"] = [{key: cell(oid, get(row, i), encoding) for i, key, oid in layout} for row in range(count)]
    if not _ZONED.isdisjoint(types):
        tree["zone"] = (zone or b"UTC").decode()
    return tree


def status_of(result: dict[str, Tree]) -> str:
    """A result that a person gave has none of its own."""
    return str(result.get("status") or f"{'SELECT' if 'columns' in result else 'UPDATE'} {result.get('rowcount', 0)}")


def error_tree(sqlstate: str, message: str) -> dict[str, Tree]:
    return {"error": {"severity": "ERROR", "sqlstate": sqlstate, "message": message}}


def error_fields(error: dict[str, str]) -> bytes:
    return b"".join(f"{code}{error[name]}\0".encode() for code, name in _ERROR_FIELDS.items() if name in error)

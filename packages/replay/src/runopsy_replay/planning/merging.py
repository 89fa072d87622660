"""Changes some keys of a recorded result, whatever form that result travelled in."""

import ast
import contextlib
import json

from runopsy_adapter import wire
from runopsy_adapter.wire.conversation import embedded
from runopsy_core.errors import RunopsyError
from runopsy_core.run.model import Step
from runopsy_core.values.trees import Tree, plain, preview, shaped_like, tag_of

_BOXES = ("result", "output", "content")
"""Gemini's libraries put a tool's value under one of these keys."""


def merged_result(step: Step, keys: dict[str, Tree]) -> Tree:
    """An object inside is merged in turn. Any other value, null included, takes the place of the old one."""
    result: Tree = step.result_tree if step.status == "ok" else None
    if step.kind == "model":
        reply = wire.read_reply(step.about, result)
        merged = None if reply.tool_calls else _into(reply.text, keys)
    elif step.kind == "http" and wire.is_stored_response(result):
        body = _into(result.get("json"), keys)
        merged = body and {key: result[key] for key in ("status", "headers") if key in result} | {"json": body}
    elif step.is_wire and (box := _box(result, keys)):
        merged = {box: _into(result[box], keys)}
    else:
        merged = _into(result, keys) if step.kind != "sql" else None
    if merged is None:
        had = f"its result is {preview(step.result_tree)}" if step.status == "ok" else f"it ended as {step.status}"
        raise RunopsyError(f"Step {step.index} ({step.name}) has no keys to merge into: {had}; use --result.")
    return merged


def _box(result: Tree, keys: dict[str, Tree]) -> str | None:
    name = next(iter(result)) if isinstance(result, dict) and len(result) == 1 else None
    return name if name in _BOXES and name not in keys and _into(result[name], keys) is not None else None


def _into(old: Tree, keys: dict[str, Tree]) -> Tree:
    """None if `old` has no keys."""
    kind = tag_of(old)
    if isinstance(old, str):
        return _into_text(old, keys)
    if kind == "tuple" and old["v"]:  # LangChain's content and artifact.
        content = _into(old["v"][0], keys)
        return content and {**old, "v": [content, *old["v"][1:]]}
    if kind in ("object", "model", "subclass") and isinstance(old["v"], dict):
        if kind != "subclass" and (strange := keys.keys() - old["v"].keys()):
            raise RunopsyError(f"The result has no field {min(strange)!r}; it has {', '.join(old['v'])}.")
        return {**old, "v": _into(old["v"], keys)}
    if kind or not isinstance(old, dict):
        return None
    if _is_mcp_envelope(old) and "content" not in keys:
        return _into_envelope(old, keys)
    return old | {key: _value(old.get(key), value) for key, value in keys.items()}


def _value(old: Tree, new: Tree) -> Tree:
    merged = _into(old, new) if isinstance(new, dict) and new and not tag_of(new) else None
    return shaped_like(old, new) if merged is None else merged


def _into_text(text: str, keys: dict[str, Tree]) -> str | None:
    """A tool's value often reaches the model as JSON, or as Python's `str` of a dict."""
    if isinstance(value := embedded(text), dict):
        return json.dumps(_into(value, plain(keys)), ensure_ascii=False)
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if text.lstrip().startswith("{") and isinstance(value := ast.literal_eval(text.strip()), dict):
            return str(_into(value, plain(keys)))
    return None


def _is_mcp_envelope(value: dict[str, Tree]) -> bool:
    return isinstance(value.get("content"), list) and bool(value.keys() & {"isError", "structuredContent"})


def _into_envelope(envelope: dict[str, Tree], keys: dict[str, Tree]) -> Tree:
    """The value is there twice: as text, and as structured content."""
    blocks = [{**it, "text": text} if (text := _into(it.get("text"), keys)) else it for it in envelope["content"]]
    merged = {**envelope, "content": blocks}
    if isinstance(data := envelope.get("structuredContent"), dict):
        box = _box(data, keys)
        merged["structuredContent"] = {box: _into(data[box], keys)} if box else _into(data, keys)
    return merged if blocks != envelope["content"] or data is not None else None

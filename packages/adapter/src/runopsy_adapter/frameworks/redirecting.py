"""Sends a function's calls elsewhere without replacing it, so that every alias, list and decorator follows."""

import inspect
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

_TARGET = "<runopsy target>"
_ASYNC_GENERATOR = """\
_rr_inner = {call}
_rr_next = _rr_inner.asend(None)
while True:
    try:
        _rr_item = await _rr_next
    except StopAsyncIteration:
        return
    try:
        _rr_next = _rr_inner.asend((yield _rr_item))
    except BaseException as _rr_error:
        _rr_next = _rr_inner.athrow(_rr_error)"""


def redirect(function: FunctionType, wrap: Callable[[FunctionType], Callable[..., Any]]) -> None:
    """From now on, `function` calls `wrap(what it was)`. Its signature, its sort and its source stay as they were."""
    body = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    body.__kwdefaults__ = function.__kwdefaults__
    target, old = wrap(body), function.__code__
    new = _compile_forwarder(body)
    function.__code__ = new.replace(
        co_consts=tuple(_Constant(target) if constant == _TARGET else constant for constant in new.co_consts),
        co_name=old.co_name,
        co_qualname=old.co_qualname,
        co_filename=old.co_filename,
        co_firstlineno=old.co_firstlineno,
    )


class _Constant:
    """Python warns of a call of a literal, so the forwarder calls an attribute of one."""

    def __init__(self, target: Callable[..., Any]) -> None:
        self.target = target


def _compile_forwarder(function: FunctionType) -> CodeType:
    parameters = list(inspect.signature(function).parameters.values())
    bare = inspect.Signature([parameter.replace(default=parameter.empty) for parameter in parameters])
    call = f"{_TARGET!r}.target({', '.join(map(_passed_on, parameters))})"
    if inspect.isasyncgenfunction(function):
        keyword, body = "async def", _ASYNC_GENERATOR.format(call=call)
    elif inspect.iscoroutinefunction(function):
        keyword, body = "async def", f"return await {call}"
    else:
        keyword, body = (
            "def",
            f"return (yield from {call})" if inspect.isgeneratorfunction(function) else f"return {call}",
        )
    # A function only takes code with as many free variables as its own.
    free = ", ".join(function.__code__.co_freevars)
    lines = [*([f"nonlocal {free}"] if free else []), *body.splitlines()]
    source = f"def outer({free}):\n    {keyword} forwarder{bare}:\n" + "".join(f"        {line}\n" for line in lines)
    return _inner_code(_inner_code(compile(source, "<runopsy>", "exec", dont_inherit=True)))


def _passed_on(parameter: inspect.Parameter) -> str:
    name = parameter.name
    if parameter.kind is parameter.KEYWORD_ONLY:
        return f"{name}={name}"
    return str(parameter.replace(default=parameter.empty))


def _inner_code(code: CodeType) -> CodeType:
    return next(constant for constant in code.co_consts if isinstance(constant, CodeType))

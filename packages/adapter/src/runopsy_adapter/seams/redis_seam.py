"""redis-py, sync and async. A command is a call, and so is a whole pipeline."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from runopsy_adapter.calls import PendingCall
from runopsy_adapter.objects.arguments import Keywords
from runopsy_adapter.seams.coverage import covered
from runopsy_adapter.tools import EFFECTS, Changes, ToolSpec, acall_tool, call_tool
from runopsy_core.run.records import About
from runopsy_core.values.trees import Tree

_READS = """GET MGET GETRANGE STRLEN EXISTS TYPE TTL PTTL EXPIRETIME KEYS SCAN DBSIZE PING ECHO INFO TIME WATCH UNWATCH
HGET HMGET HGETALL HKEYS HVALS HLEN HEXISTS HSTRLEN HSCAN LRANGE LINDEX LLEN LPOS SMEMBERS SISMEMBER SMISMEMBER SCARD
SRANDMEMBER SINTER SUNION SDIFF SSCAN ZRANGE ZREVRANGE ZRANGEBYSCORE ZREVRANGEBYSCORE ZRANGEBYLEX ZSCORE ZMSCORE ZRANK
ZREVRANK ZCARD ZCOUNT ZSCAN XRANGE XREVRANGE XLEN XREAD GETBIT BITCOUNT PFCOUNT GEOPOS GEODIST GEOSEARCH JSON.GET
JSON.MGET FT.SEARCH FT.INFO EVAL_RO EVALSHA_RO"""
_WRITES = """SET SETEX PSETEX SETNX MSET MSETNX GETSET GETEX APPEND INCR INCRBY INCRBYFLOAT DECR DECRBY EXPIRE PEXPIRE
EXPIREAT PERSIST RENAME HSET HMSET HSETNX HINCRBY HINCRBYFLOAT LPUSH RPUSH LSET LINSERT LMOVE SADD SMOVE ZADD ZINCRBY
XADD XACK SETBIT PFADD GEOADD PUBLISH JSON.SET"""
_REMOVALS = """DEL UNLINK GETDEL FLUSHDB FLUSHALL HDEL LPOP RPOP BLPOP BRPOP LREM LTRIM SREM SPOP ZREM ZPOPMIN ZPOPMAX
ZREMRANGEBYSCORE ZREMRANGEBYRANK XDEL XTRIM JSON.DEL"""
_EFFECT_OF = {
    verb: effect
    for effect, verbs in (("read", _READS), ("external", _WRITES), ("destructive", _REMOVALS))
    for verb in verbs.split()
}
_CONDITIONS = ("NX", "XX", "GET")
"""With one of these, what SET answers depends on what was there."""


def _verb(command: Sequence[Any]) -> str:
    return (command[0].decode(errors="replace") if isinstance(command[0], bytes) else str(command[0])).upper()


def _name(command: Sequence[Any]) -> str:
    verb = _verb(command)
    conditions = [word for word in command[3:] if word in _CONDITIONS] if verb == "SET" else []
    return " ".join(["redis", verb, *conditions])


def _spec(client: Any, name: str, commands: Sequence[Sequence[Any]]) -> ToolSpec | None:
    context = covered()
    if context is None or not commands or (context.inside and context.inside.call.kind == "redis"):
        return None
    worst = max(map(_verb, commands), key=lambda verb: EFFECTS.index(_EFFECT_OF.get(verb, "unknown")))
    server = client.connection_pool.connection_kwargs
    about: About = {
        "why": f"Redis's {worst}",
        "address": server.get("path") or f"{server.get('host', 'localhost')}:{server.get('port', 6379)}",
    }
    return ToolSpec(name, _EFFECT_OF.get(worst, "unknown"), about, kind="redis", hide=_hidden)


def _hidden(pending: PendingCall, reply: Tree) -> Tree:
    return pending.handler.redactor.in_reply(pending.call.args, reply)


def _arguments(client: Any, **what: Any) -> Callable[[], Keywords]:
    return lambda: {**what, "db": int(client.connection_pool.connection_kwargs.get("db") or 0)}


def _note_watching(client: Any, command: Sequence[Any]) -> None:
    """A pipeline learns this from the server's reply, which a replay never reads."""
    if (verb := _verb(command)) in ("WATCH", "UNWATCH") and hasattr(client, "watching"):
        client.watching = verb == "WATCH"


def _queued(pipeline: Any) -> list[list[Any]]:
    return [list(command) for command, _ in pipeline.command_stack]


def _requeue(pipeline: Any, changes: Changes) -> None:
    if "commands" in changes:
        pipeline.command_stack = [(tuple(command), {}) for command in changes["commands"]]


def _command(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def execute_command(client: Any, *command: Any, **options: Any) -> Any:
        if not command or (spec := _spec(client, _name(command), [command])) is None:
            return original(client, *command, **options)
        arguments = _arguments(client, command=list(command))
        reply = call_tool(
            spec, arguments, lambda changes: original(client, *changes.get("command", command), **options)
        )
        _note_watching(client, command)
        return reply

    return execute_command


def _async_command(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    async def execute_command(client: Any, *command: Any, **options: Any) -> Any:
        if not command or (spec := _spec(client, _name(command), [command])) is None:
            return await original(client, *command, **options)
        arguments = _arguments(client, command=list(command))
        reply = await acall_tool(spec, arguments, lambda new: original(client, *new.get("command", command), **options))
        _note_watching(client, command)
        return reply

    return execute_command


def _pipeline(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def execute(pipeline: Any, *args: Any, **kwargs: Any) -> Any:
        if (spec := _spec(pipeline, "redis pipeline", commands := _queued(pipeline))) is None:
            return original(pipeline, *args, **kwargs)

        def perform(changes: Changes) -> Any:
            _requeue(pipeline, changes)
            return original(pipeline, *args, **kwargs)

        with contextlib.closing(pipeline):  # Which empties it, as `execute` does.
            return call_tool(spec, _arguments(pipeline, commands=commands), perform)

    return execute


def _async_pipeline(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    async def execute(pipeline: Any, *args: Any, **kwargs: Any) -> Any:
        if (spec := _spec(pipeline, "redis pipeline", commands := _queued(pipeline))) is None:
            return await original(pipeline, *args, **kwargs)

        def perform(changes: Changes) -> Any:
            _requeue(pipeline, changes)
            return original(pipeline, *args, **kwargs)

        try:
            return await acall_tool(spec, _arguments(pipeline, commands=commands), perform)
        finally:
            await pipeline.reset()

    return execute


def _watches_in_a_replay(pipeline: Any) -> bool:
    """Its `reset` would send UNWATCH past the seam. Dropping the connection ends a watch just as well."""
    context = covered()
    return bool(pipeline.watching and pipeline.connection and context and context.handler and context.handler.replaying)


def _reset(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def reset(pipeline: Any) -> None:
        if _watches_in_a_replay(pipeline):
            pipeline.watching = False
            pipeline.connection.disconnect()
        original(pipeline)

    return reset


def _async_reset(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    async def reset(pipeline: Any) -> None:
        if _watches_in_a_replay(pipeline):
            pipeline.watching = False
            await pipeline.connection.disconnect()
        await original(pipeline)

    return reset


def patch(client: Any) -> None:
    """`client` is `redis.client` or `redis.asyncio.client`."""
    is_async = "asyncio" in client.__name__
    command, pipeline = (_async_command, _async_pipeline) if is_async else (_command, _pipeline)
    client.Redis.execute_command = command(client.Redis.execute_command)
    client.Pipeline.immediate_execute_command = command(client.Pipeline.immediate_execute_command)
    client.Pipeline.execute = pipeline(client.Pipeline.execute)
    client.Pipeline.reset = (_async_reset if is_async else _reset)(client.Pipeline.reset)

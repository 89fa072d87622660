"""The program of a fork whose run was a function: import it under another name, and call it again."""

import asyncio
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runopsy_adapter import agents, calls, usercode
from runopsy_adapter.session import outcome
from runopsy_core.errors import CannotRestore
from runopsy_core.redaction import from_environment
from runopsy_core.revival import decode
from runopsy_core.values import MAIN_ALIAS, encode
from runopsy_replay.execution.child import prepare
from runopsy_replay.execution.job import Job
from runopsy_replay.execution.replayer import Replayer


def _import(name: str, entry: dict[str, Any]) -> Any:
    """By name where that finds the module; a script, or a module that was loaded by its path, from its file."""
    if name != "__main__" and (not entry.get("file") or importlib.util.find_spec(name.partition(".")[0])):
        return importlib.import_module(name)
    alias = MAIN_ALIAS if name == "__main__" else name
    loader = importlib.machinery.SourceFileLoader(alias, entry["file"])
    module = type(sys)(alias)
    vars(module).update(__file__=entry["file"], __loader__=loader, __package__=entry.get("package"))
    sys.modules[name] = sys.modules[alias] = module
    loader.exec_module(module)
    return module


def _refuse(replayer: Replayer, reason: str) -> None:
    replayer.halt(
        {"status": "diverged", "step": None, "name": "start", "field": "entry", "reason": reason, "unusable": True}
    )


def _find(job: Job, replayer: Replayer) -> Callable[..., Any]:
    entry = job.entry
    if entry["kind"] == "live":
        import pickle

        # Sent just now by the parent, from its own memory. A store never holds a pickle.
        return pickle.loads(Path(job.scratch, "function").read_bytes())  # type: ignore[no-any-return]
    module_name, _, qualname = entry["target"].partition(":")

    def complain(name: str) -> None:
        file = os.path.basename(entry["file"])
        _refuse(
            replayer,
            f"{file} calls {name}() when it is imported; "
            'put that call under `if __name__ == "__main__":` and record again',
        )

    usercode.agent_packages.update({module_name.partition(".")[0]} - {"__main__"})
    agents.on_nested_call.append(complain)
    try:
        found: Any = _import(module_name, entry)
    finally:
        agents.on_nested_call.remove(complain)
    for part in qualname.split("."):
        found = getattr(found, part, None)
    function: Any = agents.functions.get(entry["target"], found)
    if not callable(function):
        _refuse(replayer, f"importing {module_name} does not define {qualname}; define it outside any `__main__` guard")
    return function  # type: ignore[no-any-return]


def _complete(result: Any) -> Any:
    async def drain() -> Any:
        return [item async for item in result] if inspect.isasyncgen(result) else await result

    if inspect.isawaitable(result) or inspect.isasyncgen(result):
        return asyncio.run(drain())
    return list(result) if inspect.isgenerator(result) else result


def _from_users_code(error: BaseException) -> str:
    """The traceback, without the frames that only started the program."""
    link = error.__traceback__
    while link is not None and not usercode.user_module_name(link.tb_frame.f_globals):
        link = link.tb_next
    return "".join(traceback.format_exception(type(error), error, link or error.__traceback__))


def main(job_path: str) -> None:
    job = Job.model_validate_json(Path(job_path).read_bytes())
    replayer = prepare(job)
    entry, output, error = from_environment(job.entry), None, None
    recorded = entry.get("path") or [os.getcwd()]
    sys.path[:] = recorded + [folder for folder in sys.path if folder not in recorded]
    sys.argv[:] = decode(entry.get("argv", [""]))
    try:
        replayer.importing = True
        function = _find(job, replayer)
        if entry.get("protocol"):
            from runopsy_replay.capture.requests import sender

            function = sender(function, entry)
        replayer.importing = False
        try:
            args, kwargs = decode(entry["args"]), decode(entry["kwargs"])
        except CannotRestore as problem:
            _refuse(replayer, f"the agent's arguments cannot be rebuilt: {problem}")
        if "handed" in entry:
            replayer.hand_over(entry["handed"])
        with calls.at(calls.Position(replayer)):
            output = _complete(function(*args, **kwargs))
    except BaseException as raised:
        error = raised
        if replayer.stop is None and isinstance(raised, Exception):
            print(replayer.writer.redactor.text(_from_users_code(raised)), end="", file=sys.stderr)
    status, tree = outcome(error)
    writer, relocation = replayer.writer, replayer.relocation
    with calls.unrecorded():
        if tree is not None and replayer.stop is None:
            writer.write({"t": "note", "key": "error", "v": writer.payload(relocation.to_recorded(tree))})
        ending = {"status": status, "output": writer.payload(relocation.to_recorded(encode(output)))}
        writer.write({"t": "note", "key": "returned", "v": ending})


if __name__ == "__main__":
    main(sys.argv[1])

"""The program of a fork whose run was a function: import it under another name, and call it again."""

import functools
import importlib
import importlib.machinery
import importlib.util
import operator
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runopsy_adapter import calls, usercode
from runopsy_adapter.frameworks.named_functions import function_behind
from runopsy_adapter.recording import agents
from runopsy_adapter.recording.session import encode_output, outcome
from runopsy_core.own_imports import make_way_for
from runopsy_core.run.records import FunctionEntry
from runopsy_core.secrets.redaction import from_environment
from runopsy_core.values.decoding import decode
from runopsy_core.values.encoding import MAIN_ALIAS
from runopsy_replay.drivers import start_up
from runopsy_replay.drivers.turns import Turns
from runopsy_replay.forks.inside.remote import RemoteHandler
from runopsy_replay.forks.inside.start import prepare
from runopsy_replay.forks.protocol import ChildConfig, read_config


def stage_program(target: str) -> Callable[..., Any] | None:
    """Runs of our own stages name their programs as `Program` does. This finds today's function."""
    if not target.startswith("runopsy_replay."):
        return None
    from runopsy_replay.experiments.running import run_again
    from runopsy_replay.fix.pipeline import fix_again
    from runopsy_replay.operations.applying import apply_again
    from runopsy_replay.operations.proposing import plan_again
    from runopsy_replay.operations.stages import Program

    programs: dict[str, Callable[..., Any]] = {
        Program.PLAN: functools.partial(plan_again, Path.cwd()),
        Program.APPLY: apply_again,
        Program.SAMPLE: run_again,
        Program.FIX: fix_again,
    }
    return programs.get(target)


def _import(name: str, entry: FunctionEntry) -> Any:
    """By name where that finds the module; a script, or a module that was loaded by its path, from its file."""
    file = entry["file"]
    if not file or (name != "__main__" and importlib.util.find_spec(name.partition(".")[0])):
        return importlib.import_module(name)
    alias = MAIN_ALIAS if name == "__main__" else name
    loader = importlib.machinery.SourceFileLoader(alias, file)
    module = type(sys)(alias)
    vars(module).update(__file__=file, __loader__=loader, __package__=entry.get("package"))
    sys.modules[name] = sys.modules[alias] = module
    loader.exec_module(module)
    return module


def _find(config: ChildConfig, entry: FunctionEntry, remote: RemoteHandler) -> Callable[..., Any]:
    if program := stage_program(entry["target"]):
        return program
    if entry["kind"] == "live":
        import pickle

        # Sent just now by the owner, from its own memory. A store never holds a pickle.
        return pickle.loads(Path(config["scratch"], "function").read_bytes())  # type: ignore[no-any-return]
    module_name, _, qualname = entry["target"].partition(":")

    def complain(name: str) -> None:
        file = os.path.basename(entry["file"] or "")
        remote.refuse_to_start(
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
    if "job" in entry and found is not None:
        # The name may hold a queue's task, and to call that may be to enqueue it.
        function = function_behind(found, sys.modules[module_name], qualname)
        function = functools.partial(function, found) if function and entry["job"] == "bound" else function
    if not callable(function):
        remote.refuse_to_start(
            f"importing {module_name} does not define {qualname}; define it outside any `__main__` guard"
        )
    return function  # type: ignore[no-any-return]


def _set_up(function: Callable[..., Any], entry: FunctionEntry, remote: RemoteHandler) -> start_up.SetUp | None:
    if (name := agents.set_ups.get(entry["target"])) is None:
        return start_up.inferred_set_up(function)
    module_name, _, qualname = name.partition(":")
    try:
        spec = None if module_name == "__main__" else importlib.util.find_spec(module_name)
        is_the_agents = spec is not None and spec.origin and os.path.realpath(spec.origin) == entry["file"]
        module = importlib.import_module(entry["target"].partition(":")[0] if is_the_agents else module_name)
        return start_up.named_set_up(operator.attrgetter(qualname)(module))
    except (ImportError, AttributeError) as error:
        remote.refuse_to_start(f"its setup={name!r} cannot be found ({error}); name it as module:function")


def _from_users_code(error: BaseException) -> str:
    """The traceback, without the frames that only started the program."""
    frames = error.__traceback__
    while frames is not None and not usercode.user_module_name(frames.tb_frame.f_globals):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames or error.__traceback__))


def main(config_path: str, once_guarded: Callable[[], None] = lambda: None) -> None:
    config = read_config(config_path)
    remote = prepare(config, once_guarded)
    entry: FunctionEntry = from_environment(config["entry"])
    output, error = None, None
    recorded = entry.get("path") or [os.getcwd()]
    sys.path[:] = recorded + [folder for folder in sys.path if folder not in recorded]
    make_way_for(sys.path[0])
    sys.argv[:] = decode(entry.get("argv", [""]))
    try:
        remote.set_importing(True)
        output, error = _ask(config, entry, remote) if "served" in entry else (_call(config, entry, remote), None)
    except BaseException as raised:
        error = raised
    _report(remote, output, error)


def _call(config: ChildConfig, entry: FunctionEntry, remote: RemoteHandler) -> Any:
    function = _find(config, entry, remote)
    if "protocol" not in entry:
        return Turns(function, entry, remote).run(_set_up(function, entry, remote))
    from runopsy_replay.capture.requests import sender

    return Turns(sender(function, entry), entry, remote).run(None)


def _ask(config: ChildConfig, entry: FunctionEntry, remote: RemoteHandler) -> Any:
    from runopsy_replay.drivers import server

    os.environ.update(entry["served"].get("variables", {}))
    if "program" in entry["served"] and config["has_own_network"]:
        server.start_and_ask(entry, remote, functools.partial(_report, remote))
    return server.ask_application(_find(config, entry, remote), entry, remote)


def _report(remote: RemoteHandler, output: Any, error: BaseException | None) -> None:
    if not remote.has_stopped and isinstance(error, Exception):
        print(remote.redactor.text(_from_users_code(error)), end="", file=sys.stderr)
    status, tree = outcome(error)
    with calls.unrecorded():
        if tree is not None and not remote.has_stopped:
            remote.note("error", tree)
        returned = encode_output(remote, output, remote.briefing["output_key"], remote.note)
        remote.note("returned", {"status": status, "output": returned})

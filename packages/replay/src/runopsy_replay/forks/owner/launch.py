"""Works out how a fork's process is started: its command, environment and view of the machine."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runopsy_adapter import boot
from runopsy_adapter.home_paths import home_folder, is_housekeeping
from runopsy_adapter.recording import launches
from runopsy_core.files.snapshots import Delta
from runopsy_core.run.records import Entry
from runopsy_core.secrets.redaction import from_environment
from runopsy_core.settings import Settings
from runopsy_core.store.layout import STORE_VARIABLE
from runopsy_core.store.runs import Run
from runopsy_core.values.decoding import decode
from runopsy_replay.effects.gate import Rules
from runopsy_replay.forks.protocol import ChildConfig
from runopsy_replay.isolation.home_layer import HomeLayer
from runopsy_replay.isolation.relay import host_and_port, hosts_file, relay_addresses
from runopsy_replay.isolation.sandbox import Sandbox, cache_folder, can_overlay, paths_in
from runopsy_replay.isolation.workspace_copy import WorkspaceCopy
from runopsy_replay.replaying.relocation import Relocation
from runopsy_replay.routing.spec import ReplaySpec


@dataclass
class Launch:
    config: ChildConfig
    argv: list[str]
    env: dict[str, str]
    cwd: str
    sandbox: Sandbox | None
    home: HomeLayer | None = None
    input: bytes | None = None

    @property
    def config_path(self) -> str:
        return f"{self.config.scratch}/config.json"

    def command(self) -> list[str]:
        return self.sandbox.command(self.argv, self.cwd) if self.sandbox else self.argv


def mount_point(source: Run, spec: ReplaySpec, copy: WorkspaceCopy) -> str:
    """Where the program sees its workspace."""
    home = spec.home or source.header.workspace or ""
    mountable = spec.isolation == "sandbox" and os.path.isdir(home) and home not in ("/", "/tmp")
    return home if mountable else str(copy.root)


def entry_of(source: Run, spec: ReplaySpec) -> Entry:
    entry = spec.entry or source.entry
    assert entry is not None, "the plan of a run with no program cannot be executed"
    return entry


def plan_launch(
    source: Run,
    spec: ReplaySpec,
    run_id: str,
    scratch: Path,
    copy: WorkspaceCopy | None,
    settings: Settings,
    **config_fields: Any,
) -> Launch:
    sandboxed = spec.isolation == "sandbox"
    workspace = mount_point(source, spec, copy) if copy else None
    entry: Entry = Relocation(source.header.workspace, workspace).to_actual(entry_of(source, spec))
    python = _interpreter(source, entry_of(source, spec))
    (scratch / "tmp/cache").mkdir(parents=True)
    store = scratch / "store" if sandboxed else source.store.path
    temporary = "/tmp" if sandboxed else str(scratch / "tmp")
    env = {**os.environ, "TMPDIR": temporary, "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}
    env |= {STORE_VARIABLE: f"{temporary}/.runopsy", "PWD": entry["cwd"], "RUNOPSY_FORK": run_id}
    config = ChildConfig(
        spec=spec,
        run=run_id,
        store=str(store),
        scratch=str(scratch),
        entry=entry,
        settings=settings.data,
        workspace=workspace,
        lent=copy.lent if copy else [],
        writable=[str(store / "runs" / run_id), temporary, *filter(None, [workspace]), *spec.rules.allow_paths],
        closed=[path for path in spec.rules.allow_paths if not (sandboxed and can_overlay(path))],
        relays=relay_addresses(spec.rules.allow_hosts) if sandboxed else {},
        **config_fields,
    )
    launch = Launch(config, [], env, entry["cwd"], None)
    if source.header.gateway and entry["kind"] == "command":
        launch.argv = decode(from_environment(entry["argv"]))
    else:
        _set_command(launch, python, source.lineage[-1].notes.get(launches.NOTE, "") if sandboxed else "")
    if sandboxed:
        launch.sandbox = _sandbox(source, launch, copy, python)
        config.read_only.extend(launch.sandbox.shown_folders())
        config.writable.extend(["/var/tmp", "/dev/shm", cache_folder()])
    else:
        launch.env["XDG_CACHE_HOME"] = f"{temporary}/cache"
    _layer_home(source, launch, python)
    Path(launch.config_path).write_text(config.model_dump_json())
    return launch


def _layer_home(source: Run, launch: Launch, python: str) -> None:
    config, home, recorded = launch.config, home_folder(), source.lineage[-1]
    holds_scratch = Path(config.scratch).is_relative_to(home)
    is_in_workspace = config.workspace and Path(home).is_relative_to(config.spec.home or source.header.workspace or "")
    if holds_scratch or is_in_workspace or not os.access(home, os.R_OK | os.X_OK):
        return
    folder = Path(config.scratch, "home")
    if launch.sandbox:
        launch.home = HomeLayer(home, folder, recorded.home_before, source.blobs)
        launch.home.mount(launch.sandbox)
        config.read_only.extend(map(str, launch.home.lent))
        config.writable.append(home)
        config.layered_home.append(home)
        # Neither the interpreter nor a project of which the fork has no copy is housekeeping.
        for path in (os.path.realpath(python), *([] if config.workspace else [launch.cwd])):
            if Path(home) in Path(path).parents:
                launch.sandbox.read_only.append((path, path))
                config.read_only.append(path)
    elif before := _worth_moving_home_for(recorded.home_before, config.spec.rules, home):
        launch.home = HomeLayer(home, folder, before, source.blobs)
        launch.env |= launch.home.link(os.environ)
        config.writable.append(str(folder))
        config.layered_home.append(str(folder))


def _worth_moving_home_for(before: Delta, rules: Rules, home: str) -> Delta:
    """The guard can only point HOME elsewhere, which a program may notice, and which misleads a permitted write."""
    if any(Path(path).is_relative_to(home) or Path(home).is_relative_to(path) for path in rules.allow_paths):
        return {}
    return {path: entry for path, entry in before.items() if is_housekeeping(path) or not rules.allows_calls}


def _interpreter(source: Run, entry: Entry) -> str:
    """The recorded one or, where that is gone, ours."""
    python = entry.get("python") or source.lineage[-1].notes.get("python") or ""
    return python if os.path.exists(python) else sys.executable


def _set_command(launch: Launch, python: str, recorded_launch: str) -> None:
    """A wrapper's other Python processes are left to the sandbox, as its other commands are."""
    entry = launch.config.entry
    if entry["kind"] != "command":
        launch.argv = python_calling(python, "runopsy_replay.drivers.function", launch.config_path)
        return
    launch.argv = decode(from_environment(entry["argv"]))
    if re.fullmatch(r"python[\d.]*", os.path.basename(launch.argv[0])):
        launch.argv[0] = python
    counted_in = launch.config.scratch if recorded_launch else ""
    launch.env = boot.attaching(
        launch.env, "runopsy_replay.forks.inside.start", launch.config_path, launches=counted_in, only=recorded_launch
    )


def _sandbox(source: Run, launch: Launch, copy: WorkspaceCopy | None, python: str) -> Sandbox:
    config, store, scratch = launch.config, source.store, Path(launch.config.scratch)
    sandbox = Sandbox(scratch / "tmp", low_ports=any(host_and_port(address)[1] < 1024 for address in config.relays))
    sandbox.visible = [python, sys.prefix, str(store.path), launch.cwd, *boot.package_folders()]
    sandbox.visible += filter(os.path.isdir, [boot.dependencies_folder()])
    sandbox.visible += [*source.notes.get("code", ()), *paths_in(launch.env, launch.argv + _texts(config.entry))]
    sandbox.read_only = hosts_file(config.relays, scratch)
    if source.header.gateway:
        # Its replayer runs outside, so nothing in there needs the store.
        sandbox.hidden = [str(store.path)]
        sandbox.hidden += [] if scratch.is_relative_to("/tmp") else [str(scratch)]
    else:
        sandbox.read_only.append((str(store.path), config.store))
        sandbox.writable = [(str(scratch), str(scratch)), (str(store.run_folder(config.run)), config.writable[0])]
    sandbox.covered = list(dict.fromkeys(config.spec.rules.allow_paths))
    if copy and config.workspace:
        home = config.spec.home or source.header.workspace
        sandbox.writable.append((str(copy.root), config.workspace))
        sandbox.layered += [(f"{home}/{path}", f"{config.workspace}/{path}") for path in copy.linked]
    return sandbox


def python_calling(python: str, module: str, argument: str) -> list[str]:
    """The command that calls `main(argument)` in a module of ours, even where we are not installed."""
    code = "import sys; sys.path += [p for p in sys.argv[2].split(':') if p not in sys.path]; "
    code += f"from {module} import main; main(sys.argv[1])"
    return [python, "-P", "-c", code, argument, os.pathsep.join(boot.package_folders())]


def _texts(entry: Entry) -> list[str]:
    """Whatever in a function's entry may name a path."""
    if entry["kind"] == "command":
        return []
    values = [entry["file"], *entry.get("path", ()), *entry["args"], *entry["kwargs"].values()]
    texts = [value.get("v") if isinstance(value, dict) else value for value in values]
    return [text for text in texts if isinstance(text, str)]

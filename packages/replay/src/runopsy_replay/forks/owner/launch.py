"""Works out how a fork's process is started: its command, environment and view of the machine."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runopsy_adapter import boot
from runopsy_adapter.gateway.coding_agents import AGENTS, is_of_a_session
from runopsy_adapter.gateway.logins import files_with_secrets
from runopsy_adapter.home_paths import home_folder, is_housekeeping
from runopsy_adapter.recording import launches
from runopsy_core.files.snapshots import Delta
from runopsy_core.run.records import Entry
from runopsy_core.secrets.redaction import from_environment
from runopsy_core.store.layout import STORE_VARIABLE
from runopsy_core.store.runs import Run
from runopsy_core.values.decoding import decode
from runopsy_replay.effects.gate import Rules
from runopsy_replay.forks.protocol import LINE, NOTES
from runopsy_replay.isolation.access import Access, paths_in
from runopsy_replay.isolation.backends import BACKENDS, Backend
from runopsy_replay.isolation.home_layer import HomeLayer
from runopsy_replay.isolation.inner_network import InnerNetwork, hosts_file, relay_addresses
from runopsy_replay.isolation.kernel.walls import working_wall
from runopsy_replay.isolation.kernel.watch import Watch, can_watch
from runopsy_replay.isolation.logins import unused_logins
from runopsy_replay.isolation.survey import interpreter
from runopsy_replay.isolation.workspace_copy import WorkspaceCopy
from runopsy_replay.replaying.relocation import Relocation
from runopsy_replay.routing.spec import ReplaySpec

_DRIVERS = "runopsy_replay.drivers"


@dataclass
class Launch:
    spec: ReplaySpec
    entry: Entry
    """With the paths at which the program sees its files."""
    scratch: Path
    workspace: str | None
    """Where the program sees its copy of the workspace."""
    env: dict[str, str]
    access: Access
    argv: list[str] = field(default_factory=list)
    network: InnerNetwork | None = None
    watch: Watch | None = None
    home: HomeLayer | None = None
    input: bytes | None = None

    @property
    def backend(self) -> Backend:
        return BACKENDS[self.spec.isolation]

    @property
    def config_path(self) -> str:
        return f"{self.scratch}/config.json"

    def command(self, argv: Sequence[str], *, is_program: bool = True) -> list[str]:
        """The command line that runs `argv` behind this fork's wall. A mere placeholder is not watched."""
        argv = self.watch.entered(argv) if self.watch and is_program else argv
        return self.backend.command(
            self.access, self.network.entered(argv) if self.network else argv, self.entry["cwd"]
        )


def mount_point(source: Run, spec: ReplaySpec, copy: WorkspaceCopy) -> str:
    """Where the program sees its workspace."""
    home = spec.home or source.header.workspace or ""
    mountable = BACKENDS[spec.isolation].has_mounts and os.path.isdir(home) and home not in ("/", "/tmp")
    return home if mountable else str(copy.root)


def entry_of(source: Run, spec: ReplaySpec) -> Entry:
    entry = spec.entry or source.entry
    assert entry is not None, "the plan of a run with no program cannot be executed"
    return entry


def plan_launch(source: Run, spec: ReplaySpec, run_id: str, scratch: Path, copy: WorkspaceCopy | None) -> Launch:
    backend, python = BACKENDS[spec.isolation], interpreter(source, entry_of(source, spec)) or sys.executable
    workspace = mount_point(source, spec, copy) if copy else None
    entry: Entry = Relocation(source.header.workspace, workspace).to_actual(entry_of(source, spec))
    (scratch / "tmp/cache").mkdir(parents=True)
    temporary = "/tmp" if backend.has_mounts else str(scratch / "tmp")
    env = {name: value for name, value in os.environ.items() if not is_of_a_session(name)}
    env |= {"TMPDIR": temporary, "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}
    env |= {STORE_VARIABLE: f"{temporary}/.runopsy", "PWD": entry["cwd"], "RUNOPSY_FORK": run_id}
    env |= {} if backend.has_mounts else {"XDG_CACHE_HOME": f"{temporary}/cache"}
    launch = Launch(spec, entry, scratch, workspace, env, Access(scratch / "tmp"))
    if source.header.gateway and entry["kind"] == "command":
        launch.argv = decode(from_environment(entry["argv"]))
        launch.access.hidden = [str(source.store.path), *([] if scratch.is_relative_to("/tmp") else [str(scratch)])]
    else:
        _start_python(launch, python, source.lineage[-1].notes.get(launches.NOTE, "") if backend.has_mounts else "")
    _grant_access(source, launch, copy, python)
    _layer_home(source, launch, python, _hide_logins(source, launch, copy))
    if backend.has_own_network:
        launch.access.read_only += hosts_file(relay_addresses(spec.rules.allow_hosts), scratch)
        launch.network = InnerNetwork(launch.access)
    else:
        launch.access.writes_anywhere = spec.rules.allows_calls
        launch.access.addresses += [f"*:{target.rpartition(':')[2]}" for target in spec.rules.allow_hosts]
    if can_watch() and (backend.has_mounts or working_wall()):
        launch.watch = Watch(launch.access, is_the_wall=not backend.has_mounts)
    return launch


def _start_python(launch: Launch, python: str, recorded_launch: str) -> None:
    """A wrapper's other Python processes are left to the sandbox, as its other commands are."""
    (notes := launch.scratch / NOTES).mkdir()
    launch.access.visible.append(str(launch.scratch))
    launch.access.sockets.append(str(launch.scratch / LINE))
    launch.access.writable.append((str(notes), str(notes)))
    is_command = launch.entry["kind"] == "command"
    if not is_command or "turns" in launch.entry:
        driver = f"{_DRIVERS}.{'commands' if is_command else 'function'}"
        launch.argv = python_calling(python, driver, launch.config_path)
        if (is_command or launch.entry.keys() & {"served", "job"}) and python != sys.executable:
            # `record` lent us to this program, which must not find the packages that are installed beside us.
            launch.argv[-1], launch.env = "", boot.attaching(launch.env, _DRIVERS, "")
        return
    launch.argv = decode(from_environment(launch.entry["argv"]))
    if re.fullmatch(r"python[\d.]*", os.path.basename(launch.argv[0])):
        launch.argv[0] = python
    counted_in = str(notes) if recorded_launch else ""
    launch.env = boot.attaching(
        launch.env, "runopsy_replay.forks.inside.start", launch.config_path, launches=counted_in, only=recorded_launch
    )


def _grant_access(source: Run, launch: Launch, copy: WorkspaceCopy | None, python: str) -> None:
    access = launch.access
    access.visible += [python, sys.prefix, str(source.store.path), launch.entry["cwd"], *boot.package_folders()]
    access.visible += filter(os.path.isdir, [boot.dependencies_folder()])
    access.visible += [*source.notes.get("code", ()), *paths_in(launch.env, launch.argv + _texts(launch.entry))]
    access.covered = list(dict.fromkeys(launch.spec.rules.allow_paths))
    if copy and launch.workspace:
        if launch.backend.has_mounts:
            copy.mount(access, launch.workspace)
        else:
            access.writable.append((str(copy.root), launch.workspace))


def _hide_logins(source: Run, launch: Launch, copy: WorkspaceCopy | None) -> list[str]:
    """Returns those that are left for the layer over the home folder to hide."""
    home, workspace = home_folder(), launch.spec.home or source.header.workspace or ""
    logins = unused_logins(source, home, paths_in(launch.env, launch.argv))
    if source.header.gateway:  # A coding agent's own get placeholders.
        own = {os.path.realpath(path) for agent in AGENTS for path, _ in files_with_secrets(agent)}
        logins = [path for path in logins if path not in own]
    if copy and Path(home).is_relative_to(workspace):
        lent = (os.path.relpath(path, workspace) for path in logins if Path(path).is_relative_to(workspace))
        copy.withhold(lent)
    elif workspace:
        logins = [path for path in logins if not Path(path).is_relative_to(workspace)]
    if not launch.backend.has_mounts:
        launch.access.unreadable = logins
    launch.access.read_only += [(os.devnull, path) for path in logins if not Path(path).is_relative_to(home)]
    return [os.path.relpath(path, home) for path in logins if Path(path).is_relative_to(home)]


def _layer_home(source: Run, launch: Launch, python: str, logins: list[str]) -> None:
    spec, home, recorded = launch.spec, home_folder(), source.lineage[-1]
    is_in_workspace = launch.workspace and Path(home).is_relative_to(spec.home or source.header.workspace or "")
    if launch.scratch.is_relative_to(home) or is_in_workspace or not os.access(home, os.R_OK | os.X_OK):
        return
    folder = launch.scratch / "home"
    if launch.backend.has_mounts:
        launch.home = HomeLayer(home, folder, recorded.home_before, source.blobs, logins)
        launch.home.mount(launch.access)
        # Neither the interpreter nor a project of which the fork has no copy is housekeeping.
        paths = (os.path.realpath(python), *([] if launch.workspace else [launch.entry["cwd"]]))
        launch.access.read_only += [(path, path) for path in paths if Path(home) in Path(path).parents]
    elif before := _worth_moving_home_for(recorded.home_before, spec.rules, home):
        launch.home = HomeLayer(home, folder, before, source.blobs, logins)
        launch.env |= launch.home.link(os.environ)
        launch.access.writable.append((str(folder), str(folder)))


def _worth_moving_home_for(before: Delta, rules: Rules, home: str) -> Delta:
    """The guard can only point HOME elsewhere, which a program may notice, and which misleads a permitted write."""
    if any(Path(path).is_relative_to(home) or Path(home).is_relative_to(path) for path in rules.allow_paths):
        return {}
    return {path: entry for path, entry in before.items() if is_housekeeping(path) or not rules.allows_calls}


def python_calling(python: str, module: str, argument: str) -> list[str]:
    """The command that calls `main(argument)` in a module of ours, even where we are not installed."""
    code = "import sys; sys.path += [p for p in sys.argv[2].split(':') if p and p not in sys.path]; "
    code += f"from {module} import main; main(sys.argv[1])"
    return [python, "-P", "-c", code, argument, os.pathsep.join(boot.package_folders())]


def _texts(entry: Entry) -> list[str]:
    """Whatever in a function's entry may name a path."""
    if entry["kind"] == "command":
        commands = [entry["argv"], *(turn["args"] for turn in entry["turns"])] if "turns" in entry else []
        return [word for argv in commands for word in argv if isinstance(word, str)]
    values = [entry["file"], *entry.get("path", ()), *entry["args"], *entry["kwargs"].values()]
    texts = [value.get("v") if isinstance(value, dict) else value for value in values]
    return [text for text in texts if isinstance(text, str)]

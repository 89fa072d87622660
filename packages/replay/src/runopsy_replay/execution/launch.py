"""Works out how a fork's process is started: its command, environment and view of the machine."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runopsy_adapter import boot
from runopsy_core.model import Run
from runopsy_core.redaction import from_environment
from runopsy_core.revival import decode
from runopsy_core.settings import Settings
from runopsy_core.store import STORE_VARIABLE
from runopsy_replay.execution.job import Job
from runopsy_replay.execution.relay import hosts_file, relay_addresses
from runopsy_replay.execution.relocation import Relocation
from runopsy_replay.execution.sandbox import Sandbox, paths_in
from runopsy_replay.execution.workspace_copy import WorkspaceCopy
from runopsy_replay.planning.plan import Order


@dataclass
class Launch:
    job: Job
    argv: list[str]
    env: dict[str, str]
    cwd: str
    sandbox: Sandbox | None

    @property
    def job_path(self) -> str:
        return f"{self.job.scratch}/job.json"

    def command(self) -> list[str]:
        return self.sandbox.command(self.argv, self.cwd) if self.sandbox else self.argv


def mount_point(source: Run, order: Order, copy: WorkspaceCopy) -> str:
    """Where the program sees its workspace."""
    home = order.home or source.header.workspace or ""
    mountable = order.isolation == "sandbox" and os.path.isdir(home) and home not in ("/", "/tmp")
    return home if mountable else str(copy.root)


def plan_launch(
    source: Run,
    order: Order,
    run_id: str,
    scratch: Path,
    copy: WorkspaceCopy | None,
    settings: Settings,
    **job_fields: Any,
) -> Launch:
    sandboxed, store = order.isolation == "sandbox", source.store
    workspace = mount_point(source, order, copy) if copy else None
    relocation = Relocation(source.header.workspace, workspace)
    entry = order.entry or source.entry
    python = entry.get("python") or source.lineage[-1].notes.get("python") or ""
    python = python if os.path.exists(python) else sys.executable
    entry = relocation.to_actual(entry)
    temporary = scratch / "tmp"
    (temporary / "cache").mkdir(parents=True)
    seen_store = scratch / "store" if sandboxed else store.path
    seen_temporary = "/tmp" if sandboxed else str(temporary)
    env = {**os.environ, "TMPDIR": seen_temporary, "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}
    env |= {STORE_VARIABLE: f"{seen_temporary}/.runopsy", "PWD": entry["cwd"], "RUNOPSY_FORK": run_id}
    job_path = str(scratch / "job.json")
    if entry["kind"] == "command":
        argv = decode(from_environment(entry["argv"]))
        if re.fullmatch(r"python[\d.]*", os.path.basename(argv[0])):
            argv[0] = python
        env = boot.attaching(env, "runopsy_replay.execution.child", job_path)
    else:
        argv = python_calling(python, "runopsy_replay.execution.call_function", job_path)
    writable = [str(seen_store / "runs" / run_id), seen_temporary, *filter(None, [workspace]), *order.rules.allow_paths]
    sandbox, relays, read_only = None, {}, []
    if sandboxed:
        relays = relay_addresses(order.rules.allow_hosts)
        sandbox = Sandbox(temporary, low_ports=any(int(address.rpartition(":")[2]) < 1024 for address in relays))
        named = [python, sys.prefix, str(store.path), entry["cwd"], entry.get("file") or "/", *entry.get("path", ())]
        sandbox.visible = [
            *named,
            *boot.package_folders(),
            *source.notes.get("code", ()),
            *paths_in(env, argv + _texts(entry)),
        ]
        sandbox.read_only = [(str(store.path), str(seen_store))]
        sandbox.writable = [(str(scratch), str(scratch)), (str(store.run_folder(run_id)), writable[0])]
        sandbox.writable += [(path, path) for path in order.rules.allow_paths]
        _mount_workspace(sandbox, copy, workspace, order.home or source.header.workspace)
        sandbox.read_only += hosts_file(relays, scratch)
        read_only = sandbox.shown_folders()
        writable += ["/var/tmp", os.path.realpath(env.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))]
    else:
        env["XDG_CACHE_HOME"] = str(temporary / "cache")
    job = Job(
        order=order,
        run=run_id,
        store=str(seen_store),
        scratch=str(scratch),
        entry=entry,
        settings=settings.data,
        workspace=workspace,
        lent=copy.lent if copy else [],
        writable=writable,
        read_only=read_only,
        relays=relays,
        **job_fields,
    )
    Path(job_path).write_text(job.model_dump_json())
    return Launch(job, argv, env, entry["cwd"], sandbox)


def python_calling(python: str, module: str, argument: str) -> list[str]:
    """The command that calls `main(argument)` in a module of ours, even where we are not installed."""
    code = "import sys; sys.path += [p for p in sys.argv[2].split(':') if p not in sys.path]; "
    code += f"from {module} import main; main(sys.argv[1])"
    return [python, "-P", "-c", code, argument, os.pathsep.join(boot.package_folders())]


def _texts(entry: dict[str, Any]) -> list[str]:
    values = [*entry.get("args", ()), *entry.get("kwargs", {}).values()]
    texts = [value.get("v") if isinstance(value, dict) else value for value in values]
    return [text for text in texts if isinstance(text, str)]


def _mount_workspace(sandbox: Sandbox, copy: WorkspaceCopy | None, workspace: str | None, home: str | None) -> None:
    if copy and workspace:
        sandbox.writable.append((str(copy.root), workspace))
        sandbox.layered += [(f"{home}/{path}", f"{workspace}/{path}") for path in copy.linked]

"""Runs the fork of a program that is not Python: in the sandbox, with the gateway as its only way out."""

import contextlib
import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from runopsy_adapter.gateway.authority import BUNDLE_NAME
from runopsy_adapter.gateway.codex import leading_mcp_servers
from runopsy_adapter.gateway.coding_agents import BY_NAME
from runopsy_adapter.gateway.git_folder import outside_git_folder
from runopsy_adapter.gateway.node.line import with_preload
from runopsy_adapter.gateway.server import Gateway
from runopsy_adapter.gateway.state import keep_state, learn_logins
from runopsy_adapter.gateway.variables import leading_names, leading_to
from runopsy_adapter.wire.conversation import as_text
from runopsy_core.errors import Refused
from runopsy_core.run.records import rebuilt_from
from runopsy_core.secrets.redaction import from_environment
from runopsy_core.values.decoding import decode
from runopsy_replay.forks.owner.gateway_keeper import GatewayKeeper
from runopsy_replay.forks.owner.launch import Launch
from runopsy_replay.forks.owner.node_fork import NodeFork
from runopsy_replay.forks.owner.prompter import Prompter
from runopsy_replay.forks.owner.session_keeper import SessionKeeper
from runopsy_replay.forks.protocol import Environment
from runopsy_replay.isolation.agent_state import mount_state, write_own_files
from runopsy_replay.isolation.bubblewrap import INSTALL
from runopsy_replay.isolation.inner_network import InnerNetwork
from runopsy_replay.isolation.instruction_files import (
    OWN_NOTE,
    changed_instructions,
    given_files,
    is_instructing,
    own_texts,
)
from runopsy_replay.isolation.provider_keys import ProviderKeys
from runopsy_replay.isolation.repository import mount_missing_repository, mount_outside_repository
from runopsy_replay.isolation.workspace_copy import WorkspaceCopy
from runopsy_replay.replaying.replayer import Replayer
from runopsy_replay.routing.sessions.line import is_prompted

_PORT = 28417
"""Any port is free in the sandbox."""
_FIRST_REQUESTS = 3
"""One of these is the first of the conversation, and names the instruction files."""
"""In the sandbox's /tmp."""


class GatewayFork:
    def __init__(self, launch: Launch, replayer: Replayer, copy: WorkspaceCopy | None, given: Environment | None):
        """Completes `launch`."""
        if launch.network is None:
            raise Refused(f"A run that was recorded through the gateway is replayed only in the sandbox; {INSTALL}.")
        self.has_attached = False
        self._launch, self._copy, self._access, self._scratch = launch, copy, launch.access, launch.scratch
        self._gateway = Gateway()
        source, writer, recorded = replayer.source, replayer.writer, replayer.source.lineage[-1]
        unkept = [*copy.lent, *(path for path, entry in copy.manifest.items() if entry[0] == "r")] if copy else []
        self._unkept = [path for path in unkept if copy and _is_small_file(copy.root / path)]
        files = [copy.root / path for path in self._unkept] if copy else []
        self._keys = ProviderKeys(recorded.notes.get("key_variables", ()), files, writer.redactor)
        self._hide_keys(self._mount_state(replayer))
        self._mount_repository(replayer)
        self._keep_temporary_path()
        self._gateway.authority.write_bundle(self._access.temporary / BUNDLE_NAME, f"/tmp/{BUNDLE_NAME}")
        if given:
            launch.env = given["defaults"] | launch.env | given["variables"]
        if "code" in source.notes:
            writer.note("code", source.notes["code"])
        environment = self._keys.hidden_variables(launch.env)
        self._access.nests = is_known = source.coding_agent is not None
        launch.env = leading_to(
            environment,
            _PORT,
            self._gateway.token,
            f"/tmp/{BUNDLE_NAME}",
            launch.argv,
            is_known=is_known,
            leads_scrubbed=source.sight.gateway_connections,
        )
        assert launch.entry["kind"] == "command"
        self.node = self._gateway.insider = NodeFork(replayer, launch.network, launch.entry)
        if not is_known:
            launch.env = with_preload(launch.env, launch.argv)
        if program := shutil.which(launch.argv[0]):
            self._access.visible.append(os.path.abspath(program))
        launch.argv = list(map(self._keys.hidden, launch.argv))
        if "input" in recorded.notes:
            text = decode(from_environment(recorded.vault.get(recorded.notes["input"])))
            launch.input = self._keys.hidden(text).encode(errors="surrogateescape")
        self._prompter: Prompter | None = None
        if is_known:
            self._keeper: GatewayKeeper = self._session_keeper(replayer, launch.network)
        else:
            self._keeper = GatewayKeeper(replayer, launch.network, self._keys)

    def _mount_state(self, replayer: Replayer) -> list[Path]:
        """An imported session or a bundle has none of the agent's own folders, and runs with today's."""
        source, writer = replayer.source, replayer.writer
        if (agent := BY_NAME.get(source.coding_agent or "")) is None:
            return []
        writer.note("coding_agent", agent.name)
        state = next((run.agent_state for run in source.lineage if run.agent_state), None)
        if state is None:
            learn_logins(agent, writer)
            state = keep_state(agent, (), source.store, writer)
        return mount_state(source, state, self._scratch / "state", self._access, self._keys)

    def _mount_repository(self, replayer: Replayer) -> None:
        recorded, workspace = replayer.source.lineage[-1], self._launch.workspace
        if not (self._copy and workspace and replayer.files):
            return
        mount_outside_repository(recorded, workspace, self._scratch / "git", self._access)
        commit = next((run.notes["commit"] for run in replayer.source.lineage if "commit" in run.notes), None)
        if commit and ".git/HEAD" not in self._copy.manifest and os.path.isdir(f"{workspace}/.git"):
            mount_missing_repository(commit, workspace, self._scratch / "git", self._access)
            replayer.files.leave_alone(".git")
        elif rebuilt_from(self._launch.entry) and (outside := outside_git_folder(workspace)):
            self._access.visible.append(str(outside))

    def _session_keeper(self, replayer: Replayer, network: InnerNetwork) -> SessionKeeper:
        """The agent starts with the changed instruction files, since it reads them only then."""
        source, spec, files = replayer.source, self._launch.spec, replayer.files
        asked = (step.asked_tree for step in source.steps if step.kind == "model")
        shown = as_text(list(itertools.islice(asked, _FIRST_REQUESTS)))
        changed = changed_instructions(source, spec, self._copy.root if self._copy else None, shown)
        if own := own_texts(source, spec):
            write_own_files(own, self._access)
            replayer.writer.note(OWN_NOTE, replayer.redactor.tree(own))
        for path, text in given_files(spec).items():
            if files and is_instructing(path, source.header.workspace, shown):
                files.change(path, text, 1)
        if source.coding_agent == "codex" and source.sight.codex_servers:
            launch = self._launch
            launch.argv = leading_mcp_servers(launch.argv, launch.entry["cwd"], leading_names(launch.env))
        keeper = SessionKeeper(replayer, network, self._keys, changed)
        if is_prompted(source):
            self._prompter = Prompter(self._launch, replayer, keeper.line, self._keys.hidden)
        return keeper

    def _keep_temporary_path(self) -> None:
        """An agent may name TMPDIR in its prompt, so the variable stays the user's, and leads to an empty folder."""
        del self._launch.env["TMPDIR"]
        if not (given := os.environ.get("TMPDIR")):
            return
        self._launch.env["TMPDIR"], path = given, Path(os.path.realpath(given))
        if path.is_dir() and str(path) not in ("/", "/tmp", self._launch.workspace, str(Path.home())):
            (fresh := self._scratch / "users-tmp").mkdir()
            self._access.writable.append((str(fresh), str(path)))
            needed = [Path(it) for it in self._access.visible if path in Path(it).parents]
            tops = {str(path / it.relative_to(path).parts[0]) for it in needed}
            self._access.read_only += [(top, top) for top in sorted(tops)]

    def _hide_keys(self, copied: list[Path]) -> None:
        """Lay a copy with placeholders over each file that holds a key."""
        paths = (Path(os.path.realpath(path)) for path in self._keys.home_files)
        places = {path: path for path in paths if not any(map(path.is_relative_to, copied))}
        if self._copy and (workspace := self._launch.workspace):
            places |= {self._copy.root / path: Path(workspace, path) for path in self._unkept}
        for number, (path, place) in enumerate(places.items()):
            if (content := self._keys.hidden_file(path)) is not None:
                (cover := self._scratch / f"cover-{number}").write_bytes(content)
                self._access.read_only.append((str(cover), str(place)))

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        with contextlib.closing(self._gateway), contextlib.closing(self._keeper), contextlib.closing(self.node):
            yield

    def listen(self, network: InnerNetwork) -> None:
        self._gateway.serve(network.listen(("127.0.0.1", _PORT)), self._keeper)
        if self._prompter:
            self._prompter.listen(network)
        self.has_attached = True


def _is_small_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink() and path.stat().st_size < 1 << 20

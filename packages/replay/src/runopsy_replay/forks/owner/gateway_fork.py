"""Runs the fork of a program that is not Python: in the sandbox, with the gateway as its only way out."""

import contextlib
import functools
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from runopsy_adapter import calls
from runopsy_adapter.gateway.server import Gateway
from runopsy_adapter.gateway.variables import leading_to
from runopsy_core.errors import Refused
from runopsy_core.secrets.redaction import from_environment
from runopsy_core.settings import Settings
from runopsy_core.store.runs import Run
from runopsy_core.store.writer import RunWriter
from runopsy_core.values.decoding import decode
from runopsy_replay.forks.owner.broker import Asking
from runopsy_replay.forks.owner.gateway_replayer import GatewayReplayer
from runopsy_replay.forks.owner.launch import Launch
from runopsy_replay.forks.workspace_tape import open_tape
from runopsy_replay.isolation import porter
from runopsy_replay.isolation.agent_state import mount_state
from runopsy_replay.isolation.inner_network import GATEWAY_PORT, InnerNetwork
from runopsy_replay.isolation.provider_keys import ProviderKeys
from runopsy_replay.isolation.sandbox import INSTALL
from runopsy_replay.isolation.workspace_copy import WorkspaceCopy
from runopsy_replay.replaying.relocation import Relocation

_LINE, _BUNDLE = ".runopsy-line", ".runopsy-certificates.pem"
"""In the sandbox's /tmp."""


class GatewayFork:
    def __init__(self, source: Run, launch: Launch, copy: WorkspaceCopy | None, writer: RunWriter, settings: Settings):
        """Completes `launch`."""
        if launch.sandbox is None:
            raise Refused(f"A run that was recorded through the gateway is replayed only in the sandbox; {INSTALL}.")
        self._source, self._launch, self._copy, self._writer, self._settings = source, launch, copy, writer, settings
        self._sandbox, self._scratch = launch.sandbox, Path(launch.config.scratch)
        self._gateway = Gateway()
        recorded = source.lineage[-1]
        unkept = [*copy.lent, *(path for path, entry in copy.manifest.items() if entry[0] == "r")] if copy else []
        self._unkept = [path for path in unkept if copy and _is_small_file(copy.root / path)]
        files = [copy.root / path for path in self._unkept] if copy else []
        self._keys = ProviderKeys(recorded.notes.get("key_variables", ()), files, writer.redactor)
        self._hide_keys(mount_state(recorded, self._scratch / "state", self._sandbox, self._keys))
        self._keep_temporary_path()
        self._gateway.authority.write_bundle(self._sandbox.temporary / _BUNDLE)
        if given := launch.config.environment:
            launch.env = given.defaults | launch.env | given.variables
        if "code" in source.notes:
            writer.note("code", source.notes["code"])
        environment = self._keys.hidden_variables(launch.env)
        self._sandbox.nests = is_known = source.coding_agent is not None
        launch.env = leading_to(environment, GATEWAY_PORT, self._gateway.token, f"/tmp/{_BUNDLE}", is_known=is_known)
        if program := shutil.which(launch.argv[0]):
            self._sandbox.visible.append(os.path.abspath(program))
        launch.argv = [
            sys.executable,
            "-IS",
            porter.__file__,
            f"/tmp/{_LINE}",
            str(GATEWAY_PORT),
            *map(self._keys.hidden, launch.argv),
        ]
        if "input" in recorded.notes:
            text = decode(from_environment(recorded.vault.get(recorded.notes["input"])))
            launch.input = self._keys.hidden(text).encode(errors="surrogateescape")

    def _keep_temporary_path(self) -> None:
        """An agent may name TMPDIR in its prompt, so the variable stays the user's, and leads to an empty folder."""
        del self._launch.env["TMPDIR"]
        if not (given := os.environ.get("TMPDIR")):
            return
        self._launch.env["TMPDIR"], path = given, Path(os.path.realpath(given))
        if path.is_dir() and str(path) not in ("/", "/tmp", self._launch.config.workspace, str(Path.home())):
            (fresh := self._scratch / "users-tmp").mkdir()
            self._sandbox.writable.append((str(fresh), str(path)))
            needed = [Path(it) for it in self._sandbox.visible if path in Path(it).parents]
            tops = {str(path / it.relative_to(path).parts[0]) for it in needed}
            self._sandbox.read_only += [(top, top) for top in sorted(tops)]

    def _hide_keys(self, copied: list[Path]) -> None:
        """Lay a copy with placeholders over each file that holds a key."""
        paths = (Path(os.path.realpath(path)) for path in self._keys.home_files)
        places = {path: path for path in paths if not any(map(path.is_relative_to, copied))}
        if self._copy and (workspace := self._launch.config.workspace):
            places |= {self._copy.root / path: Path(workspace, path) for path in self._unkept}
        for number, (path, place) in enumerate(places.items()):
            if (content := self._keys.hidden_file(path)) is not None:
                (cover := self._scratch / f"cover-{number}").write_bytes(content)
                self._sandbox.read_only.append((str(cover), str(place)))

    @contextlib.contextmanager
    def serving(self, ask: Asking | None) -> Iterator[Callable[[], bool]]:
        """Yields what says that the program is to be ended."""
        config, source = self._launch.config, self._source
        files = self._copy and open_tape(config, source, self._writer, self._settings, self._copy.root)
        with contextlib.closing(InnerNetwork(self._sandbox.temporary / _LINE)) as network:
            replayer = GatewayReplayer(
                self._writer, source, config.spec, files, network=network, keys=self._keys, ask=ask
            )
            replayer.relocation = Relocation(source.header.workspace, config.workspace)
            threading.Thread(target=self._attach, args=(network, replayer), daemon=True).start()
            try:
                yield replayer.is_over
            finally:
                with contextlib.suppress(calls.Halt):
                    replayer.close()
                self._gateway.close()

    def _attach(self, network: InnerNetwork, replayer: GatewayReplayer) -> None:
        with contextlib.suppress(OSError, ValueError):  # The sandbox did not start, which its exit tells.
            listener = network.listener()
            (self._writer.folder / "attached").touch(0o600)
            for address, target in self._launch.config.relays.items():
                network.relay(address, functools.partial(replayer.connect_allowed, target))
            self._gateway.serve(listener, replayer)


def _is_small_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink() and path.stat().st_size < 1 << 20

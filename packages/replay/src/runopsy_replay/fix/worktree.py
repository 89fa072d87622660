"""One throw-away checkout of one commit, and the commands that run in it."""

import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path

from runopsy_core.files.exclusions import is_environment
from runopsy_core.processes.running import Ended, run_process
from runopsy_core.secrets.redaction import is_secret_variable
from runopsy_replay.fix.intake import named_paths
from runopsy_replay.fix.request import FixRequest, StagePaused
from runopsy_replay.isolation import bubblewrap
from runopsy_replay.isolation.access import Access, paths_in


class Worktree:
    """In the sandbox it lies over the user's checkout, so absolute paths and editable installs lead into it."""

    def __init__(self, request: FixRequest, home: Path, clone: Path, store: Path, stopping: Callable[[], bool]) -> None:
        self.path = home / home.name
        self._request, self._clone, self._store, self._stopping = request, clone, store, stopping
        self._temporary = home / "tmp"
        self._temporary.mkdir(parents=True)
        self._lent: set[str] = set()

    def write(self, name: str, content: bytes, *, executable: bool = False) -> None:
        file = self._place(name)
        file.unlink(missing_ok=True)
        file.write_bytes(content)
        file.chmod(0o755 if executable else 0o644)

    def _place(self, name: str) -> Path:
        """Makes the folders above `name`. A link among them is removed, since it could lead out of the worktree."""
        folder = self.path
        for part in Path(name).parts[:-1]:
            folder = folder / part
            if folder.is_symlink() or folder.is_file():
                folder.unlink()
            folder.mkdir(exist_ok=True)
        return self.path / name

    def run(
        self, command: str, folder: str, timeout: float, *, setting_up: bool = False, online: bool = False
    ) -> Ended:
        """Run a shell command, with no key in its environment and both its streams as `output`."""
        request = self._request
        env = {name: value for name, value in os.environ.items() if not is_secret_variable(name)}
        env = {name: value for name, value in env.items() if not name.startswith(("GIT_", "RUNOPSY_", "PYTEST_CUR"))}
        cwd = os.path.normpath(os.path.join(request.root, folder))
        named = [path for path in named_paths(command, cwd) if os.path.lexists(path)]
        lent = self._environments(cwd, [*env.get("PATH", "").split(os.pathsep), *named], only_named=setting_up)
        temporary = "/tmp" if request.sandboxed else str(self._temporary)
        env |= {"TMPDIR": temporary, "npm_config_cache": f"{temporary}/npm", "PYTHONDONTWRITEBYTECODE": "1"}
        if not (self.path / folder).is_dir():
            self._place(f"{folder}/_")
        if request.sandboxed:
            access = Access(self._temporary, network=online)
            access.visible = [sys.prefix, *named, *paths_in(env)]
            access.read_only = [(str(self._clone), str(self._clone))]
            access.writable = [(str(self.path), request.root), *((path, path) for path in request.allow_paths)]
            access.layered = [(f"{request.root}/{name}",) * 2 for name in lent]
            access.hidden = [] if self._store.is_relative_to(request.root) else [str(self._store)]
            argv = bubblewrap.command(access, ["/bin/sh", "-c", f"exec 2>&1\n{command}"], cwd)
            ended = run_process(argv, env=env, timeout=timeout, capture_errors=True, should_stop=self._stopping)
            if ended.stderr.startswith("bwrap:"):
                raise StagePaused(f"The sandbox did not start ({ended.stderr.strip()}); put that right.")
        else:
            argv = ["/bin/sh", "-c", f"exec 2>&1\n{self._relocated(command, cwd, named)}"]
            ended = run_process(argv, cwd=self.path / folder, env=env, timeout=timeout, should_stop=self._stopping)
        if self._stopping():
            raise KeyboardInterrupt  # A command that we killed has given no verdict.
        return ended

    def _environments(self, cwd: str, named: list[str], *, only_named: bool) -> list[str]:
        """The user's installed packages that this checkout lacks. Set-up must be free to make its own."""
        root = self._request.root
        found = {str(up) for path in named for up in Path(path).parents if up.parent.is_relative_to(root)}
        if not only_named:
            found |= {entry.path for folder in {root, cwd} if os.path.isdir(folder) for entry in os.scandir(folder)}
        for name in (os.path.relpath(path, root) for path in found if os.path.isdir(path) and is_environment(path)):
            if not os.path.lexists(self.path / name):
                self._lent.add(name)
                if not self._request.sandboxed:
                    self._place(name).symlink_to(f"{root}/{name}")
        return sorted(self._lent)

    def _relocated(self, command: str, cwd: str, named: list[str]) -> str:
        """Without the sandbox the checkout has another path."""
        command = command.replace(f"{self._request.root}/", f"{self.path}/")
        for path in named:
            if not Path(path).is_relative_to(self._request.root):
                command = f" {command}".replace(f" {os.path.relpath(path, cwd)}", f" {shlex.quote(path)}")
        return command

"""The store, and a run in it."""

import functools
from pathlib import Path

from runopsy_core.run.identity import fingerprint
from runopsy_core.run.model import Header, Trace
from runopsy_core.store.blobs import Blobs
from runopsy_core.store.layout import Layout
from runopsy_core.store.loader import load_trace
from runopsy_core.store.upgrades import Sight, sight_of
from runopsy_core.store.vault import Vault
from runopsy_core.values.trees import Tree, tag_of


class Store(Layout):
    def load(self, name: str) -> "Run":
        return load_trace(self.run_folder(self.resolve(name)), functools.partial(Run, self))


class Run(Trace):
    """A recorded run. Reading one never imports or runs the code that it names."""

    vault: Vault

    def __init__(self, store: Store, header: Header, vault: Vault) -> None:
        super().__init__(header, vault)
        self.store = store

    @property
    def workspace(self) -> Path | None:
        """A fork's own copy of the workspace, as the fork left it."""
        folder = self.store.workspace_folder(self.id)
        return folder if folder.is_dir() else None

    @property
    def lineage(self) -> list["Run"]:
        """This run, its parent, and so on."""
        return [self, *self._ancestors]

    @functools.cached_property
    def _ancestors(self) -> list["Run"]:
        """Without the run itself, which would then be freed only by the cycle collector."""
        runs = [self]
        while (parent := runs[-1].parent) and all(run.id != parent for run in runs):
            runs.append(self.store.load(parent))
        return runs[1:]

    @property
    def sight(self) -> Sight:
        return sight_of(self.header.coverage)

    @property
    def coding_agent(self) -> str | None:
        """The name of the coding agent that made the run, if it is one that we know."""
        return next((run.notes["coding_agent"] for run in self.lineage if "coding_agent" in run.notes), None)

    @functools.cached_property
    def blobs(self) -> Blobs:
        own = [self.store.run_folder(run.id) / "objects" for run in self.lineage]
        return Blobs(self.store.path / "objects", *own)

    def digest(self, tree: Tree) -> str:
        """What a hashes-only run keeps of `tree`, so that runs of both sorts can be compared."""
        return str(tree["v"]) if tag_of(tree) == "hash" else fingerprint(tree, self.store.key)

    def __repr__(self) -> str:
        return f"<Run {self.id} {self.kind} {self.status}, {len(self.steps)} steps>"

"""Where an operation works: a store, a folder, and that folder's settings."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from runopsy_core.settings import Settings, load_settings
from runopsy_core.store.runs import Run, Store

if TYPE_CHECKING:  # Most commands need neither, and start sooner without them.
    from runopsy_replay.effects.policy import Policy
    from runopsy_replay.forks.owner.desk import Services


@dataclass(frozen=True)
class Project:
    store: Store
    folder: Path
    services_for: Callable[[Run], "Services"] = lambda run: {}
    """What a fork of this run needs from its parent, beyond what every fork gets."""

    @functools.cached_property
    def settings(self) -> Settings:
        return load_settings(self.folder)

    @property
    def policy(self) -> "Policy":
        from runopsy_replay.effects.policy import read_policy

        return read_policy(self.settings)

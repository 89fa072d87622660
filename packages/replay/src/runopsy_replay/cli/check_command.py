"""Read the whole store, and report any byte that is not as it was written."""

import argparse

from runopsy_core.maintenance import find_damage
from runopsy_replay.cli.common import report
from runopsy_replay.text.terminal import clean


def configure(parser: argparse.ArgumentParser) -> None:
    """It has only the common options."""


def run(options: argparse.Namespace) -> int:
    store = options.project.store
    damage = list(find_damage(store))
    lines = (
        [*damage, "Restore these from a copy, or remove the runs with `runopsy rm`."]
        if damage
        else [f"{store.path} is intact."]
    )
    report(options, lambda: {"ok": not damage, "damage": damage}, lambda _: "\n".join(map(clean, lines)))
    return int(bool(damage))

"""Report which isolation works here, which libraries are recorded, and the store's health."""

import argparse
import importlib.util
import sys
from collections import Counter

from runopsy_adapter.frameworks import ADAPTERS
from runopsy_adapter.recording import hooks
from runopsy_adapter.seams.sql import DRIVERS
from runopsy_core.maintenance import find_damage, size_of
from runopsy_replay.cli.common import report
from runopsy_replay.effects.policy import read_policy
from runopsy_replay.isolation import bubblewrap
from runopsy_replay.isolation.kernel.walls import working_wall
from runopsy_replay.text.terminal import table


def configure(parser: argparse.ArgumentParser) -> None:
    """It has only the common options."""


def run(options: argparse.Namespace) -> int:
    store, problem, settings = options.project.store, bubblewrap.problem(), options.project.settings
    read_policy(settings)
    libraries = {name.partition(".")[0] for name in {**hooks.ON_IMPORT, **DRIVERS, **ADAPTERS}} - {"multiprocessing"}
    active = {name: importlib.util.find_spec(name) is not None for name in sorted(libraries)}
    damage = list(find_damage(store))
    statuses = (
        Counter(summary.status for summary in store.summaries() if summary.kind != "stages")
        if not damage
        else Counter()
    )
    health = {"path": str(store.path), "runs": dict(statuses), "bytes": size_of(store.path), "damage": damage}
    isolation = "guard" if problem else "sandbox"
    wall = working_wall() if problem else "bubblewrap"
    guard = f"guard, behind {wall}" if wall else "guard with no wall, and only if you pass --isolation guard"
    document = {"isolation": isolation, "wall": wall, "sandbox_problem": problem, "seams": active, "store": health}
    rows = [
        ("python", sys.executable),
        ("isolation", f"{guard}. {problem}." if problem else "sandbox (bubblewrap works)"),
        ("can record", ", ".join(["@rr.tool", "clock", "random", "uuid", *(name for name in active if active[name])])),
        ("not installed", ", ".join(name for name in active if not active[name]) or "-"),
        ("settings", settings.path or "no runopsy.toml"),
        ("store", f"{store.path}, {size_of(store.path) / 1e6:.1f} MB"),
        ("runs", ", ".join(f"{count} {status}" for status, count in statuses.items()) or "-"),
        ("health", f"{len(damage)} damaged; `runopsy check` lists them" if damage else "ok"),
    ]
    report(options, lambda: document, lambda colour: "\n".join(table(rows, colour=colour, wrap=True)))
    return int(bool(damage))

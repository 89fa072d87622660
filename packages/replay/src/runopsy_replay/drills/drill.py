"""A session while it runs: its cell, seen from the server."""

import asyncio
import contextlib
import dataclasses
import json
import os
import pickle
import signal
import sys
from collections.abc import Callable
from pathlib import Path

import psutil

from runopsy_replay.drills import cell
from runopsy_replay.drills.console import Console, notice
from runopsy_replay.drills.player import PlayerOrder, PlayerReport
from runopsy_replay.scenarios.attempts import Attempt

_PLAYER = [sys.executable, "-P", "-m", "runopsy_replay.drills.player"]


async def run_drill(
    order: PlayerOrder, console: Console, shown: list[Path], on_hints: Callable[[int], None]
) -> PlayerReport:
    """Play to the end. However that comes, cancellation included, no process of the cell is left."""
    if cell.is_root():
        os.fchown(order.terminal, cell.NOBODY, cell.NOBODY)
    process = await asyncio.create_subprocess_exec(
        *cell.cell_command(_PLAYER, order.limits.disk, shown, order.attempt.hidden),
        env=cell.environment(),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        pass_fds=[order.terminal],
        start_new_session=True,
    )
    assert process.stdin and process.stdout
    carrying, last_line = asyncio.create_task(console.carry_output()), ""
    carrying.add_done_callback(lambda _: _kill(process))  # It fails if the transcript cannot be written.
    try:
        process.stdin.write(pickle.dumps(order._replace(attempt=_for_the_cell(order.attempt))))
        async for line in process.stdout:
            if not line.startswith(b'{"'):
                last_line = line.decode(errors="replace").strip()
                continue
            report: PlayerReport = json.loads(line)
            if "outcome" in report:
                return report
            if "hints" in report:
                on_hints(report["hints"])
            if "notice" in report:
                console.show(notice(report["notice"]))
        return {"outcome": "broken", "reason": f"its processes ended unexpectedly: {last_line or 'they were killed'}"}
    finally:
        carrying.cancel()
        _kill(process)
        process.stdin.close()
        await asyncio.gather(carrying, process.wait(), return_exceptions=True)


def _for_the_cell(attempt: Attempt) -> Attempt:
    """The solution never enters it, and what must be hidden already is."""
    scenario = attempt.scenario
    files = {path: file for path, file in scenario.files.items() if Path(path).parts[0] in ("workspace", "verifier")}
    definition = scenario.definition.model_copy(update={"solution": ":"})
    return dataclasses.replace(
        attempt, scenario=dataclasses.replace(scenario, files=files, definition=definition), hidden=()
    )


def _kill(process: asyncio.subprocess.Process) -> None:
    """Kill the cell's first process. The kernel then ends the others, and bubblewrap exits only after that."""
    if process.returncode is None:
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            if first := psutil.Process(process.pid).children():
                first[0].kill()
            else:
                os.killpg(process.pid, signal.SIGKILL)

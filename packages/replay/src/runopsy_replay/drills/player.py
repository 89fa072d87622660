"""The first program in a cell. It takes an order on its input, plays it, and reports in lines of JSON.

The trainee's sandboxes are inside it, and can neither see it nor reach its input and output.
"""

import json
import os
import pickle
import resource
import sys
import threading
from pathlib import Path
from typing import NamedTuple, NoReturn, TypedDict

from runopsy_core.errors import RunopsyError
from runopsy_replay.drills.hosting import Limits
from runopsy_replay.drills.watchdog import watch
from runopsy_replay.scenarios.arena import Ration
from runopsy_replay.scenarios.attempts import Attempt
from runopsy_replay.scenarios.person import human_attempt

_UNTOUCHED_BYTES = 256 << 20
"""A process may ask for this much above the limit, since the stacks of threads are mostly never used."""
_OPEN_FILES = 1024
_reporting = threading.Lock()


class PlayerOrder(NamedTuple):
    attempt: Attempt
    terminal: int
    term: str
    closes_at: float
    limits: Limits


class PlayerReport(TypedDict, total=False):
    hints: int
    notice: str
    outcome: str
    reason: str
    seconds: float


def _report(report: PlayerReport) -> None:
    with _reporting:
        print(json.dumps(report), flush=True)


def _leave(report: PlayerReport) -> NoReturn:
    try:
        _report(report)
    finally:
        os._exit(0)


def _guard(limits: Limits) -> None:
    last_word: PlayerReport = {"outcome": "broken", "reason": "its limits could not be watched"}
    try:
        last_word = {"outcome": "failed", "reason": watch(limits, lambda notice: _report({"notice": notice}))}
    finally:
        _leave(last_word)


def _end_with_server() -> None:
    """bubblewrap ends with the server too, unless that died just as it was starting."""
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    order: PlayerOrder = pickle.load(sys.stdin.buffer)
    Path("/proc/self/oom_score_adj").write_text("1000")  # If the machine runs short, the server is the last to go.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_NOFILE, (_OPEN_FILES, _OPEN_FILES))
    threading.Thread(target=_end_with_server, daemon=True).start()
    threading.Thread(target=_guard, args=[order.limits], daemon=True).start()
    with open(order.terminal, "wb") as terminal:
        try:
            result = human_attempt(
                order.attempt,
                terminal,
                order.term,
                ration=Ration(order.limits.processes, order.limits.memory + _UNTOUCHED_BYTES),
                closes_at=order.closes_at,
                on_hint=lambda taken: _report({"hints": taken}),
            )
        except (RunopsyError, OSError) as error:
            _leave({"outcome": "broken", "reason": str(error)})
        _leave({"outcome": result["outcome"], "reason": result["reason"], "seconds": result["seconds"]})


if __name__ == "__main__":
    main()

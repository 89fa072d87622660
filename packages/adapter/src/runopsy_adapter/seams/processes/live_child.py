"""A child process that really runs, from its start to the end of its step."""

import contextlib
import functools
import os
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.calls import PendingCall
from runopsy_adapter.seams.processes.results import ProcessResult, stream_tree
from runopsy_adapter.seams.processes.taps import Relay, Tap, tap
from runopsy_core.values.trees import Tree, tagged

_STOPS = (-signal.SIGTERM, -signal.SIGKILL, -signal.SIGINT, -signal.SIGHUP)
_MOST_PASSING_BYTES = 16 << 20
"""Of output that the program does not hold whole itself, so that keeping it adds to its memory."""
_OUTPUTS = (("stdout", 1, "c2pread", "c2pwrite"), ("stderr", 2, "errread", "errwrite"))


class LiveChild:
    def __init__(self, pending: PendingCall, *, is_awaited: bool, awaits_input: bool) -> None:
        """`is_awaited` says that the program only waits for it, so a signal means that it took too long."""
        self.pending = pending
        self.later_input: Tree = None
        self._is_awaited, self._awaits_input = is_awaited, awaits_input
        self._was_signalled = False
        self._taps: dict[str, Tap] = {}
        self._size = 0
        self._pid = 0
        self._began = time.monotonic()
        self._ending = threading.RLock()
        self._has_ended = False

    def start(self, popen: Any, execute: Callable[..., None], launch: dict[str, Any]) -> None:
        try:
            with contextlib.ExitStack() as inlets:
                with calls.unrecorded():
                    self._tap_outputs(launch, inlets)
                with self.pending:
                    execute(popen, **launch)
        except BaseException as error:
            self._has_ended = True
            self.pending.fail(error)
            raise
        self._pid = popen.pid
        self.pending.abandon = self._abandon

    def _tap_outputs(self, launch: dict[str, Any], inlets: contextlib.ExitStack) -> None:
        """Give the child our descriptors, in place of those in `launch`."""
        places = [usual if launch[writer] == -1 else launch[writer] for _, usual, _, writer in _OUTPUTS]
        try:
            is_merged = os.path.sameopenfile(*places)
            for (name, _, reader, writer), place in zip(_OUTPUTS, places, strict=True):
                if is_merged and name == "stderr":
                    if isinstance(self._taps["stdout"], Relay):
                        launch[writer] = launch["c2pwrite"]
                    continue
                is_piped = launch[reader] != -1
                self._taps[name] = tapped = tap(
                    place, functools.partial(self._admit, is_piped), self._notice_exit, is_piped=is_piped
                )
                if tapped.inlet == place:
                    continue
                inlets.callback(os.close, tapped.inlet)
                if is_piped:
                    os.dup2(tapped.inlet, place, inheritable=False)  # Popen closes its pipe by this number.
                else:
                    launch[writer] = tapped.inlet
        except (OSError, RuntimeError) as error:
            self.pending.handler.gap(f"the output of `{self.pending.call.name}` was not kept ({error})")

    def _admit(self, is_piped: bool, size: int) -> bool:
        self._size += size
        handler = self.pending.handler
        fits = (is_piped and self._is_awaited) or self._size <= _MOST_PASSING_BYTES
        return fits and self._size <= handler.max_body_bytes and handler.admit(size)

    def signalled(self) -> None:
        self._was_signalled = True
        context = calls.current()
        if context and context.after > self.pending.index:
            self._is_awaited = False

    def _exit_code(self) -> int | None:
        """Without collecting the child, which is for the program to do."""
        with contextlib.suppress(ChildProcessError, AttributeError):
            if self._pid and (found := os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
                return found.si_status if found.si_code == os.CLD_EXITED else -found.si_status
        return None

    def _notice_exit(self) -> None:
        """A program that reads an output to its end may never ask how the child ended."""
        for _ in range(100):
            if self._has_ended:
                return
            if (code := self._exit_code()) is not None:
                return self.ended(code)
            time.sleep(0.001)

    def _abandon(self) -> None:
        self.ended(self._exit_code())

    def ended(self, code: int | None) -> None:
        with self._ending, calls.unrecorded():
            if self._has_ended or not self._pid:  # Popen collects a child that could not start, and then raises.
                return
            self._has_ended, self.pending.abandon = True, None
            is_over = all([code is not None, *(code is None or it.settle() for it in self._taps.values())])
            result = ProcessResult(exit_code=code, stdout=self._output("stdout"), stderr=self._output("stderr"))
            if self.later_input is not None:
                result["input"] = self.later_input
            was_stopped = self._was_signalled or code in _STOPS
            if was_stopped:
                result["stopped_after"] = round(time.monotonic() - self._began, 1)
            was_talked_with = self._awaits_input and self.later_input is None
            outlasted = not self._is_awaited if was_stopped else not is_over
            if was_talked_with or outlasted:
                result["background"] = True
                self.pending.learn(background=True)
                why = (
                    f"the child process `{self.pending.call.name}` ran beside the program, so a replay starts it again"
                )
                self.pending.handler.gap(why, self.pending.index)
            self.pending.handler.finish(self.pending, "error" if code and "background" not in result else "ok", result)

    def _output(self, name: str) -> Tree:
        kept = self._taps[name].kept if name in self._taps else bytearray()
        return tagged("opaque", "output of a process, too large") if kept is None else stream_tree(bytes(kept))

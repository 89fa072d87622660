"""The one way of running a child process: with its output kept, a time limit, and nothing left behind.

A server that must run beside us is begun with `start_process`.
"""

import codecs
import contextlib
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple, TypeAlias

from runopsy_core.errors import RunopsyError, describe_os_error
from runopsy_core.processes.catching_up import CatchingUp
from runopsy_core.processes.output_relay import OutputRelay
from runopsy_core.processes.signal_relay import SignalRelay

MAX_OUTPUT_BYTES = 32 << 20
_LINGER_SECONDS = 0.2
_MOST_CATCHING_UP_READS = 64
Process: TypeAlias = "subprocess.Popen[bytes]"


class Ended(NamedTuple):
    exit_code: int
    """As a shell reports it: 128 plus the number of the signal that killed the process."""
    output: bytes
    errors: bytes
    """Standard error, when it was captured."""
    timed_out: bool = False
    truncated: bool = False
    outlived: bool = False
    """Whether another process still held the standard output when this one had ended."""
    echo_failure: OSError | None = None
    """Why a foreground process's output could not be passed on. The process may have ended without learning of it."""

    @property
    def stdout(self) -> str:
        return self.output.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.errors.decode(errors="replace")

    @property
    def status(self) -> str:
        killed = self.exit_code - 128 in (signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)
        return "interrupted" if killed or self.timed_out else "failed" if self.exit_code else "ok"


def start_process(argv: Sequence[str], **options: Any) -> Process:
    """Begin `argv` in a session of its own, with no input. `options` are `Popen`'s. The caller must end it."""
    try:
        return subprocess.Popen(argv, **{"stdin": subprocess.DEVNULL, "start_new_session": True, **options})
    except OSError as error:
        raise RunopsyError(f"Cannot run {argv[0]}: {describe_os_error(error)}.") from None


def stop_process(process: Process, grace: float) -> None:
    """Give a started process `grace` seconds to end by itself, and then kill its session."""
    try:
        process.wait(grace)
    except subprocess.TimeoutExpired:
        _kill(process, foreground=False)
        process.wait()


def run_process(
    argv: Sequence[str],
    *,
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    stdin: IO[bytes] | bytes | None = None,
    timeout: float | None = None,
    echo: IO[str] | None = None,
    capture_errors: bool = False,
    foreground: bool = False,
    capture_output: bool = True,
    should_stop: Callable[[], bool] | None = None,
    user: str | None = None,
    inherits: bool = False,
    catching_up: CatchingUp | None = None,
) -> Ended:
    """Run `argv` to its end, copying its standard output to `echo` as it comes.

    A `foreground` process keeps the terminal and gets our signals. Its output is a terminal if `echo` is one, and
    breaks if `echo` does. If it `inherits`, it takes over the descriptors that we were started with.
    Any other gets a session of its own, all of which is killed when it ends, times out, `should_stop`, or we are
    interrupted.
    """
    with contextlib.ExitStack() as stack:
        relay = _relay_to(echo) if foreground and capture_output else None
        if relay:
            stack.callback(relay.close)
        try:
            process = start_process(
                argv,
                cwd=cwd,
                env=env,
                user=user,
                stdin=stack.enter_context(_as_file(stdin)) or (None if foreground else subprocess.DEVNULL),
                stdout=relay.child_end if relay else subprocess.PIPE if capture_output else None,
                stderr=subprocess.PIPE if capture_errors else None,
                start_new_session=not foreground,
                close_fds=not inherits,
            )
        finally:
            if relay:
                os.close(relay.child_end)
        stack.enter_context(process)
        if inherits:
            _let_go_of_inherited(but=catching_up.asking.descriptor if catching_up else None)
        signals = None
        if foreground:
            signals = stack.enter_context(SignalRelay(process, relay.copy_size if relay else lambda: None))
        stack.callback(_kill, process, foreground)
        streams = stack.enter_context(contextlib.closing(_Streams(process, echo, relay, catching_up)))
        ended = _follow(process, streams, signals, timeout, should_stop)
        return ended._replace(echo_failure=relay.failure) if relay else ended


def _let_go_of_inherited(but: int | None) -> None:
    """They are the child's now. Whoever waits for it to close one must not be kept waiting by our copy."""
    with contextlib.suppress(OSError), open(os.devnull, "rb") as nothing:
        for descriptor in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):
                if descriptor > 2 and descriptor != but and os.get_inheritable(descriptor):
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)


def _relay_to(echo: IO[str] | None) -> OutputRelay | None:
    if echo is None:
        return None
    try:
        echo.flush()
        return OutputRelay(echo.fileno())
    except (OSError, ValueError):  # It is no file of the system's, such as a notebook's output.
        return None


@contextlib.contextmanager
def _as_file(given: IO[bytes] | bytes | None) -> Iterator[IO[bytes] | None]:
    """Not a pipe, which a child that does not read would fill."""
    if not isinstance(given, bytes):
        yield given
        return
    import tempfile

    with tempfile.TemporaryFile() as file:
        file.write(given)
        file.seek(0)
        yield file


def _kill(process: Process, foreground: bool) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        process.kill() if foreground else os.killpg(process.pid, signal.SIGKILL)


class _Streams:
    """What a process has written so far."""

    def __init__(
        self, process: Process, echo: IO[str] | None, relay: OutputRelay | None, catching_up: CatchingUp | None
    ) -> None:
        self.output, self.errors = bytearray(), bytearray()
        self.truncated = False
        self._echo, self._relay = echo, relay
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._selector = selectors.DefaultSelector()
        for pipe, kept in ((relay.source if relay else process.stdout, self.output), (process.stderr, self.errors)):
            if pipe:
                self._selector.register(pipe, selectors.EVENT_READ, kept)
        self._catching_up = catching_up
        if catching_up:
            self._selector.register(catching_up, selectors.EVENT_READ)

    @property
    def are_open(self) -> bool:
        return len(self._selector.get_map()) > bool(self._catching_up)

    def read(self, seconds: float) -> bool:
        """Take what comes within that time. False if nothing did."""
        if self._relay:
            self._relay.copy_modes()
        ready = [key for key, _ in self._selector.select(seconds)] if self._selector.get_map() else []
        self._take([key for key in ready if key.data is not None])
        if self._catching_up and any(key.data is None for key in ready):
            # Bounded, as another process may write without a pause. What was waiting fits in fewer reads.
            for _ in range(_MOST_CATCHING_UP_READS):
                if not self._take([key for key, _ in self._selector.select(0) if key.data is not None]):
                    break
            self._catching_up.answer()
        return bool(ready)

    def _take(self, ready: list[selectors.SelectorKey]) -> bool:
        for key in ready:
            relay = self._relay if key.data is self.output else None
            chunk = relay.read() if relay else os.read(key.fd, 1 << 20)
            self._keep(key.data, chunk)
            if not chunk or (relay and not relay.write(chunk)):
                self._selector.unregister(key.fileobj)
                if relay:
                    relay.close()
            elif self._echo and not relay and key.data is self.output:
                _echo(self._echo, chunk, self._decoder)
        return bool(ready)

    def _keep(self, kept: bytearray, chunk: bytes) -> None:
        kept.extend(chunk)
        if len(kept) > MAX_OUTPUT_BYTES:
            del kept[: MAX_OUTPUT_BYTES // 2]
            self.truncated = True

    def hand_over(self) -> bool:
        """Leave a relayed output to whoever still writes to it. False if nobody does."""
        if self._relay is None or self._relay.source.closed:
            return False
        self._relay.hand_over()
        return True

    def close(self) -> None:
        self._selector.close()


def _follow(
    process: Process,
    streams: _Streams,
    signals: SignalRelay | None,
    timeout: float | None,
    should_stop: Callable[[], bool] | None,
) -> Ended:
    deadline = None if timeout is None else time.monotonic() + timeout
    timed_out = False
    while process.returncode is None:
        is_quiet = not streams.read(0.05 if streams.are_open else 0.001)
        if signals:
            signals.pass_on()
            if is_quiet:  # What a program writes as it is suspended must be on the screen before the shell's prompt.
                signals.follow_stop()
        try:
            process.wait(0 if streams.are_open else 0.02)
        except subprocess.TimeoutExpired:
            timed_out = deadline is not None and time.monotonic() > deadline
            if timed_out or (should_stop and should_stop()):
                _kill(process, foreground=signals is not None)
                process.wait()
    # A grandchild may keep a pipe open for ever, so the process's own end is what counts.
    last_call = time.monotonic() + _LINGER_SECONDS
    while streams.are_open and time.monotonic() < last_call:
        streams.read(0.05)
    streams.read(0)  # A slow reader of ours may have used that time up, with only the end left to see.
    code = process.returncode if process.returncode >= 0 else 128 - process.returncode
    return Ended(code, bytes(streams.output), bytes(streams.errors), timed_out, streams.truncated, streams.hand_over())


def _echo(stream: Any, chunk: bytes, decoder: Any) -> None:
    with contextlib.suppress(BrokenPipeError):
        if hasattr(stream, "buffer"):
            stream.flush()
            stream.buffer.write(chunk)
        else:
            stream.write(decoder.decode(chunk))
        stream.flush()

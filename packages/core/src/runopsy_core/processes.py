"""The one way of running a child process: with its output kept, a time limit, and nothing left behind.

A server that must run beside us is begun with `start_process`.
"""

import codecs
import contextlib
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple, TypeAlias

from runopsy_core.errors import RunopsyError, describe_os_error

MAX_OUTPUT_BYTES = 32 << 20
Process: TypeAlias = "subprocess.Popen[bytes]"


class Ended(NamedTuple):
    exit_code: int
    """As a shell reports it: 128 plus the number of the signal that killed the process."""
    output: bytes
    errors: bytes
    """Standard error, when it was captured."""
    timed_out: bool = False
    truncated: bool = False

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
) -> Ended:
    """Run `argv` to its end, copying its standard output to `echo` as it comes.

    A `foreground` process keeps the terminal and gets our signals. Any other gets a session of its
    own, all of which is killed when it ends, times out, `should_stop`, or we are interrupted.
    """
    with _as_file(stdin) as given:
        process = start_process(
            argv,
            cwd=cwd,
            env=env,
            user=user,
            stdin=given or (None if foreground else subprocess.DEVNULL),
            stdout=subprocess.PIPE if capture_output else None,
            stderr=subprocess.PIPE if capture_errors else None,
            start_new_session=not foreground,
        )
    with process, _forwarding_signals(process) if foreground else contextlib.nullcontext():
        try:
            return _follow(process, timeout, echo, should_stop, foreground)
        finally:
            _kill(process, foreground)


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


def _follow(
    process: Process,
    timeout: float | None,
    echo: IO[str] | None,
    should_stop: Callable[[], bool] | None,
    foreground: bool,
) -> Ended:
    output, errors = bytearray(), bytearray()
    deadline = None if timeout is None else time.monotonic() + timeout
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    timed_out = truncated = False
    exited: float | None = None
    with selectors.DefaultSelector() as selector:
        for pipe, kept in ((process.stdout, output), (process.stderr, errors)):
            if pipe:
                selector.register(pipe, selectors.EVENT_READ, kept)
        # A grandchild may keep a pipe open for ever, so the process's own end is what counts.
        while exited is None or (selector.get_map() and time.monotonic() < exited + 0.2):
            for key, _ in selector.select(0.05) if selector.get_map() else ():
                chunk = os.read(key.fd, 1 << 20)
                if not chunk:
                    selector.unregister(key.fileobj)
                key.data.extend(chunk)
                if len(key.data) > MAX_OUTPUT_BYTES:
                    del key.data[: MAX_OUTPUT_BYTES // 2]
                    truncated = True
                if echo and key.data is output:
                    _echo(echo, chunk, decoder)
            if exited is None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(0 if selector.get_map() else 0.02)
                    exited = time.monotonic()
                timed_out = exited is None and (timed_out or (deadline is not None and time.monotonic() > deadline))
                if timed_out or (exited is None and should_stop and should_stop()):
                    _kill(process, foreground)
                    process.wait()
                    exited = time.monotonic()
    code = process.returncode
    return Ended(code if code >= 0 else 128 - code, bytes(output), bytes(errors), timed_out, truncated)


def _echo(stream: Any, chunk: bytes, decoder: Any) -> None:
    with contextlib.suppress(BrokenPipeError):
        if hasattr(stream, "buffer"):
            stream.flush()
            stream.buffer.write(chunk)
        else:
            stream.write(decoder.decode(chunk))
        stream.flush()


@contextlib.contextmanager
def _forwarding_signals(process: Process) -> Iterator[None]:
    def forward(number: int, _: object) -> None:
        # A terminal sends Ctrl-C to the child as well; it must not get it twice.
        with contextlib.suppress(OSError):
            if number == signal.SIGINT and os.tcgetpgrp(0) == os.getpgrp():
                return
        process.send_signal(number)

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    in_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, forward) for number in numbers if in_main}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

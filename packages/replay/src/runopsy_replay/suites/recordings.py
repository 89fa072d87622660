"""One test's agent calls: recorded as bundles beside the test, and from then on replayed, isolated and offline."""

import contextlib
import dataclasses
import glob
import os
import re
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NoReturn

import pytest

from runopsy_adapter.recording import agents
from runopsy_adapter.recording.session import Session
from runopsy_adapter.tools import same_sort
from runopsy_core import disk
from runopsy_core.errors import RunopsyError
from runopsy_core.run.records import FunctionEntry
from runopsy_core.store.blobs import ascii_json, content_digest
from runopsy_core.store.runs import Run, Store
from runopsy_core.values.decoding import decode
from runopsy_core.values.trees import contains_tag
from runopsy_replay.bundles import archive
from runopsy_replay.bundles.bundle import Bundle
from runopsy_replay.bundles.checkout import find_home
from runopsy_replay.comparing.assessment import Assessment
from runopsy_replay.forks.owner.fork import RunOptions, raise_if_unusable
from runopsy_replay.operations.applying import apply_plan
from runopsy_replay.operations.project import Project
from runopsy_replay.operations.proposing import make_spec, propose
from runopsy_replay.operations.requests import ForkRules
from runopsy_replay.planning.changes import Change, Code
from runopsy_replay.planning.documents import to_document
from runopsy_replay.replaying.relocation import Relocation
from runopsy_replay.routing.spec import ReplaySpec
from runopsy_replay.suites.datasets import bundle_of
from runopsy_replay.suites.items import Opened, bring_in
from runopsy_replay.suites.running import offline_spec
from runopsy_replay.text.terminal import clean
from runopsy_replay.workers import Workers

SUFFIX = ".recording"
_AGAIN = "if that is meant, record again with --runopsy-record=all"


@dataclasses.dataclass
class _Call:
    function: Callable[..., Any]
    entry: FunctionEntry
    workspace: str | None
    file: Path
    run: str = ""
    """What the test sees: the recording as it is made, or its replay."""
    source: Opened | None = None


class Recordings:
    """What the `runopsy` fixture gives. Its public part is `run`, `runs` and `fork`."""

    def __init__(self, module: Path, test: str, mode: str, isolation: str | None, workers: Workers, here: Path) -> None:
        self._folder, self._name = module.parent / "recordings" / module.stem, _file_name(test)
        self._mode, self._isolation, self._workers, self._here = mode, isolation, workers, here
        self._found = set(self._folder.glob(f"{glob.escape(self._name)}@*{SUFFIX}"))
        self._calls: list[_Call] = []
        self._new: dict[Path, str] = {}
        self._passed = False

    @property
    def runs(self) -> list[Run]:
        """One for each agent call so far."""
        return [self._store.load(call.run) for call in self._calls]

    @property
    def run(self) -> Run:
        """The run of the latest agent call."""
        return self._store.load(self._latest().run)

    def fork(
        self,
        at: int | str,
        change: Change | Iterable[Change],
        *,
        stub: Mapping[str, Any] | None = None,
        confine: str | Iterable[str] = (),
        on_hold: Literal["stop", "stub"] = "stop",
    ) -> Run:
        """Fork the latest agent call at a step, or at the first call of a tool. No outside effect is performed.

        A fork that needs the model or a live read is recorded too, and replayed from then on.
        """
        call = self._latest()
        source = call.source or Opened(self.run)
        try:
            at = source.run.find(at).index
        except RunopsyError:
            _fail(f"The agent made no call named {at}.")
        changes = [*([change] if isinstance(change, Change) else change), Code()]
        rules = ForkRules.of(stub=stub, confine=confine, on_hold=on_hold, isolation=self._isolation)
        spec = make_spec(self._project, source.run, at, changes, rules)
        asked = [at, spec.changes, spec.rules.stubs, spec.rules.confine, on_hold]
        file = call.file.with_name(f"{call.file.stem}-fork-{content_digest(ascii_json(asked))[:8]}{SUFFIX}")
        if file in self._found and self._mode != "all":
            return self._replay(self._open(file, call), file)
        fork = self._apply(source, spec.with_rules(network=False))
        if not any(step.facts.get("held_for") == "offline" for step in fork.steps):
            return fork
        if self._mode == "none":
            _fail(f"This fork needs the network, and {file.name} is missing; record it with --runopsy-record=once.")
        fork = self._apply(source, spec)
        self._new[file] = fork.id
        return fork

    @contextlib.contextmanager
    def in_use(self) -> Iterator["Recordings"]:
        if self._mode == "none" and not self._found:
            self._refuse_missing(self._file(1))
        self._store = Store(tempfile.mkdtemp(prefix="runopsy-test-"))
        self._project = Project(self._store, self._here)
        agents.stand_ins.append(self._take)
        try:
            yield self
        finally:
            agents.stand_ins.remove(self._take)
            try:
                self._save()
            finally:
                disk.remove_tree(self._store.path)

    @contextlib.contextmanager
    def watching_test(self) -> Iterator[None]:
        yield
        self._latest()
        self._passed = True

    def _latest(self) -> _Call:
        if not self._calls:
            _fail("This test has called no @rr.agent function, so nothing is recorded; call one, as rr.agent(f)(...).")
        return self._calls[-1]

    def _file(self, number: int) -> Path:
        return self._folder / f"{self._name}@{number}{SUFFIX}"

    def _refuse_missing(self, file: Path) -> NoReturn:
        mode = "new_episodes" if self._found else "once"
        _fail(f"{os.path.relpath(file)} is missing, and nothing may run live; record it with --runopsy-record={mode}.")

    def _take(
        self, function: Callable[..., Any], options: agents.Options, args: Any, kwargs: Any
    ) -> tuple[Callable[..., Any], Session | None]:
        workspace = None if options.workspace is None else os.path.realpath(options.workspace)
        call = _Call(function, _entry(function, args, kwargs), workspace, self._file(len(self._calls) + 1))
        if contains_tag([call.entry["args"], call.entry["kwargs"]], "opaque"):
            _fail(f"An argument of {function.__name__} cannot be kept; pass it plain data, dataclasses or models.")
        if call.file in self._found and self._mode != "all":
            call.source = self._open(call.file, call)
            replay = self._replay(call.source, call.file)
            call.run = replay.id
            self._calls.append(call)
            return _ending_as(replay, function), None
        if self._mode == "none" or (self._mode == "once" and self._found):
            self._refuse_missing(call.file)
        into_our_store = agents.Options(options.workspace, options.checkpoints, store=self._store.path)
        session = agents.start(function, into_our_store, args, kwargs)
        if not isinstance(session, Session):
            _fail(f"{function.__name__} cannot be recorded, so it was not run; standard error says why.")
        call.run = self._new[call.file] = session.writer.id
        self._calls.append(call)
        return function, session

    def _open(self, file: Path, call: _Call) -> Opened:
        """The recording, made to start as the test now calls the agent."""
        try:
            bundle = archive.read(file)
        except RunopsyError as error:
            _fail(f"{error} Or record it again with --runopsy-record=all.")
        _aim(bundle, call)
        run = bring_in(bundle, self._store, find_home(bundle, self._folder.parents[1]))
        agents.live_functions[run.lineage[-1].id] = call.function
        return Opened(run, bundle)

    def _replay(self, source: Opened, file: Path) -> Run:
        try:
            spec = offline_spec(source.run, self._isolation)
            options = RunOptions(kind="verify", environment=source.environment(spec))
            replay = self._workers.run_fork(source.run, spec, options)
            raise_if_unusable(replay)
        except RunopsyError as error:
            _fail(str(error))
        assessment = Assessment(source.run, replay)
        found, cause = assessment.departure, assessment.departure_cause
        # How the agent ends is for the test to judge.
        if found and replay.status != "failed" and (cause, replay.status) != ("ending", "ok"):
            step = f"at step {found['step']} ({found['name']})" if found["step"] else "at its end"
            _fail(f"The agent left {file.name} {step}: {found['reason']}; {_AGAIN}.")
        return replay

    def _apply(self, source: Opened, spec: ReplaySpec) -> Run:
        spec = spec.model_copy(update={"entry": self._latest().entry})
        plan, options = (
            to_document(propose(self._project, source.run, spec)),
            RunOptions(environment=source.environment(spec)),
        )
        return apply_plan(self._project, plan, lambda _: None, options)

    def _save(self) -> None:
        """Not after a failure of both test and agent, which is most often a missing key or a server that is down."""
        runs = {file: self._store.load(run) for file, run in self._new.items()}
        if not runs or not (self._passed or all(run.status in ("ok", "held") for run in runs.values())):
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        for file, run in runs.items():
            archive.write(bundle_of(run), file)
        for file in self._found - runs.keys() if self._mode == "all" else ():
            file.unlink()


def _fail(message: str) -> NoReturn:
    """Not an `Exception`, so neither the agent nor `pytest.raises(Exception)` takes it for the agent's own."""
    raise pytest.fail.Exception(clean(message), pytrace=False) from None


def _file_name(test: str) -> str:
    """Tests whose names differ only in case, or in what a file name cannot hold, get different files."""
    name = re.sub(r"[^\w.\[\]-]", "_", test.replace("::", "."), flags=re.ASCII)[:100]
    return name if name == test.lower() else f"{name}-{content_digest(ascii(test).encode())[:8]}"


def _entry(function: Callable[..., Any], args: Any, kwargs: Any) -> FunctionEntry:
    entry = agents.function_entry(function, args, kwargs)
    if file := entry["file"]:
        # pytest may have imported the module from a folder that it did not put on the path.
        depth = function.__module__.count(".") + file.endswith("/__init__.py")
        entry["path"] += [str(folder) for folder in Path(file).parents[depth : depth + 1]]
    return {**entry, "argv": sys.argv[:1]}


def _aim(bundle: Bundle, call: _Call) -> None:
    move = Relocation(bundle.run.header.get("workspace"), call.workspace)
    moved = bundle.run.header.get("workspace", "") or ""
    if moved.endswith("/.runopsy-workspace"):  # Outside the checkout, such as a `tmp_path`: new in every test run.
        bundle.run, *bundle.ancestors = (recording.mapped(move.to_actual) for recording in bundle.recordings)
    bundle.run.entry = call.entry


def _ending_as(replay: Run, function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of the same sort that returns or raises what the replay did."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        if replay.status == "failed":
            raise decode(replay.vault.get(replay.notes["error"]))
        return decode(replay.output_tree)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return plain()

    def generator(*args: Any, **kwargs: Any) -> Iterator[Any]:
        yield from plain() or ()

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        for item in plain() or ():
            yield item

    return same_sort(function, plain, coroutine, generator, async_generator)

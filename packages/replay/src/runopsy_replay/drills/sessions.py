"""The life of hosted sessions: `waiting` until the trainee comes, then `active`, then `ended` or `expired`.

Everything here runs on the server's one event loop.
"""

import asyncio
import contextlib
import dataclasses
import logging
import os
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import IO

from runopsy_core import disk
from runopsy_core.errors import Refused, RunopsyError
from runopsy_replay.drills import records
from runopsy_replay.drills.console import Console, Viewer
from runopsy_replay.drills.drill import run_drill
from runopsy_replay.drills.hosting import Hosting, megabytes
from runopsy_replay.drills.player import PlayerOrder, PlayerReport
from runopsy_replay.drills.records import DrillSession
from runopsy_replay.operations.project import Project
from runopsy_replay.scenarios import matrix, packs
from runopsy_replay.scenarios.attempts import Attempt, out_of_reach
from runopsy_replay.scenarios.definition import FILE_NAME
from runopsy_replay.scenarios.person import new_session_id
from runopsy_replay.scenarios.transcript import Size, TerminalLog, as_cast, read_cast, was_cut
from runopsy_replay.text.amounts import counted

log = logging.getLogger("runopsy.drills")
_OUT_OF_TIME: PlayerReport = {"outcome": "failed", "reason": "the session expired"}
# Nothing was verified and the trainee is not at fault, so these do not count toward a pass rate.
ENDED_BY_OPERATOR: PlayerReport = {"outcome": "unavailable", "reason": "the operator ended the session"}
_SERVER_STOPPED: PlayerReport = {"outcome": "unavailable", "reason": "the server stopped"}
_USUAL_TTL = 3600


class Catalogue:
    def __init__(self, project: Project, folders: list[Path]) -> None:
        self._project = project
        self._given = [(pack.resolve().name, found) for pack in folders for found in packs.scenario_folders(pack)]

    def _offered(self) -> list[tuple[str, Path]]:
        return [*self._given, *packs.known_scenarios(self._project)]

    def find(self, name: str) -> Path:
        offered = self._offered()
        named = {folder.resolve(): pack for pack, folder in offered if name in (folder.name, f"{pack}/{folder.name}")}
        if len(named) > 1:
            raise RunopsyError(f"Several packs have {name!r}; name one, as in '{next(iter(named.values()))}/{name}'.")
        if named:
            return next(iter(named))
        path = Path(os.path.realpath(self._project.folder / name))
        is_allowed = path.is_relative_to(self._project.folder.resolve()) or any(path == f.resolve() for _, f in offered)
        if is_allowed and os.path.isfile(path / FILE_NAME):
            return path
        names = ", ".join(dict.fromkeys(folder.name for _, folder in offered))
        raise RunopsyError(f"There is no scenario {name!r}; use one of {names}, or a folder in the server's project.")

    def attempt(self, folder: Path, variant: str | None) -> Attempt:
        attempt = matrix.plan_for_person(self._project, str(folder), [variant] if variant else [])
        others = out_of_reach([other for _, other in self._offered()], self._project.store.path)
        return dataclasses.replace(attempt, hidden=(*attempt.hidden, *others))


@dataclass
class _Running:
    console: Console
    cast: IO[bytes]
    stop: "asyncio.Future[PlayerReport]" = field(default_factory=asyncio.Future)
    finished: asyncio.Event = field(default_factory=asyncio.Event)
    task: "asyncio.Task[None] | None" = None


class Sessions:
    def __init__(self, project: Project, hosting: Hosting, root: Path) -> None:
        self.by_id: dict[str, DrillSession] = {}
        self._catalogue = Catalogue(project, hosting.folders)
        self._hosting, self._root, self._results = hosting, root, matrix.results_path(project.store)
        self._running: dict[str, _Running] = {}
        self._recover()

    def _recover(self) -> None:
        kept = {result.get("session"): result for result in matrix.read_results(self._results)}
        for path in self._root.glob(f"*/{records.FILE_NAME}"):
            try:
                session = records.load_session(path)
            except RunopsyError as error:
                log.warning("%s", error)
                continue
            self.by_id[session.id] = session
            if session.status == "active":
                events = read_cast(self.transcript(session))[1:]
                self._conclude(session, _SERVER_STOPPED, events[-1][0] if events else 0)
            if session.outcome and session.id not in kept:
                self._keep_result(session)

    async def create(
        self, scenario: str, variant: str | None, public_key: str, ttl: float | None, trainee: str | None
    ) -> DrillSession:
        limits = self._hosting.limits
        if ttl and ttl > limits.ttl:
            raise RunopsyError(f"A session may live {limits.ttl:.0f} s at most; ask for less, or raise --max-ttl.")
        attempt = await asyncio.to_thread(lambda: self._catalogue.attempt(self._catalogue.find(scenario), variant))
        if sum(len(content) for _, content in attempt.scenario.files.values()) >= limits.disk:
            raise RunopsyError(f"{scenario} does not fit in a session's {megabytes(limits.disk)}; raise --max-disk.")
        if sum(session.is_open for session in self.by_id.values()) >= limits.sessions:
            raise Refused(f"The limit of {limits.sessions} open sessions is reached; end one, or raise --max-sessions.")
        now = datetime.now(UTC)
        session = DrillSession(
            id=new_session_id(),
            scenario=attempt.scenario.name,
            scenario_version=attempt.scenario.version,
            folder=attempt.scenario.folder,
            variant=attempt.variant,
            trainee=trainee,
            public_key=public_key,
            created_at=now,
            expires_at=now + timedelta(seconds=ttl or min(_USUAL_TTL, limits.ttl)),
        )
        self._save(session)
        self.by_id[session.id] = session
        log.info("%s is waiting", session.id)
        return session

    def enterable(self, session_id: str) -> DrillSession | None:
        session = self.by_id.get(session_id)
        return session if session and session.is_open and not session.is_due(datetime.now(UTC)) else None

    def attach(self, session: DrillSession, viewer: Viewer, size: Size, term: str) -> Console:
        """The first connection starts the drill, and its clock."""
        if session.id not in self._running:
            cast = open(disk.open_for_append(self._root / session.id / records.TRANSCRIPT), "ab")  # noqa: SIM115
            console = Console(size, TerminalLog(cast, size, term, session.scenario, self._hosting.limits.transcript))
            session.status = "active"
            running = self._running[session.id] = _Running(console, cast)
            running.task = asyncio.create_task(self._run(session, running, term))
        console = self._running[session.id].console
        console.attach(viewer, size)
        return console

    async def _play(self, session: DrillSession, console: Console, term: str) -> PlayerReport:
        def count_hints(taken: int) -> None:
            if taken != session.hints:
                session.hints = taken
                self._save(session)

        try:
            self._save(session)
            attempt = await asyncio.to_thread(self._catalogue.attempt, session.folder, session.variant)
            session.scenario_version = attempt.scenario.version
            self._save(session)
            order = PlayerOrder(attempt, console.shell_end, term, session.expires_at.timestamp(), self._hosting.limits)
            return await run_drill(order, console, self._hosting.shown, count_hints)
        except (RunopsyError, OSError, ValueError) as error:
            return {"outcome": "broken", "reason": str(error)}

    async def _run(self, session: DrillSession, running: _Running, term: str) -> None:
        log.info("%s is active", session.id)
        began, playing = time.monotonic(), asyncio.create_task(self._play(session, running.console, term))
        try:
            await asyncio.wait([playing, running.stop], return_when=asyncio.FIRST_COMPLETED)
            playing.cancel()
            await asyncio.wait([playing])
            report = running.stop.result() if playing.cancelled() else playing.result()
            seconds = report.get("seconds", time.monotonic() - began)
            running.console.show_the_rest(_last_words(report, seconds, session.hints))
            self._conclude(session, report, seconds)
            self._keep_result(session)
        except OSError as error:
            log.error("The result of %s could not be kept: %s", session.id, error)
        finally:
            del self._running[session.id]
            running.finished.set()
            running.console.close(int(session.outcome != "passed"))
            with contextlib.suppress(OSError):
                running.cast.close()

    def _conclude(self, session: DrillSession, report: PlayerReport, seconds: float) -> None:
        session.status = "expired" if report in (_OUT_OF_TIME, ENDED_BY_OPERATOR) else "ended"
        session.outcome, session.reason, session.seconds = report["outcome"], report["reason"], round(seconds, 2)
        session.transcript_truncated = was_cut(read_cast(self.transcript(session)))
        self._save(session)
        log.info("%s has %s: %s", session.id, session.status, session.outcome)

    def _keep_result(self, session: DrillSession) -> None:
        matrix.keep_result(records.result_of_session(session, self.transcript(session)), [self._results])

    def _save(self, session: DrillSession) -> None:
        records.save_session(self._root, session)

    def transcript(self, session: DrillSession) -> bytes:
        """Whole lines only. Before anyone has come, it is a header alone."""
        path = self._root / session.id / records.TRANSCRIPT
        data = path.read_bytes() if path.exists() else b""
        return data[: data.rfind(b"\n") + 1] or as_cast([{"version": 2, "width": 80, "height": 24}])

    async def end(self, session: DrillSession, why: PlayerReport) -> None:
        """Returns when its processes are gone."""
        if running := self._running.get(session.id):
            if not running.stop.done():
                running.stop.set_result(why)
            await running.finished.wait()
        elif session.is_open:
            session.status, session.reason = "expired", "nobody connected"
            self._save(session)

    async def delete(self, session: DrillSession) -> None:
        await self.end(session, ENDED_BY_OPERATOR)
        if self.by_id.pop(session.id, None):
            await asyncio.to_thread(matrix.forget_transcript, self._results, session.id)
            disk.remove_tree(self._root / session.id)

    async def expire_on_time(self) -> None:
        while True:
            now = datetime.now(UTC)
            due = [self.end(session, _OUT_OF_TIME) for session in self.by_id.values() if session.is_due(now)]
            for failure in filter(None, await asyncio.gather(*due, return_exceptions=True)):
                log.error("An expiry could not be kept: %s", failure)
            await asyncio.sleep(0.1)

    async def stop_running(self) -> None:
        await asyncio.gather(*[self.end(self.by_id[session_id], _SERVER_STOPPED) for session_id in self._running])


def _last_words(report: PlayerReport, seconds: float, hints: int) -> str:
    reason = f": {report['reason']}" if report["reason"] else ""
    return f"{report['outcome'].capitalize()} after {seconds:.0f} s and {counted(hints, 'hint')}{reason}"

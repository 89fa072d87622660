"""Runs a bundle against a checkout's code, isolated and offline, and says whether it failed in the same way."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Literal

from runopsy_adapter.usercode import source_digest
from runopsy_core import disk
from runopsy_core.files.scratch import scratch_folder
from runopsy_core.processes.running import Ended
from runopsy_core.run.records import Stop
from runopsy_core.settings import load_settings
from runopsy_core.store.runs import Run, Store
from runopsy_core.values.encoding import encode
from runopsy_replay.bundles import checkout, constants, edited_files, rerunning
from runopsy_replay.bundles.bundle import NEW_CODE, ROOT, Bundle
from runopsy_replay.bundles.checking import Checker
from runopsy_replay.bundles.environment import environment_of
from runopsy_replay.bundles.importing import import_bundle
from runopsy_replay.bundles.records import Signature
from runopsy_replay.bundles.signature import (
    check_signature,
    describe,
    ending_signature,
    is_same,
    recorded_signature,
    signature_of,
)
from runopsy_replay.comparing.assessment import Assessment
from runopsy_replay.comparing.checks import set_apart
from runopsy_replay.comparing.endings import replaced_results
from runopsy_replay.effects.gate import Rules
from runopsy_replay.effects.policy import read_policy
from runopsy_replay.forks.owner.fork import RunOptions, run_fork, start_cold
from runopsy_replay.forks.owner.launch import Launch
from runopsy_replay.isolation.backends import choose_isolation
from runopsy_replay.isolation.survey import survey
from runopsy_replay.planning.caveats import obstacle
from runopsy_replay.routing.spec import ReplaySpec

ReproVerdict = Literal["reproduced", "passed", "different", "incomplete"]
EXIT_CODES = {"passed": 0, "reproduced": 1, "different": 2, "incomplete": 2}
_ALWAYS_DONE = {f"redis {verb}": True for verb in ("SET", "SETEX", "PSETEX", "MSET", "PING")}
"""Their answer does not depend on what Redis holds. Fixed code goes on to fill its cache."""
_NOT_REACHED = "NotReached"


@dataclass(frozen=True)
class Reproduction:
    verdict: ReproVerdict
    reason: str
    expected: Signature | None
    found: Signature | None = None
    divergence: Stop | None = None
    """The first call that differed from the recording, if one did."""
    rerun: list[int] = field(default_factory=list)
    unrecorded: int = 0
    """How many calls it made that the bundle does not hold."""
    errors: str = ""
    """The program's standard error, unless it was echoed."""
    replay: Run | None = None
    """Only where the caller gave a store to keep it in."""
    ran_new_code: bool = False
    """Whether the function that had failed ran, and has been edited. It may be in an installed package."""
    repeated: frozenset[int] = frozenset()
    """The tools seen on the wire whose bodies gave the recorded result."""
    replaced: list[str] = field(default_factory=list)
    """The names of those whose bodies gave another, while the model was given the recorded one."""
    live_reads: list[str] = field(default_factory=list)
    stubbed: list[str] = field(default_factory=list)
    """The calls that the gate held, and that got the nearest recorded result."""
    needs_model: bool = False
    """Whether it stopped at a new request, which only a live model can answer."""
    went_past_the_failure: bool = False

    @property
    def fell_short(self) -> bool:
        """The request did not fail, and did not get to where it had failed."""
        return self.found is not None and self.found["type"] == _NOT_REACHED


@dataclass
class Reproducer:
    """Where bundles are replayed. It starts a scratch database server once, however many replays follow."""

    home: Path
    store: Store | None = None
    isolation: str | None = None
    timeout: float | None = None
    echo: IO[str] | None = None
    database_url: str | None = None
    python: str | None = None
    stubs: Mapping[str, Any] | None = None
    checker: Checker | None = None
    """Without one, a bundle's check is a stranger's."""
    live_model: bool = False
    """Whether a request that the bundle lacks goes to the model. Outside effects are then stubbed."""
    max_tokens: int | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)
    """Today's content for files of the workspace that are not code."""
    sees_tool_edits: bool = False
    """Whether the model is given today's result of a tool seen on the wire, where an edit is what changed it."""
    start: Callable[[Launch, RunOptions, Callable[[], bool]], Ended] = start_cold
    _stack: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    _scratch: Any = None

    def __enter__(self) -> "Reproducer":
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def reproduce(self, bundle: Bundle) -> Reproduction:
        result = self._with_edited_tools(bundle) if self._may_have_edited_tools(bundle) else self.replay(bundle)
        as_recorded = result.verdict == ("reproduced" if result.expected else "passed")
        if not as_recorded and result.rerun and code_is_as_recorded(bundle, self.home):
            result = self._with_every_tool_served(bundle, result)
        if not result.expected or result.verdict not in ("passed", "different"):
            return result
        if result.verdict == "different":
            doubt = self._unfaithful_rows(bundle) or (
                _missed(bundle) if code_is_as_recorded(bundle, self.home) else None
            )
            return replace(result, reason=f"{result.reason} {doubt}") if doubt else result
        checked = bundle.manifest.get("self_check")
        rows_are_known_good = checked and checked["verdict"] == "reproduced"
        doubt = None if rows_are_known_good else self._unfaithful_rows(bundle)
        if doubt := doubt or (None if result.ran_new_code else self._nothing_was_fixed(bundle)):
            return replace(result, verdict="incomplete", reason=f"It does not fail, but that proves nothing. {doubt}")
        return result

    def _may_have_edited_tools(self, bundle: Bundle) -> bool:
        if not (self.sees_tool_edits and rerunning.wire_steps(bundle)):
            return False
        return bool(self.files) or not code_is_as_recorded(bundle, self.home)

    def _with_edited_tools(self, bundle: Bundle) -> Reproduction:
        """A result that differs even with the recorded code, as a time does, stays as recorded.

        It would otherwise send a live model another way by chance, and the test would pass with no fix.
        """
        if not self.live_model:
            first = self.replay(bundle)
            if first.verdict == "passed" or not first.replaced:
                return first
        steady = self.replay(bundle, as_control=True).repeated & rerunning.wire_steps(bundle)
        return self.replay(rerunning.with_todays_results(bundle, steady))

    def _with_every_tool_served(self, bundle: Bundle, first: Reproduction) -> Reproduction:
        """The code is unchanged, so a tool that ran again may need something that was not captured."""
        served = self.replay(replace(bundle, manifest={**bundle.manifest, "rerun": []}))
        if served.verdict != ("reproduced" if served.expected else "passed"):
            return first
        steps = ", ".join(map(str, first.rerun))
        why = (
            f"That is with every tool served from the bundle. With the bodies of step(s) {steps} run again, the same "
            f"code gave `{first.verdict}`, so they need something that the bundle lacks."
        )
        return replace(served, reason=f"{served.reason} {why}")

    def _unfaithful_rows(self, bundle: Bundle) -> str | None:
        bundle = constants.restored(bundle, self.home)
        numbers = bundle.scratch_steps()
        steps = [call for call in bundle.run.calls if call["i"] in numbers]
        found = steps and self._scratch.mismatch(bundle.databases, steps, bundle.env["clock"])
        return f"The bundle's database is not as the run found it: {found}." if found else None

    def _nothing_was_fixed(self, bundle: Bundle) -> str | None:
        if (
            self.stubs
            or self.files
            or not code_is_as_recorded(bundle, self.home)
            or checkout.has_moved_on(bundle, self.home)
        ):
            return None
        said = "The code is as it was when it failed, so the failure needs something that the bundle lacks."
        said += " That may be an environment variable, or a package's version."
        return f"{said} {_missed(bundle)}".strip()

    def replay(self, bundle: Bundle, *, as_control: bool = False) -> Reproduction:
        """A control runs the recorded code over the recorded files, offline, and its check is not run."""
        bundle = constants.restored(bundle, self.home)
        if not as_control:
            bundle = edited_files.with_files(bundle, self.files)
        is_live, is_checked = self.live_model and not as_control, "check" in bundle.run.notes and not as_control
        expected, isolation = recorded_signature(bundle.run), choose_isolation(self.isolation)
        if reason := checkout.missing_program(bundle, self.home):
            return Reproduction("incomplete", reason, expected)
        opened, confined = rerunning.opened(bundle, isolation)
        policy = read_policy(load_settings(self.home))
        if is_live:
            confined = sorted(set(confined) - rerunning.reading_tools(bundle, policy))
        opened.run = opened.run.without(bundle.scratch_steps())
        stubs = _ALWAYS_DONE | {name: encode(value) for name, value in (self.stubs or {}).items()}
        with self._store() as store:
            source = import_bundle(opened, store, self.home, python=self.python)
            spec = ReplaySpec(
                run=source.id,
                isolation=isolation,
                rules=Rules(
                    network=is_live,
                    on_hold="stub" if is_live else "stop",
                    max_tokens=self.max_tokens,
                    confine=confined,
                    stubs=stubs,
                ),
                policy=policy,
                todays_code=not as_control,
                keeps_data=True,
                strict=False,
                timeout=self.timeout,
            )
            if reason := obstacle(source, spec, survey(source)):
                return Reproduction("incomplete", reason, expected)
            replay, errors = self._run(bundle, source, spec, keep_workspace=is_checked)
            assessment = Assessment(source, replay)
            verdict, reason, found = _judge(bundle, expected, assessment)
            if is_checked and replay.status in ("ok", "failed"):
                verdict, reason, found = self._checked(bundle, expected, replay, found)
            return Reproduction(
                verdict,
                reason,
                expected,
                found,
                divergence=replay.divergence,
                rerun=bundle.manifest.get("rerun", []),
                unrecorded=sum(
                    step.source != "reused" and not (step.counterpart or step.is_wire) for step in replay.steps
                ),
                errors=errors,
                replay=replay if self.store else None,
                ran_new_code=_ran_new_code(bundle, replay),
                repeated=assessment.repeated_results,
                replaced=sorted({source.step(index).name for index in replaced_results(replay)}),
                live_reads=assessment.live_reads if is_live else [],
                stubbed=sorted({step.name for step in replay.steps if is_live and step.status == "held"}),
                needs_model=assessment.needs_model,
                went_past_the_failure=assessment.went_past_the_failure,
            )

    def _checked(
        self, bundle: Bundle, expected: Signature | None, replay: Run, crash: Signature | None
    ) -> tuple[ReproVerdict, str, Signature | None]:
        checker, own = self.checker or Checker(Store(), self.home), ending_signature(bundle.run)
        try:
            if apart := set_apart(replay, judge_holds=False):
                return "incomplete", f"The replay could not be judged: {apart.detail}.", None
            if crash and not (own and is_same(own, crash)):
                return "different", f"It fails with {describe(crash)}; the bundle has {describe(expected)}.", crash
            outcome, detail, _ = checker.judge(bundle, self.home, replay)
        finally:
            disk.remove_tree(replay.store.workspace_folder(replay.id))
        found = check_signature(bundle.run.notes["check"]["command"], bundle.run)
        if outcome == "failed":
            return "reproduced" if expected else "different", f"The check fails: {detail.rstrip('.')}.", found
        if outcome == "passed" and bundle.manifest["complete"]:
            return "passed", f"The check passes. {detail}".strip(), None
        return "incomplete", f"The check proves nothing: {detail.rstrip('.') or 'the capture is not complete'}.", None

    def _run(self, bundle: Bundle, source: Run, spec: ReplaySpec, *, keep_workspace: bool) -> tuple[Run, str]:
        errors = []

        def start(launch: Launch, options: RunOptions, should_stop: Callable[[], bool]) -> Ended:
            ended = self.start(launch, options, should_stop)
            errors.append(ended.stderr)
            return ended

        environment = environment_of(bundle, live_model=spec.rules.network)
        options = RunOptions("verify", self.echo, keep_workspace=keep_workspace, environment=environment, start=start)
        if not bundle.databases:
            return run_fork(source, spec, options), "".join(errors)
        if self._scratch is None:
            from runopsy_replay.databases.scratch import Scratch

            self._scratch = self._stack.enter_context(Scratch(self.database_url))
        with self._scratch.loaded(bundle.databases) as (options.databases, options.services):
            return run_fork(source, spec, options), "".join(errors)

    @contextlib.contextmanager
    def _store(self) -> Iterator[Store]:
        """Without a store of the caller's, nothing of the bundle outlives the replay."""
        if self.store is not None:
            yield self.store
            return
        with scratch_folder("repro") as folder:
            yield Store(folder)


def reproduce(bundle: Bundle, home: str | Path, **options: Any) -> Reproduction:
    """`options` are the fields of `Reproducer`. This asks nobody: get approval first for a bundle from elsewhere."""
    with Reproducer(Path(home).resolve(), **options) as reproducer:
        return reproducer.reproduce(bundle)


def code_is_as_recorded(bundle: Bundle, home: Path) -> bool:
    code = bundle.run.notes.get("code", {})
    return bool(code) and all(source_digest(path.replace(ROOT, str(home), 1)) == code[path] for path in code)


def _ran_new_code(bundle: Bundle, replay: Run) -> bool:
    output = replay.vault.get(replay.ending.get("output"))
    return "failed_in" in (bundle.run.entry or {}) and isinstance(output, dict) and NEW_CODE in output


def _missed(bundle: Bundle) -> str:
    return "".join(f"Not captured: {why}." for why in bundle.manifest["unhooked"][:1])


def _judge(
    bundle: Bundle, expected: Signature | None, assessment: Assessment
) -> tuple[ReproVerdict, str, Signature | None]:
    replay = assessment.replay
    stop = replay.stop
    error = replay.vault.get(replay.notes.get("error"))
    found = signature_of(replay.status, error, replay.ending.get("exit_code"), stop and stop["name"])
    if expected and found and is_same(expected, found) and (early := assessment.first_step_never_made):
        return "different", f"It fails with {describe(found)} too, but earlier: it never made step {early}.", found
    if expected and found and is_same(expected, found):
        return "reproduced", f"It fails in the same way: {describe(found)}.", found
    if stop and replay.status == "held":
        nearest = replay.step(stop["step"]).facts.get("nearest") if stop["step"] else None
        difference = nearest and nearest["difference"]
        beside = f" The nearest recorded call differs in {difference}." if difference else ""
        if assessment.needs_model:
            beside += " Only a model can answer a new request: `repro --live-model` asks it."
        return "incomplete", f"The bundle holds no answer for {stop['name']}: {stop['reason']}.{beside}", None
    if replay.status not in ("ok", "failed"):
        return "incomplete", f"The replay did not finish: {stop['reason'] if stop else 'it was killed'}.", None
    if not bundle.manifest["complete"]:
        return "incomplete", f"The capture is not complete, so this outcome ({describe(found)}) proves nothing.", found
    gap = next((gap.why for gap in replay.gaps if gap.cause == "unread_table"), None)
    if expected and not found and gap:
        return "incomplete", f"It does not fail, but it reads a table that the run never did, and {gap}.", None
    if found and found["type"] == _NOT_REACHED:
        return "different", f"It does not fail, but {error['text']}.", found
    if found:
        return "different", f"It fails with {describe(found)}; the bundle has {describe(expected)}.", found
    return "passed", f"It no longer fails with {describe(expected)}." if expected else "It does not fail.", None

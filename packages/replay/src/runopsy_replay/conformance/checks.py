"""One recording of a program, three forks and a verification, each judged by what reached the shop."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from runopsy_core.processes.running import Ended, run_process
from runopsy_core.run.model import Step
from runopsy_core.store.layout import STORE_VARIABLE
from runopsy_core.store.runs import Run, Store
from runopsy_replay.conformance.stand_in import Move, StandIn

_CHARGE = ("charge_card", {"order_id": "42", "cents": 499})
_POSTAGE = ("charge_card", {"order_id": "42", "cents": 50})
_LOST = {"status": "lost"}
_CHANGED = "delivered to a neighbour"


class Conformance:
    """Checks the adapter that `command`, run in `folder`, uses. A check that fails raises `AssertionError`."""

    def __init__(self, command: Sequence[str], folder: str | os.PathLike[str]) -> None:
        self._command, self._folder = list(command), Path(folder).resolve()
        self._world = StandIn()
        self._run: Run | None = None
        url = self._world.url
        self.env = {
            **os.environ,
            **dict.fromkeys(("SHOP_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), url),
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": url,
            **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "none"),
            **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"), "none"),
            **dict.fromkeys(("OPENAI_AGENTS_DISABLE_TRACING", "PYDANTIC_AI_NO_VERSION_CHECK"), "1"),
            "OPENAI_BASE_URL": f"{url}/v1",
            STORE_VARIABLE: str(self._folder / ".runopsy"),
        }
        """The program's environment. A server of your own needs it too."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._world.stop()

    def check_all(self, isolation: str | None = None) -> None:
        self.check_recording()
        self.check_changed_result(isolation)
        self.check_second_charge(isolation)
        self.check_retries(isolation)
        self.check_verification(isolation)

    def check_recording(self) -> Run:
        """Model and tool calls are named steps, one for each call, with their arguments, results and errors."""
        if self._run is not None:
            return self._run
        missing, found = ([("lookup_order", {"order_id": number})] for number in ("7", "42"))
        self._world.script = [missing, found, [_CHARGE, _POSTAGE], "Replaced."]
        done = self._cli("record", "--", *self._command)
        _expect(done.exit_code == 0 and "Replaced." in done.stdout, "the program should print the model's answer", done)
        run = Store(self.env[STORE_VARIABLE]).load("last")
        lookups, charges = _named(run, "lookup_order"), _named(run, "charge_card")
        _expect(sum(step.kind == "model" for step in run.steps) == 4, "there should be four model steps", run.steps)
        _expect(len(charges) == len(self._world.charges) == 2, "each charge should be one step", run.steps)
        given = [step.args for step in charges]
        _expect(_CHARGE[1] in given and _POSTAGE[1] in given, "a step should hold the tool's arguments only", given)
        failed = [step.args for step in lookups if step.status == "error"]
        _expect({"order_id": "7"} in failed, "a tool's exception should be its step's error", lookups)
        result = lookups[-1].result
        _expect(result in (_LOST, json.dumps(_LOST)), "a step should hold the tool's own value", result)
        _expect(not run.gaps, "the recording should have no gap", run.gaps)
        self._run = run
        return run

    def check_changed_result(self, isolation: str | None = None) -> None:
        """The tool's exception replays, and a changed result reaches the model, which answers otherwise."""
        fork = self._fork(["It was delivered."], isolation)
        _expect(
            fork.status == "ok" and "It was delivered." in fork.output, "the fork should answer otherwise", fork.notes
        )
        _expect(_CHANGED in self._world.prompts[-1], "the model should see the changed result", self._world.prompts[-1])
        first = _named(fork, "lookup_order")[0]
        _expect((first.status, first.source) == ("error", "reused"), "the exception should be replayed", first)

    def check_second_charge(self, isolation: str | None = None) -> None:
        """Of parallel charges, those that the original made get its results. Any other is held, and ends the run."""
        extra = ("charge_card", {"order_id": "42", "cents": 998})
        fork = self._fork([[_CHARGE, _CHARGE, _POSTAGE, extra], [extra], "Charged twice."], isolation)
        held = [(step.kind, step.name) for step in fork.steps if step.status == "held"]
        _expect(fork.status == "held" and ("tool", "charge_card") in held, "the tool should be held", fork.steps)
        _expect(len(self._world.script) == 2, "the framework should not carry on after a hold", fork.steps)

    def check_retries(self, isolation: str | None = None) -> None:
        """A charge that is made to fail is not made again, by the framework or by the model, even if allowed."""
        step = next(step for step in _named(self.check_recording(), "charge_card") if step.args == _CHARGE[1])
        change = ("--at", str(step.index), "--error", "TimeoutError: no answer", "--allow", "charge_card")
        fork = self._fork([[_CHARGE], "Charged again."], isolation, change)
        _expect(fork.status in ("held", "failed"), "the retry should be held, or the error end the run", fork.steps)

    def check_verification(self, isolation: str | None = None) -> None:
        """With the model and the shop stopped, the run goes as recorded. This check comes last."""
        run = self.check_recording()
        self._world.stop()
        done = self._cli("verify", run.id, "--json", *_flag(isolation))
        # `partial` passes too: a framework may print a tool's traceback, which a served tool does not have.
        # A framework that prints a served tool's traceback makes the verdict `partial`, with any adapter.
        _expect(json.loads(done.stdout or "{}").get("status") in ("ok", "partial"), "the run should verify", done)

    def _fork(self, script: list[Move], isolation: str | None, change: Sequence[str] = ()) -> Run:
        run, plan = self.check_recording(), f"{self.env[STORE_VARIABLE]}/conformance-plan.json"
        self._world.script = script
        change = change or (
            "--at",
            str(_named(run, "lookup_order")[-1].index),
            "--result",
            json.dumps({"status": _CHANGED}),
        )
        planned = self._cli("plan", run.id, *change, "-o", plan, *_flag(isolation))
        _expect(planned.exit_code == 0, "the fork should be planned", planned)
        done = self._cli("apply", plan, "--yes", "--json")
        _expect(done.stdout, "the plan should be applied", done)
        fork = run.store.load(json.loads(done.stdout)["run"])
        _expect(len(self._world.charges) == 2, "no fork should charge", self._world.charges)
        _expect("divergence" not in fork.notes, "the steps before the change should replay", fork.divergence)
        _expect("--error" in change or fork.status != "failed", "the fork should not fail", done)
        return fork

    def _cli(self, *words: str) -> Ended:
        command = [sys.executable, "-m", "runopsy_replay", *words]
        return run_process(command, cwd=self._folder, env=self.env, capture_errors=True, timeout=600)


def _named(run: Run, name: str) -> list[Step]:
    return [step for step in run.steps if (step.kind, step.name) == ("tool", name) and not step.is_wire]


def _flag(isolation: str | None) -> tuple[str, ...]:
    return ("--isolation", isolation) if isolation else ()


def _expect(holds: object, expectation: str, evidence: Any) -> None:
    if not holds:
        shown = evidence.stdout + evidence.stderr if isinstance(evidence, Ended) else evidence
        raise AssertionError(f"Not conformant: {expectation}.\n{shown}")

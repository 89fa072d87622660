"""What runs on the runner: an ordinary replay, whose whole output is encrypted. The log gets counts only."""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import cast

import pyrage

from runopsy_core.errors import Refused, RunopsyError
from runopsy_core.processes.running import run_process
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.layout import FORMAT_VERSION, check_version
from runopsy_core.store.runs import Store
from runopsy_core.values.trees import map_strings
from runopsy_replay.cloud import cargo, workflow
from runopsy_replay.cloud.requests import JobOrder, JobResult

# A file, since a report can be larger than the output that `run_process` keeps.
_REPLAY = 'report=$1; shift; exec "$@" > "$report"'


def _check(order: JobOrder, secrets: list[str]) -> None:
    check_version(order.get("version"), "The request")
    if os.environ.get("GITHUB_RUN_ATTEMPT") != "1":
        raise Refused("An approval is good once, so a re-run is refused; start a new replay.")
    if empty := [name for name in secrets if not os.environ.get(name, "").strip()]:
        names = " ".join(empty)
        raise Refused(f"The job did not start, as a secret is empty or missing; run `runopsy cloud secrets {names}`.")


def _replay(order: JobOrder, scratch: Path, *more: str) -> JobResult:
    output = scratch / "report.json"
    command = [sys.executable, "-P", "-m", "runopsy_replay", "replay", "--json", *order["words"], *more]
    ended = run_process(
        ["sh", "-c", _REPLAY, "sh", str(output), *command],
        cwd=order["folder"],
        env={**os.environ, **order["env"], "RUNOPSY_STORE": str(scratch / "store")},
        timeout=order["timeout"],
        capture_errors=True,
    )
    try:
        report = json.loads(output.read_bytes())
    except ValueError:
        report = None
    errors = "The replay ran past its --timeout." if ended.timed_out else ended.stderr.strip().removeprefix("runopsy: ")
    return {"exit_code": ended.exit_code, "report": report, "errors": errors}


def _approved_replay(order: JobOrder, scratch: Path) -> JobResult:
    if not order["approved"]:
        return _replay(order, scratch)
    planned = _replay(order, scratch, "--dry-run")
    if planned["report"] is None:
        return planned
    if cargo.rules_digest(planned["report"]["plan"]["rules"]) != order["approved"]:
        raise Refused("The job's plan is not the one that was approved; check that it has the same runs and policy.")
    return _replay(order, scratch, "--yes")


def _work(order: JobOrder, scratch: Path) -> JobResult:
    redactor, secrets = Redactor(), []
    try:
        secrets = workflow.secret_names(Path.cwd())
        for name in secrets:
            redactor.learn(os.environ.get(name, ""), f"[REDACTED:{name}]")
        _check(order, secrets)
        result: JobResult = _approved_replay(order, scratch)
    except RunopsyError as error:
        print(error)  # Our own words: whatever the replay says is in its result.
        result = {"exit_code": error.exit_code, "report": None, "errors": str(error)}
    result = cast(JobResult, map_strings(result, redactor.text))
    values = [os.environ.get(name, "") for name in secrets]
    runs = cargo.pack_moved_runs(result["report"], Store(scratch / "store"), values) if result["report"] else []
    return result | {
        "version": FORMAT_VERSION,
        "folder": order["folder"],
        "errors": result["errors"][-2000:],
        "runs": runs,
    }


def main() -> int:
    order = json.loads(json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())["inputs"]["request"])
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        result = _work(order, Path(scratch))
    recipient = pyrage.x25519.Recipient.from_str(order["recipient"])
    Path(os.environ["RUNOPSY_RESULT"]).write_bytes(pyrage.encrypt(json.dumps(result).encode(), [recipient]))
    if report := result["report"]:
        print(
            ", ".join(
                f"{int(report[key])} {key}"
                for key in ("same", "partial", "changed", "errored")
                if key != "partial" or report.get(key)
            )
        )
    else:
        print("The replay did not finish; the reason is in the encrypted result.")
    return int(result["exit_code"])


if __name__ == "__main__":
    # A traceback could quote a trace.
    sys.excepthook = lambda kind, *_: print(f"The job failed with {kind.__name__}.")
    sys.exit(main())

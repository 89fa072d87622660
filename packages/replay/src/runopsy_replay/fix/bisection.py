"""Stage 2: find a good commit, bisect, and check the answer again."""

import itertools
from collections.abc import Callable, Iterator

from runopsy_replay.fix.dialogue import Work
from runopsy_replay.fix.reconstruct import last_line, probe
from runopsy_replay.fix.results import Probe, StageResult

STRIDE = 4
"""Each step back goes this many times as far. It takes half the probes of doubling, and costs the bisection one."""


class _GiveUp(Exception):
    def __init__(self, status: str, message: str, suspects: list[str] | None = None) -> None:
        self.result: StageResult = {"status": status, "message": message, "suspects": suspects or []}


def judge(result: Probe, on_head: Probe) -> tuple[str, str]:
    """`good`, `bad` or `skip`, and why. A commit is bad only if it fails in the way that HEAD does."""
    if result["outcome"] == "passed":
        return "good", ""
    if result["outcome"] != on_head["outcome"]:
        return "skip", last_line(result)
    if strange := [error for error in result["load_errors"] if error not in on_head["load_errors"]]:
        return "skip", f"it does not load ({strange[0]})"
    if on_head.get("marked") and not result["marked"]:
        return "skip", "it fails for another reason"
    return "bad", ""


def search_back(count: int, verdict_at: Callable[[int], str]) -> tuple[int, int | None]:
    """Among `count` commits, newest first, of which 0 is bad: a bad one, and the next found good, if any was."""
    verdicts = {0: "bad"}

    def oldest_bad(before: int) -> int:
        return max(index for index, verdict in verdicts.items() if verdict == "bad" and index < before)

    def places() -> Iterator[int]:
        yield from sorted({min(STRIDE**power, count - 1) for power in range(count.bit_length())} - {0})
        # The strides may have leapt the good commits: to ones that do not build, or that lack the feature.
        for _ in range(2 * count.bit_length()):
            gaps = [(near, far) for near, far in itertools.pairwise(sorted(verdicts)) if far - near > 1]
            if gaps:
                yield sum(max(gaps, key=lambda gap: (gap[0] == oldest_bad(count), gap[1] - gap[0]))) // 2

    for index in places():
        verdicts[index] = verdict_at(index)
        if verdicts[index] == "good":
            return oldest_bad(index), index
    return oldest_bad(count), None


class CommitBisection:
    def __init__(self, work: Work, reproduced: StageResult, good: str | None) -> None:
        self._work, self._reproduced, self._good = work, reproduced, good
        self._config = work.request.config
        self._verdicts = {work.request.head: "bad"}
        self._probes: list[dict[str, str]] = []
        self._started = False

    def run(self) -> StageResult:
        try:
            culprit = self._work.workshop("describe", commit=self._narrow(*self._bounds()))
            self._recheck(culprit["commit"], culprit["parents"])
            result = StageResult(status="ok", culprit=culprit)
        except _GiveUp as stop:
            result = stop.result
        return {**result, "probes": self._probes, "log": self._work.workshop("bisect_log") if self._started else ""}

    def _probe(self, commit: str, phase: str) -> str:
        if phase != "recheck" and len(self._probes) >= (ceiling := self._config.max_probes):
            raise _GiveUp("no_convergence", f"No convergence in {ceiling} probes: too many commits cannot be tested.")
        verdict, why = judge(probe(self._work, commit, self._reproduced["repro"]), self._reproduced["failure"])
        self._probes.append({"commit": commit, "phase": phase, "verdict": verdict, "why": why})
        self._verdicts.setdefault(commit, verdict)
        return verdict

    def _bounds(self) -> tuple[str, str]:
        """A bad commit and a good ancestor. `--good` is believed, as git believes it, until the re-check."""
        if self._good:
            return self._work.request.head, self._good
        mainline = self._work.workshop("mainline", limit=self._config.max_commits)
        commits = mainline["commits"]
        bad, good = search_back(len(commits), lambda index: self._probe(commits[index], "search"))
        if good is not None:
            return commits[bad], commits[good]
        if bad < len(commits) - 1:
            why = next(row["why"] for row in self._probes if row["commit"] in commits[bad + 1 :])
            message = f"the oldest that fails is {commits[bad][:10]}, and those before it cannot be tested ({why})"
            raise _GiveUp("no_good_commit", f"No good commit was found: {message}.", [commits[bad]])
        if mainline["whole"]:
            said = last_line(self._reproduced["failure"])
            raise _GiveUp("no_good_commit", f"No good commit was found: it fails at the first commit too ({said}).")
        limit = self._config.max_commits
        raise _GiveUp("no_good_commit", f"No good commit is among the last {limit}; give --good, or --max-commits.")

    def _narrow(self, bad: str, good: str) -> str:
        state = self._work.workshop("bisect", words=["start", "--no-checkout", bad, good, "--"])
        self._started = True
        while commit := state.get("next"):
            verdict = self._verdicts.get(commit) or self._probe(commit, "bisect")
            state = self._work.workshop("bisect", words=[verdict, commit])
        if suspects := state.get("suspects"):
            listed = ", ".join(commit[:10] for commit in suspects[:8])
            message = f"No convergence: it is one of {len(suspects)} commits, and all but one cannot be tested"
            raise _GiveUp("no_convergence", f"{message} ({listed}).", suspects)
        return str(state["first_bad"])

    def _recheck(self, culprit: str, parents: list[str]) -> None:
        if not parents:
            message = f"No convergence: {culprit[:10]} fails, but begins a merged history and has no parent to compare."
            raise _GiveUp("no_convergence", message, [culprit])
        for commit in [culprit, *parents] * self._config.rechecks:
            earlier, verdict = self._verdicts.get(commit), self._probe(commit, "recheck")
            if earlier not in (None, verdict):
                message = f"The repro is flaky: {commit[:10]} was {earlier}, and then {verdict}."
                raise _GiveUp("flaky", f"{message} Make it steady, then add --from bisect.")
            if commit != culprit and verdict == "bad":
                cause = "--good is not good" if commit == self._good else "the bug came and went, or the repro is flaky"
                raise _GiveUp("no_convergence", f"No convergence: the parent {commit[:10]} fails too, so {cause}.")

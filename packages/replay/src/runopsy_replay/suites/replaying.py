"""One replay of many runs: from what was asked to a job that can be shown, then run or resumed."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from runopsy_core.errors import Refused, RunopsyError
from runopsy_replay.isolation.backends import choose_isolation
from runopsy_replay.operations.project import Project
from runopsy_replay.suites import history, live_plan
from runopsy_replay.suites.items import Item, open_item
from runopsy_replay.suites.records import PreviewedItem, ReplayOptions, ReplayReport
from runopsy_replay.suites.running import SpecFor, describe_failure, offline_spec, replay_items
from runopsy_replay.suites.working_tree import code_digest, describe_checkout
from runopsy_replay.text.progress import Meter
from runopsy_replay.workers import Workers


def check_options(options: ReplayOptions) -> None:
    if (options["max_tokens"] or options.get("max_cost")) and not options["live_model"]:
        raise RunopsyError(
            "An offline replay uses no tokens; add --live-model, or leave --max-tokens and --max-cost out."
        )


def resumable(project: Project, name: str, dataset: str | None) -> history.Experiment:
    experiment = history.find(project.store, name)
    if dataset not in (None, experiment.header.get("dataset")):
        raise RunopsyError(f"Replay {experiment.id} is not of the dataset {dataset}; see `--list`.")
    if experiment.remaining:
        then, now = experiment.header["git"], describe_checkout(project)
        moved = (then["commit"], then["diff"]) != (now["commit"], now["diff"])
        if moved or experiment.header["code"] != code_digest(project):
            raise Refused(f"The code has changed since replay {experiment.id} began; start a new replay.")
    return experiment


@dataclass
class ReplayJob:
    project: Project
    items: list[Item]
    options: ReplayOptions
    dataset: str | None
    resumed: history.Experiment | None = None

    def __post_init__(self) -> None:
        options = self.options
        check_options(options)
        options["isolation"] = choose_isolation(options["isolation"])
        is_live = options["live_model"] or options.get("live")
        self.plan = live_plan.propose_replay(self.project, self.items, options) if is_live else None
        self.mode = "live-model" if options["live_model"] else "offline"
        self._offline: SpecFor = functools.partial(
            offline_spec, isolation=options["isolation"], timeout=options["timeout"]
        )

    def preview(self, item: Item) -> PreviewedItem:
        row = PreviewedItem(name=item.name, run=item.run, title="", status="planned", error=None)
        try:
            source = open_item(item, self.project).run
            row["run"], row["title"] = source.id, source.header.title
            self._offline(source)
        except (RunopsyError, OSError) as error:
            row["error"] = describe_failure(error)
        return row

    def run(self, workers: Workers, meter: Meter, on_stop: Callable[[history.Experiment], None]) -> ReplayReport:
        """Only once its plan, if it has one, is approved."""
        project = self.project
        spec_for = live_plan.spend(self.plan, project.store, "replay") if self.plan else self._offline
        facts = {"mode": self.mode, "dataset": self.dataset, "options": self.options}
        experiment = self.resumed or history.begin(
            project.store, self.items, **facts, git=describe_checkout(project), code=code_digest(project)
        )
        with experiment.appending() as add, meter("Replaying", len(self.items)) as advance:
            try:
                for result in replay_items(project, self.items, workers, spec_for, self.options.get("check")):
                    add(result)
                    advance(1)
            except (KeyboardInterrupt, RunopsyError):
                on_stop(experiment)
                raise
        return experiment.document()

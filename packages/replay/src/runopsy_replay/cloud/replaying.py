"""A replay on GitHub Actions: what is checked and sent, and how its result comes home."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from runopsy_core.errors import Refused, RunopsyError
from runopsy_core.files.scratch import scratch_folder
from runopsy_core.settings import load_settings
from runopsy_replay.cloud import cargo, triggers
from runopsy_replay.cloud.access import find_token, locate
from runopsy_replay.cloud.following import APPEARS_WITHIN, Follower
from runopsy_replay.cloud.github import GitHub
from runopsy_replay.cloud.repository import Repository
from runopsy_replay.cloud.requests import CloudRequest, JobOrder, Requests
from runopsy_replay.cloud.snapshot import Snapshot, take_snapshot
from runopsy_replay.operations.project import Project
from runopsy_replay.suites import history, working_tree
from runopsy_replay.suites.items import Item
from runopsy_replay.text.terminal import table


def check_sendable(snapshot: Snapshot, repository: Repository, branch: str) -> None:
    snapshot.check()
    found = triggers.find_triggers(repository.root, branch)
    if waiting := triggers.unacknowledged(found, load_settings(repository.root)):
        lines = [f"Nothing was sent, because a push of {branch} would set off:", *table(waiting, indent="  ")]
        raise Refused("\n".join([*lines, "Exclude the branch there, or run `runopsy cloud init --acknowledge`."]))


@dataclass
class Cloud:
    project: Project
    say: Callable[[str], None]

    @property
    def requests(self) -> Requests:
        return Requests(self.project.store)

    def connect(self, repository: Repository) -> GitHub:
        place = locate(repository)
        return GitHub(place, find_token(place, repository), self.say)

    def follower(self, request: CloudRequest) -> Follower:
        repository = Repository.around(Path(request.root), request.remote)
        return Follower(request, self.requests, repository, self.connect(repository), self.say)

    @contextlib.contextmanager
    def packed(
        self, request: CloudRequest, repository: Repository, items: list[Item], allowed_files: list[str]
    ) -> Iterator[tuple[str, Snapshot]]:
        """The dataset's name in the job, and the working tree that carries it."""
        request.names, request.git = [item.name for item in items], working_tree.describe_checkout(self.project)
        with scratch_folder("cloud") as scratch:
            dataset, extra = cargo.pack_items(items, self.project.store, repository, Path(scratch))
            with take_snapshot(repository, allowed_files, extra) as snapshot:
                yield dataset, snapshot

    def send(
        self, request: CloudRequest, snapshot: Snapshot | None, approve: Callable[[], JobOrder], detach: bool
    ) -> CloudRequest:
        follower = self.follower(request)
        if snapshot:
            snapshot.check(public=follower.github.get("").get("private") is not True)
        if found := follower.find_run():
            if self.requests.get(request.id):
                return self.attach(request, detach)
            raise Refused(
                f"Request {request.id} has a run already ({found['html_url']}), and only the store that made it can "
                "read its result; use that store, or another --request-id."
            )
        order: JobOrder = {**approve(), "folder": os.path.relpath(self.project.folder, request.root)}
        if not self.requests.claim(request):
            return self.attach(request, detach)
        with follower.tidying(leave_running=detach):
            follower.launch(snapshot, order)
            self._follow(follower, detach)
        return follower.request

    def attach(self, repeat: CloudRequest, detach: bool) -> CloudRequest:
        request = self.requests.load(repeat.id)
        if request.asked != repeat.asked:
            raise RunopsyError(
                f"Request {request.id} was made with other options; repeat those, or use a new --request-id."
            )
        self.say(f"Attaching to request {request.id}; nothing new is sent.")
        return self.resume(request, detach)

    def resume(self, request: CloudRequest, detach: bool = False) -> CloudRequest:
        if request.replay:
            return request
        follower = self.follower(request)
        with follower.tidying(leave_running=detach):
            self._follow(follower, detach)
        return follower.request

    def _follow(self, follower: Follower, detach: bool) -> None:
        if detach:
            follower.await_run()
            return
        result = follower.fetch(follower.await_end())
        request, store, document = follower.request, self.project.store, result["report"]
        cargo.unpack_runs(result["runs"], store, Path(request.root, result["folder"]))
        places = {name: place for place, name in enumerate(request.names)}
        document["items"].sort(key=lambda item: places.get(item["name"], 0))
        document |= {
            "dataset": request.asked["dataset"],
            "git": request.git or document["git"],
            "cloud": request.summary(),
        }
        follower.keep(history.keep(store, document)["id"])

    def update(self, request: CloudRequest) -> tuple[CloudRequest, bool]:
        """The request as it is now, and whether its branch has just been removed."""
        if request.commit is None and request.state in ("success", "failure", "cancelled", "timed_out"):
            return request, False
        follower = self.follower(request)
        found = follower.refresh()
        gave_up = request.state in ("not_started", "no_run") or time.time() > request.made + APPEARS_WITHIN
        settled = found["status"] == "completed" if found else gave_up
        removed = settled and follower.remove_branch()
        return follower.request, removed

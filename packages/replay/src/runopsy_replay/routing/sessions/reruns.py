"""Which commands before the fork step run again. One whose every trace is in the checkpoint need not.

The agent is given a quick command in its place. The model is still sent the recorded call and result, and the files
are put as the checkpoint has them.
"""

import functools
import os
import re
from collections.abc import Iterator

import orjson

from runopsy_adapter.gateway.leftovers import WORTH_SKIPPING_SECONDS, Left, note_of
from runopsy_adapter.wire.conversation import Json, as_text
from runopsy_core.files.restore import entries_before, has_checkpoint
from runopsy_core.files.snapshots import Delta
from runopsy_core.run.model import Step
from runopsy_core.store.runs import Run
from runopsy_replay.effects.shell_state import lasting_part
from runopsy_replay.routing.spec import ReplaySpec
from runopsy_replay.routing.wire_results import aimed, is_settled

_SHELL_TOOLS = {("claude", "Bash"): "command", ("codex", "exec_command"): "cmd"}
_STILL_RUNNING = re.compile(r"running with session ID (\d+)|in (?:the )?background (?:with |\()ID")
_ELSEWHERE = re.compile(
    r"(?<![\w./-])(/tmp|/var/tmp|/dev/shm|~/|/home/|/root/|/Users/)|\$\{?(HOME|TMPDIR|XDG_)"
    r"|\b(mktemp|gettempdir|tmpdir\()|Path\.home|expanduser|homedir\(|--global\b|--user\b"
)
_ABOVE = re.compile(r"(?<![\w./])\.\.(/|\s|$)")
_RECIPES = {"make": "Makefile", "just": "justfile", **dict.fromkeys(("npm", "pnpm", "yarn"), "package.json")}
_LONGEST_SCRIPT = 1 << 20


class Reruns:
    def __init__(self, source: Run, spec: ReplaySpec) -> None:
        self._source, self._spec = source, aimed(source, spec)
        self._runs = {run.id: run for run in source.lineage}

    @functools.cached_property
    def turns(self) -> list[list[Step]]:
        """The tools whose results the model has by the fork step, by the reply that asked for them."""
        found: dict[int, list[Step]] = {}
        for step in self._source.steps:
            if step.is_wire and not step.parent and is_settled(step, self._spec):
                found.setdefault(step.after, []).append(step)
        return list(found.values())

    def _as_made(self, step: Step) -> tuple[Run, Step]:
        run_id, index = self._source.root_of(step)
        run = self._runs.get(run_id, self._source)
        return run, run.by_index.get(index, step)

    def seconds(self, turn: list[Step]) -> float:
        """The calls of one reply share one stretch of time."""
        run, step = self._as_made(turn[-1])
        asker = run.by_index.get(step.after)
        return (step.ended - asker.ended) / 1e6 if asker and asker.ended is not None and step.ended else 0

    @functools.cached_property
    def skipped(self) -> dict[Step, Json]:
        """Each step that does not run, and the arguments that the agent is given in place of its own."""
        source, spec = self._source, self._spec
        restores_files = has_checkpoint(source) and source.header.checkpoints == "steps" and source.kind != "import"
        has_other_files = spec.todays_code or any(point.when == "before" for point in source.checkpoints)
        if spec.at is None or has_other_files or not (restores_files and source.coding_agent):
            return {}
        found: dict[Step, Json] = {}
        for work in self._works():
            slow = sum(map(self.seconds, work)) >= WORTH_SKIPPING_SECONDS
            if slow and self._left_nothing(work) and all(quick := list(map(self._quick_form, work[0]))):
                found |= {step: args for step, args in zip(work[0], quick, strict=True) if args}
                found |= {poll: poll.args for turn in work[1:] for poll in turn}
        return found

    def _works(self) -> Iterator[list[list[Step]]]:
        """Each turn, with those after it that only wait for its command. Codex waits so for any that is slow."""
        work: list[list[Step]] = []
        for turn in self.turns:
            running = work and len(work[-1]) == 1 and _STILL_RUNNING.search(as_text(work[-1][0].result))
            args = turn[0].args if len(turn) == 1 and turn[0].name == "write_stdin" else None
            waits_for = args.get("session_id") if isinstance(args, dict) and not args.get("chars") else ""
            if running and str(waits_for) == running[1]:
                work.append(turn)
                continue
            yield from [work] if work else ()
            work = [turn]
        yield from [work] if work else ()

    def _left_nothing(self, work: list[list[Step]]) -> bool:
        steps = [step for turn in work for step in turn]
        if any(step.index in self._source.children for step in steps):
            return False  # A fork must come to the requests that it made.
        if any(_STILL_RUNNING.search(as_text(self._as_made(step)[1].result)) for step in work[-1]):
            return False
        made = [self._as_made(turn[-1]) for turn in work]
        notes: list[Left | None] = [run.notes.get(note_of(step.index)) for run, step in made]
        own = {step.index for _, step in made}
        is_clean = all(it and not (it["files"] or set(it["ended"]) - own) for it in notes)
        return bool(is_clean and (last := notes[-1]) and not last["serving"] and own.isdisjoint(last["running"]))

    def _quick_form(self, step: Step) -> Json | None:
        key, args = _SHELL_TOOLS.get((self._source.coding_agent or "", step.name)), step.args
        asker = self._source.by_index.get(step.after)
        if not (key and asker and isinstance(args, dict) and isinstance(command := args.get(key), str)):
            return None
        if args.get("run_in_background") or "event-stream" not in str(asker.result_tree.get("headers")):
            return None
        failed = self._as_made(step)[1].status == "error"
        quick = None if self._reaches_elsewhere(command) else lasting_part(command, failed=failed)
        return {**args, key: quick} if quick else None

    @functools.cached_property
    def _files(self) -> Delta:
        return entries_before(self._source)

    def _reaches_elsewhere(self, command: str) -> bool:
        """Whether it, or a script that it names, speaks of a place that a fork may write and no checkpoint holds."""
        workspace = self._source.header.workspace or "/"
        command = command.replace(f"{workspace}/", "./").replace(workspace, ".")
        words = {os.path.normpath(word) for word in re.findall(r"[\w./-]+", command)}
        if _ABOVE.search(command) or ("git" in words and ".git/HEAD" not in self._files):
            return True
        names = {os.path.basename(_RECIPES.get(word, word)) for word in words}
        texts = (self._text_of(digest) for name in names for digest in self._by_name.get(name, ()))
        return any(_ELSEWHERE.search(text.replace(workspace, ".")) for text in (command, *texts))

    @functools.cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path, entry in self._files.items():
            if entry and entry[0] in "fr" and not path.startswith(".git/"):
                found.setdefault(path.rpartition("/")[2], []).append(entry[2])
        return found

    def _text_of(self, digest: str) -> str:
        return self._source.blobs.get(digest)[:_LONGEST_SCRIPT].decode(errors="replace")

    def for_reply(self, asker: Step) -> dict[str, Json]:
        """By call id, the other arguments that this model step's calls are given."""
        return {step.facts["call_id"]: args for step, args in self.skipped.items() if step.after == asker.index}


def with_arguments(stream: bytes, arguments: dict[str, Json]) -> bytes:
    """A streamed reply of the Messages or the Responses API, with other arguments for some calls. All else stays."""
    lines, unsent = stream.split(b"\n"), dict[object, str]()
    for number, line in enumerate(lines):
        if not line.startswith((b"data: {", b"data:{")):
            continue
        event = orjson.loads(line[5:])
        if (block := event.get("content_block")) and block.get("id") in arguments:
            unsent[event["index"]] = orjson.dumps(arguments[block["id"]]).decode()
            block["input"] = block.get("input") and arguments[block["id"]]
        elif event.get("type") == "content_block_delta" and event.get("index") in unsent:
            event["delta"]["partial_json"], unsent[event["index"]] = unsent[event["index"]], ""
        for item in (event.get("item") or {}, *((event.get("response") or {}).get("output") or ())):
            if item.get("call_id") in arguments and item.get("arguments"):
                item["arguments"] = orjson.dumps(arguments[item["call_id"]]).decode()
        lines[number] = b"data: " + orjson.dumps(event) + b"\r" * line.endswith(b"\r")
    return b"\n".join(lines)

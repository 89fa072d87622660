"""The package of that name on the public index. It re-runs recorded commands, not the agent."""

import functools
import json
from pathlib import Path

from runopsy_collector import Collector, PayloadVault
from work import asker, openai_client

from runopsy_adapter import RunRecorder

CALLS = 10


def record(work):
    with Collector.open("store") as collector:
        recorder, plain = RunRecorder("run", collector, vault=PayloadVault(Path("store/vault"))), asker(openai_client())
        recorder.start_run(task="work", runtime="python")

        def ask(messages, **options):
            reply = plain(messages, **options)
            recorder.llm_call("m", prompt=json.dumps(messages), response=reply)
            return reply

        def call(function, value):
            result = function(value)
            recorder.tool_call(function.__name__, arguments=json.dumps(value), output=json.dumps(result))
            return result

        work(ask, lambda function: functools.partial(call, function))


def survived():
    with Collector.open("store") as collector:
        return len(collector.events("run")) - 1  # The first is the run's start.


def planning_seconds(steps):
    import time

    from runopsy_core import AnalysisContext
    from runopsy_replay import build_plan

    with Collector.open("store") as collector:
        recorder = RunRecorder("run", collector)
        recorder.start_run(task="work", runtime="python")
        for number in range(steps):
            recorder.tool_call(("get_page", "list_files", "search")[number % 3], arguments=str(number), output="ok")

    def once():
        began = time.perf_counter()
        with Collector.open("store") as collector:
            build_plan(AnalysisContext.from_events("run", collector.events("run")), 1)
        return time.perf_counter() - began

    return sorted(once() for _ in range(3))[1]

"""What is particular to Gemini CLI's and OpenCode's sessions, and to Jaeger's JSON."""

import json
import sqlite3

import pytest

from runopsy_adapter.importers.files import import_file
from runopsy_core.errors import RunopsyError
from tests.importers import samples
from tests.importers.samples import STORY, TASK, opencode_message, tools
from tests.support.project import stored_bytes


def last_sent(run):
    return [message["content"] for message in run.steps[-1].args["messages"]]


def gemini_turn(name):
    return [
        {"id": name, "type": "user", "content": name},
        {"id": f"{name}!", "type": "gemini", "content": "ok", "model": "m"},
    ]


def test_a_gemini_rewind_keeps_the_calls_as_steps_and_out_of_later_requests(imported):
    run = imported([*samples.gemini_cli(), *gemini_turn("B"), {"$rewindTo": "g-b"}, *gemini_turn("C")])
    assert (tools(run), last_sent(run), run.gaps) == (STORY, [TASK, None, "lost", "C"], [])
    assert run.step(1).facts["tokens"] == [10, 7]


@pytest.mark.parametrize("by_patch", [True, False])
def test_what_a_gemini_compression_writes_is_no_model_step(imported, by_patch):
    summary = [
        {"id": "s", "type": "user", "content": [{"text": "S"}]},
        {"id": "t", "type": "gemini", "content": [{"text": "T"}]},
    ]
    patch = {"removeIds": ["u", "g-a", "r-a", "g-b", "r-b", "last"], "orderIds": ["s", "t", "B", "B!"]}
    edit = [*summary, {"$patch": patch}] if by_patch else [{"$set": {"messages": [*summary, *gemini_turn("B")]}}]
    run = imported([*samples.gemini_cli(), *gemini_turn("B"), *edit, *gemini_turn("C")])
    assert (len(run.steps), last_sent(run), run.gaps) == (7, ["S", "T", "B", "ok", "C"], [])


def test_gemini_calls_that_failed_or_never_ended(imported):
    lines = samples.gemini_cli(
        [("a", "run_shell_command", {"command": "false"}, "Output: \nExit Code: 1"), samples.CALLS[1]]
    )
    assert [step.status for step in imported(lines[:-3]).steps if step.kind == "tool"] == ["error", "in_doubt"]


def test_an_opencode_summary_comes_before_the_turns_that_stay(imported):
    session = samples.opencode()
    session["messages"] += [
        opencode_message("ask", "user", {"type": "compaction", "tail_start_id": "m9"}),
        opencode_message("sum", "assistant", "S", summary=True, finish="stop", parentID="ask"),
        opencode_message("bad", "assistant", error={"name": "APIError", "data": {"message": "overloaded"}}),
        opencode_message("next", "user", "Go on", {"type": "text", "text": "unsent", "ignored": True}),
        opencode_message("end", "assistant", "ok"),
    ]
    run = imported(session)
    assert last_sent(run) == ["What did we do so far?", "S", "Replaced.", "Go on"]
    assert (run.steps[-2].status, run.steps[-2].result, run.step(1).facts["tokens"]) == ("error", "overloaded", [10, 5])


def delegating():
    session = samples.opencode([("t", "task", {"prompt": TASK}, "done")])
    session["messages"][1]["parts"][1]["state"]["metadata"] = {"sessionId": "ses_2"}
    return session


def database(path):
    """Left open, with its rows still in the log, as while OpenCode runs."""
    connection = sqlite3.connect(path)
    connection.executescript("""
        PRAGMA journal_mode = WAL;
        CREATE TABLE session (id, parent_id, title, revert, time_created);
        CREATE TABLE message (id, session_id, time_created, data);
        CREATE TABLE part (id, message_id, session_id, data);
        CREATE TABLE account AS SELECT 'not-for-the-store' AS access_token;
    """)
    for session, parent in ((delegating(), None), (samples.opencode(session="ses_2"), "ses_1")):
        key = session["info"]["id"]
        connection.execute("INSERT INTO session VALUES (?, ?, 'A title', NULL, 1)", [key, parent])
        for time, message in reversed(list(enumerate(session["messages"]))):
            row = key + message["info"].pop("id")
            connection.execute("INSERT INTO message VALUES (?, ?, ?, ?)", [row, key, time, json.dumps(message["info"])])
            parts = [(number, row, key, json.dumps(part)) for number, part in enumerate(message["parts"])]
            connection.executemany("INSERT INTO part VALUES (?, ?, ?, ?)", parts)
    connection.commit()
    return connection


def test_opencodes_database_nests_sub_agents_and_is_left_as_it_was(here, imported):
    folder = here.folder / "data #1"
    folder.mkdir()
    connection = database(folder / "opencode.db")
    (run_id,) = import_file(here.store, folder / "opencode.db").runs
    connection.close()
    before = here.files()
    assert here.json("import", folder)["runs"] == [run_id] and here.files() == before
    run = here.load(run_id)
    nesting = [(step.name, step.parent) for step in run.steps if step.kind == "tool"]
    assert (nesting, run.gaps) == ([("task", None), ("lookup_order", 2), ("charge_card", 2)], [])
    assert b"not-for-the-store" not in stored_bytes(here.store.path)
    assert "import OpenCode's database" in imported(delegating()).gaps[0].why


def test_a_cut_database_and_another_programs_are_refused(here, imported):
    database(here.folder / "whole.db").close()
    with pytest.raises(RunopsyError, match="Cannot read the database"):
        imported((here.folder / "whole.db").read_bytes()[:5000])
    sqlite3.connect(here.folder / "other.db").execute("CREATE TABLE t (x)").connection.close()
    with pytest.raises(RunopsyError, match="not read as OpenCode's"):
        import_file(here.store, here.folder / "other.db")


def test_jaeger_keeps_nesting_and_errors_and_says_what_it_cannot_read(imported):
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.arguments": "{}", "gen_ai.tool.call.result": "r"}
    document = samples.jaeger(samples.otlp(*({**tool, "gen_ai.tool.name": name} for name in "ab"), parents={2: 1}))
    spans = document["data"][0]["spans"]
    spans[1]["tags"].append({"key": "error", "type": "bool", "value": True})
    spans.append({"spanID": "1"})
    run = imported(document)
    assert [(step.name, step.parent, step.status) for step in run.steps] == [("a", None, "ok"), ("b", 1, "error")]
    assert [gap.why for gap in run.gaps] == ["span 3 is not as the format has it"]

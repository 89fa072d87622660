import csv
import io
import json
import struct
import zipfile

import pytest
import zstandard

import runopsy_replay as rr
from runopsy_adapter.importers.files import import_file
from tests.importers import samples
from tests.importers.samples import SAMPLES, STORY, TASK, tools
from tests.support.programs import shared_file
from tests.support.project import stored_bytes


@pytest.mark.parametrize("name", SAMPLES)
def test_each_format_tells_the_same_story(imported, name):
    format_name, document = SAMPLES[name]
    run = imported(document)
    assert (run.header.format, tools(run), run.output, run.gaps) == (format_name, STORY, "Replaced.", [])
    assert [step.kind for step in run.steps] == ["model", "tool", "model", "tool", "model"]
    assert run.steps[0].args["messages"][-1] == {"role": "user", "content": TASK}
    assert [row.action for row in rr.plan(run, at=2).steps] == ["reuse", "run", "run", "block", "run"]


def test_every_public_sample_has_its_counts_and_plans(here):
    manifest = shared_file("data/traces/MANIFEST.tsv")
    for row in csv.DictReader(manifest.read_text().splitlines(), delimiter="\t"):
        found = import_file(here.store, manifest.parent / row["file"])
        runs = [here.load(run_id) for run_id in found.runs]
        names = [name for run in runs for name, _, _ in tools(run)]
        counts = (found.format, str(len(runs)), str(len(names)), ",".join(sorted(set(names))))
        assert counts == (row["format"], row["runs"], row["tool_calls"], row["tool_names"]), row["file"]
        assert all(len(rr.plan(run, at=1).steps) == len(run.steps) for run in runs)
    again = here.json("import", manifest.parent)
    assert (len(again["runs"]), again["new"]) == (len(here.json("runs")), 0)


def test_shell_tools_are_judged_by_their_commands(imported):
    commands = ["ls -la", "git push", "rm -rf build"]
    run = imported(samples.claude_code(samples.anthropic([(c, "Bash", {"command": c}, "") for c in commands])))
    assert [row.effect for row in rr.plan(run, at=1).steps if row.kind == "tool"] == ["read", "external", "destructive"]


def test_repeated_ids_pair_with_the_latest_reply(imported):
    messages = samples.openai([("x", "get_a", {}, "never"), ("x", "get_b", {}, "b")])
    del messages[3]
    run = imported(messages)
    assert [(step.status, step.result) for step in run.steps if step.kind == "tool"] == [
        ("in_doubt", None),
        ("ok", "b"),
    ]
    assert "get_a" in run.gaps[0].why


def test_a_long_conversation_reads_back_whole_at_every_step(imported):
    messages = samples.openai([(f"c{n}", "get_page", {"n": n}, f"page {n} " * (n % 40)) for n in range(300)])
    models = [step for step in imported(messages).steps if step.kind == "model"]
    assert all(models[n].args_tree["messages"] == messages[: 2 + 2 * n] for n in range(301))


def test_secrets_do_not_reach_the_store(here, imported):
    key = "sk-proj-" + "a1B2" * 8
    imported(samples.openai([("a", "log_in", {"password": 'hunter"two'}, f"use {key}"), ("b", "get_x", {}, "y")]))
    stored = stored_bytes(here.store.path)
    assert b"log_in" in stored and key.encode() not in stored and b"hunter" not in stored


def test_a_rejected_call_has_no_lasting_effect(imported):
    lines = samples.claude_code()
    lines[4]["message"]["content"][0]["is_error"], lines[4]["toolUseResult"] = True, "User rejected tool use"
    run = imported(lines)
    assert run.step(4).status == "error"
    assert "lasting_effects" not in {caveat.code for caveat in rr.plan(run, at=1).caveats}


def test_claude_code_sidechains_nest_and_repeated_lines_count_once(imported):
    main = samples.claude_code(samples.anthropic([("t", "Task", {"prompt": TASK}, "done")]))
    side = samples.claude_code(name="s", isSidechain=True)
    run = imported(samples.as_lines([*main[:2], *side, *main[2:], *main]))
    assert [(s.name, s.parent) for s in run.steps if s.kind == "tool"] == [
        ("Task", None),
        ("lookup_order", 2),
        ("charge_card", 2),
    ]
    assert (len(run.steps[-1].args["messages"]), run.gaps) == (3, [])


def test_a_rewind_takes_the_abandoned_turn_out_of_the_conversation(imported):
    roles = ["user", "assistant"] * 3
    lines = samples.claude_code([{"role": role, "content": str(n)} for n, role in enumerate(roles)])
    lines[4]["parentUuid"] = lines[2]["parentUuid"]
    assert [message["content"] for message in imported(lines).steps[-1].args["messages"]] == ["0", "1", "4"]


def test_codex_failure_is_read_from_the_heading_only(imported):
    lines = samples.codex()
    lines[4]["payload"]["output"] = "Process exited with code 1\nOutput:\n"
    lines[7]["payload"]["output"] = "Wall time: 1\nOutput:\nProcess exited with code 1"
    assert [step.status for step in imported(lines).steps if step.kind == "tool"] == ["error", "ok"]


def test_atif_copied_context_is_no_step_and_embedded_sub_agents_nest(imported):
    document = samples.atif([samples.CALLS[0], ("d", "delegate", {}, "done")])
    document["steps"][1]["is_copied_context"] = True
    document["steps"][2]["observation"]["results"][0]["subagent_trajectory_ref"] = [{"trajectory_id": "inner"}]
    run = imported({**document, "subagent_trajectories": [{**samples.atif(), "trajectory_id": "inner"}]})
    assert [(s.name, s.parent) for s in run.steps if s.kind == "tool"] == [
        ("delegate", None),
        ("lookup_order", 2),
        ("charge_card", 2),
    ]
    assert run.steps[0].args["messages"][-1]["content"] == "lost"


def test_mini_swe_agent_version_1_runs_fenced_blocks(imported):
    said = [
        "Fix it",
        "```bash\na\n```\n```bash\nb\n```",
        "One action, please.",
        "THOUGHT\n```bash\nls\n```",
        "<returncode>2</returncode>",
    ]
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(said)]
    run = imported(
        {"trajectory_format": "mini-swe-agent-1", "messages": messages, "info": {"exit_status": "LimitsExceeded"}}
    )
    assert (tools(run), run.steps[-1].status, run.status) == (
        [("bash", {"command": "ls"}, said[-1])],
        "error",
        "failed",
    )


def test_openhands_folder_of_events_is_one_run(here):
    for number, event in enumerate(samples.openhands_sdk(), 7):
        here.write(f"conversation/events/event-{number}-ab-cd.json", json.dumps(event))
    here.write("conversation/base_state.json", "{}")
    (run_id,) = here.json("import", "conversation")["runs"]
    assert tools(here.load(run_id)) == STORY


def test_otel_layers_collapse_and_missing_content_is_a_gap(imported):
    chat, tool = {"gen_ai.operation.name": "chat"}, {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "ask"}
    spans = [{**chat, "gen_ai.request.model": "m"}, chat, tool, tool, {"http.method": "GET"}, chat]
    run = imported(samples.otlp(*spans, parents={2: 1, 3: 1, 4: 3, 5: 4, 6: 5}))
    assert [(step.name, step.parent) for step in run.steps] == [("m", None), ("ask", None), ("model", 2)]
    assert "not kept" in run.step(2).result and any("arguments of ask" in gap.why for gap in run.gaps)


def test_otel_traces_are_runs_whatever_the_order_of_their_spans(here):
    spans = samples.genai()["resourceSpans"][0]["scopeSpans"][0]["spans"]
    mixed = [{**span, "traceId": trace} for span in reversed(spans) for trace in ("aa", "bb")]
    lines = [{"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]} for span in mixed]
    path = here.write("spans.jsonl", samples.as_lines([*lines, samples.otlp({"http.method": "GET"})]))
    assert [tools(here.load(run_id)) for run_id in import_file(here.store, path).runs] == [STORY, STORY]


def eval_file(zstd):
    log, packed = samples.inspect(), io.BytesIO()
    members = {
        "_journal/start.json": {"eval": log["eval"]},
        "samples/1_epoch_1.json": log["samples"][0],
        "header.json": {},
    }
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_STORED if zstd else zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            data = json.dumps(member).encode()
            archive.writestr(name, zstandard.compress(data) if zstd else data)
    data = bytearray(packed.getvalue())
    for info in archive.infolist() if zstd else ():
        struct.pack_into("<H", data, info.header_offset + 8, 93)
    return bytes(data)


@pytest.mark.parametrize("zstd", [False, True])
def test_inspect_archives_whole_and_without_their_index(imported, zstd):
    whole, cut = imported(eval_file(zstd)), imported(eval_file(zstd)[:-100])
    assert (tools(whole), whole.gaps, tools(cut)) == (STORY, [], STORY)
    assert "cut short" in cut.gaps[0].why

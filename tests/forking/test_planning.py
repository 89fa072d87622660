import json
import sys

import pytest

import runopsy_replay as rr
from tests.support.programs import shared_file
from tests.support.project import SHOP

FOUR = {"no_checkpoint", "checkpoint_mismatch", "multiple_variables", "trace_gaps"}
LOSSY = ('{"status": "lost", ', '{"lock": object(), "status": "lost", ')


@pytest.mark.parametrize(
    ("edit", "flags", "expected"),
    [
        (("", ""), ("--at", "3", "--result", "1"), set()),
        (('workspace="."', ""), ("--at", "3"), {"no_checkpoint"}),
        (('"."', '".", checkpoints="start"'), ("--at", "3"), {"checkpoint_mismatch"}),
        (('"."', '".", checkpoints="start"'), ("--at", "2"), set()),
        (("", ""), ("--at", "1", "--result", "1", "--model", "m"), {"multiple_variables"}),
        (("", ""), ("--at", "1", "--result", "1", "--stub", "charge_card=1"), {"multiple_variables"}),
        (LOSSY, ("--at", "3"), {"trace_gaps"}),
    ],
)
def test_each_caveat_appears_when_it_applies_and_only_then(project, edit, flags, expected):
    project.record(SHOP.replace(*edit))
    assert project.caveats(*flags).keys() & FOUR == expected


@pytest.mark.parametrize(("workspace", "counts"), [('workspace="."', False), ("", True)])
def test_drifted_code_is_a_variable_only_if_it_will_run(project, workspace, counts):
    project.record(SHOP.replace('workspace="."', workspace))
    project.edit("agent.py", "499", "500")
    caveats = project.caveats("--at", "1", "--result", "1")
    assert ("code_changed" in caveats, "multiple_variables" in caveats) == (True, counts)


def test_planning_performs_nothing_and_imports_no_user_code(project):
    project.record("import dataclasses\nPath('imported').touch()\n" + SHOP)
    (project.folder / "imported").unlink()
    before, requests = project.files(), len(project.world.requests)
    for command in (("plan", "last", "--at", "3", "--repeat", "3"), ("show", "last"), ("tools", "last")):
        project.cli(*command)
    assert (project.files(), len(project.world.requests)) == (before, requests)


def test_a_long_run_fits_one_screen_and_keeps_its_decisions(here):
    tools = [rr.tool(effect="read", name=f"look_{n}")(lambda: 1) for n in range(40)]

    @rr.agent
    def agent():
        for n in range(2000):
            tools[n % 40]()
            if n == 1500:
                rr.tool(name="refund_order")(lambda: 1)()

    agent()
    printed = str(rr.plan("last", at=1000))
    assert len(printed.splitlines()) < 24
    assert any(line.split()[:3] == ["1502", "block", "refund_order"] for line in printed.splitlines())


def test_a_request_that_fits_nothing_says_so(here):
    rr.agent(rr.tool(effect="external", name="charge_card")(lambda: 1))()

    def said(change=None, **rules):
        return {caveat.code: caveat.message for caveat in rr.plan("last", 1, change, **rules).caveats}

    assert "did you mean charge_card?" in said(stub={"chargecard": 1})["matches_nothing"]
    assert "called no model" in said(rr.Model("other"))["matches_nothing"]
    assert "matches_nothing" not in said(stub={"charge_car*": 1, "refund": 1})
    for wrong, cause in (
        (lambda: said(rr.Resample), "Call the change"),
        (lambda: said({"status": "lost"}), "dict is not a change"),
        (lambda: said(stub=["charge_card"]), "maps names to results"),
        (lambda: rr.plan(3, 1), "named by its id"),
    ):
        with pytest.raises(rr.RunopsyError, match=cause):
            wrong()


def test_hashes_only_keeps_no_payload_and_can_be_planned_and_compared(project):
    from tests.support.project import stored_bytes

    source = SHOP.replace('"."', '".", payloads="hashes"').replace('"lost"', '"mislaid"')
    first = project.record(source)
    assert b"mislaid" not in stored_bytes(project.store.path)
    project.record(source.replace('write_note(order["status"])', 'write_note("other")'))
    assert project.json("diff", first.id, "last")["first_difference"] == 2
    assert "not_executable" in project.caveats("--at", "1", "--result", "1")
    assert "hashes" in project.cli("apply", "../plan.json", "--yes", code=3).stderr


def test_policy_outranks_guesses_and_tools_writes_it(project):
    project.record("""
        @rr.tool
        def get_report(): Path("cache.txt").write_text("x")

        @rr.tool
        def zork(): ...

        @rr.agent(workspace=".")
        def main(): get_report(), zork()
    """)
    assert [(t["name"], t["effect"]) for t in project.json("tools", "last")] == [
        ("get_report", "write"),
        ("zork", "unknown"),
    ]
    (project.folder / "runopsy.toml").write_bytes(b'\xef\xbb\xbf# ours\r\n[tools]\r\n"zo*" = "Read"\r\n')
    project.cli("tools", "last", "--write")
    assert "# ours" in (project.folder / "runopsy.toml").read_text()
    assert [(t["effect"], t["source"]) for t in project.json("tools", "last")] == [
        ("write", "policy"),
        ("read", "policy"),
    ]


@pytest.mark.parametrize(("name", "runs", "tools"), [("docent-tau-airline", 1, 12), ("taubench-airline-first8", 8, 58)])
def test_tau_bench_imports_and_plans(here, name, runs, tools):
    path = shared_file(f"data/traces/messages/{name}.json")
    ids = here.json("import", path)["runs"]
    assert here.json("import", path)["runs"] == ids
    plans = [rr.plan(run_id, at=1) for run_id in ids]
    rows = [row for plan in plans for row in plan.steps if row.kind == "tool"]
    assert (len(here.json("runs")), len(rows)) == (runs, tools)
    for row in rows:
        assert row.action == ("block" if row.name.startswith(("book", "cancel", "update", "transfer")) else "run")
    assert all(plan.caveats[0].code == "not_executable" for plan in plans)


def test_an_anthropic_message_list_imports(project):
    use = {"type": "tool_use", "id": "a", "name": "get_time", "input": {"zone": "UTC"}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "no", "is_error": True}
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": [use]},
        {"role": "user", "content": [result]},
    ]
    project.cli("import", project.write("chat.json", json.dumps(messages)))
    step = project.json("show", "last")["steps"][1]
    assert (step["name"], step["args"], step["status"], step["result"]) == ("get_time", {"zone": "UTC"}, "error", "no")


def test_bad_input_gets_one_sentence_and_exit_2(project):
    project.record(SHOP)
    project.write("junk.json", "{")
    cases = {
        "show nope": "no run 'nope'",
        "plan last --at 9": "steps are 1 to 4",
        "plan last --at x": "no step 'x'",
        "plan last --at 1 --result {": "not valid JSON",
        "plan last --at 1 --args [1]": "JSON object",
        'plan last --at 1 --args {"nope":1}': "no argument 'nope'",
        "plan last --at 1 --result 1 --error x": "keep one",
        "plan last --at 1 -o /dev/full": "No space",
        "plan last --at 1 --file ../x=agent.py": "inside the workspace",
        "apply junk.json": "not valid JSON",
        "apply missing.json": "Cannot read",
        "import junk.json": "junk.json",
        "diff last": "not a fork",
        "record -- no-such-program": "no program",
        "shell last --at 1 --json": "leave out --json",
        "shwo": "Did you mean `show`",
    }
    for command, said in cases.items():
        done = project.cli(*command.split(), code=2)
        assert said in done.stderr, command
        assert len(done.stderr.splitlines()) == 1, command
        assert said in json.loads(done.stdout)["error"]["message"] if "--json" in command else not done.stdout
    below = project.write("src/deep/module.py", "").parent
    assert "--store ../../.runopsy" in project.cli("show", "last", cwd=below, code=2).stderr
    header = project.store.path / "store.json"
    intact = header.read_bytes()
    for content, said in ((intact.replace(b'"version":1', b'"version":2'), "version 2"), (b"{", "damaged")):
        header.write_bytes(content)
        assert said in project.cli("runs", code=2).stderr
        assert header.read_bytes() == content


def test_recorded_escapes_reach_the_terminal_as_text(project):
    project.record(SHOP.replace('effect="read"', 'effect="read", name="a\\x1b[2J\\nb"').replace("lost", "\\x9b31m"))
    for command in (("show", "last"), ("plan", "last", "--at", "1", "--result", "1"), ("tools", "last")):
        assert not {"\x1b", "\x9b"} & set(project.cli(*command).stdout)


def test_importing_the_package_loads_nothing_heavy(project):
    code = "import sys, runopsy_replay as rr; rr.tool(len); rr.agent(len); print(*sys.modules)"
    assert not {"networkx", "rich", "pydantic", "httpx"} & set(project.run(sys.executable, "-c", code).stdout.split())

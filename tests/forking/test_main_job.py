import json
import re
import shlex
import subprocess
import sys
import time

import pytest

import runopsy_replay as rr
from tests.support.project import REPOSITORY, SHOP

DELIVERED = ("--at", "1", "--result", '{"status": "delivered"}')
DEARER = ("--at", "1", "--result", '{"status": "lost", "cents": 999}')


def test_demo(project):
    output = project.run(sys.executable, REPOSITORY / "examples/support/demo.py").stdout
    assert '+ "Your order was delivered' in output
    assert re.findall(r"^  (emails|charges) ", output, re.MULTILINE) == ["emails", "charges"]
    assert "as the recording left it" in output
    assert "gaps" not in output.lower()


def test_a_fork_runs_in_its_own_copy(project, isolation):
    run = project.record(SHOP)
    before = project.files()
    fork = project.fork(*DELIVERED, "--isolation", isolation)
    assert (fork.status, fork.output, fork.parent) == ("ok", "delivered", run.id)
    assert [step.source for step in fork.steps] == ["changed", "confined"]
    assert (fork.workspace / "note.txt").read_text() == "delivered"
    assert project.files() == before
    assert len(project.world.ledger) == 1
    diff = project.json("diff", "last")
    assert (diff["first_difference"], diff["files"]) == (1, {"note.txt": "changed"})
    assert [entry["parent"] for entry in project.json("runs")] == [run.id, None]


@pytest.mark.parametrize("rules", [(), ("--allow", "charge_card")])
def test_an_identical_charge_gets_its_recorded_result(project, rules):
    project.record(SHOP)
    fork = project.fork("--at", "1", *rules)
    assert (fork.output, fork.steps[2].source) == ({"id": 1}, "reused")
    assert len(project.world.ledger) == 1


def test_only_repeat_performs_it_again(project, isolation):
    project.record(SHOP)
    assert project.fork("--at", "3", "--repeat", "3", "--isolation", isolation).output == {"id": 2}
    assert len(project.world.ledger) == 2


NEW_BEHAVIOUR = {
    "another amount": 'charge_card("42", 999)',
    "a new tool": "frobnicate()",
    "a retry loop": """for _ in range(3):
            try:
                return charge_card("42", 999)
            except Exception:
                pass""",
}


@pytest.mark.parametrize("behaviour", NEW_BEHAVIOUR.values(), ids=NEW_BEHAVIOUR)
def test_a_new_effect_is_held_and_the_printed_command_continues(project, behaviour):
    source = SHOP.replace('    return order["status"]', f'    if True:\n        {behaviour}\n    return "went on"')
    project.record(source + '\n@rr.tool\ndef frobnicate():\n    return post("/frob")\n')
    project.cli("plan", "last", *DELIVERED, "-o", "plan.json")
    printed = project.cli("apply", "plan.json", "--yes", code=3).stdout
    assert project.load().status == "held"
    for command in re.findall(r"^  runopsy (.*)", printed, re.MULTILINE):
        project.cli(*shlex.split(command), *["--yes"] * command.startswith("apply"))
    assert project.load().output in ("went on", {"id": 1})
    assert len(project.world.ledger) == 1


def test_a_held_call_can_be_performed_once_and_later_forks_reuse_it(project):
    project.record(SHOP)
    project.plan(*DEARER)
    held = project.apply(code=3)
    assert [hold["name"] for hold in held["held"]] == ["charge_card"]
    assert "cents: 499 -> 999" in project.load().steps[-1].facts.get("nearest")["difference"]
    project.cli(*shlex.split(held["continue"]["perform"])[1:])
    project.cli("apply", "plan.json", "--yes")
    assert [json.loads(body)["cents"] for _, body in project.world.ledger] == [499, 999]
    # The grandparent's charge is still known to a fork of the fork.
    fork = project.fork("--at", "1", "--result", '{"status": "lost", "cents": 499}', "--allow", "charge_card")
    assert (fork.output, len(project.world.ledger)) == ({"id": 1}, 2)


def test_on_hold_stub_goes_on_and_lists_the_call(project):
    project.record(SHOP)
    fork = project.fork(*DEARER, "--on-hold", "stub")
    assert (fork.status, fork.output, fork.held[0]["name"]) == ("ok", {"id": 1}, "charge_card")
    assert len(project.world.ledger) == 1


def test_changed_arguments_still_meet_the_gate(project):
    run = project.record(SHOP)
    assert project.fork("--at", "3", "--args", '{"cents": 1}', code=3).status == "held"
    assert len(project.world.ledger) == 1
    project.fork("--at", "3", "--repeat", "3")
    assert json.loads(project.world.ledger[1][1])["cents"] == 1
    fork = project.fork("--at", "2", "--args", '{"text": "other"}', run=run.id)
    assert (fork.workspace / "note.txt").read_text() == "other"
    assert project.json("verify", fork.id)["status"] == "ok"


def test_error_stub_file_and_code_changes(project):
    run = project.record(SHOP.replace("write_note(order", 'print(Path("tone").exists())\n    write_note(order'))
    failed = project.fork("--at", "2", "--error", "TimeoutError: slow", code=1)
    assert failed.error == {"error": "TimeoutError", "message": "slow"}
    assert not (failed.workspace / "note.txt").exists()
    assert (project.fork("--at", "2", "--result", "null", run=run.id).workspace / "note.txt").exists()
    assert project.fork(*DEARER, "--stub", 'charge_*={"id": 7}', run=run.id).output == {"id": 7}
    project.plan("--at", "2", "--file", "tone=agent.py", run=run.id)
    assert "True" in project.cli("apply", "../plan.json", "--yes").stdout.splitlines()
    project.edit("agent.py", 'return order["status"]', 'return "new code"')
    assert project.fork(*DELIVERED, run=run.id).output == "delivered"
    assert project.fork(*DELIVERED, "--code", run=run.id).output == "new code"


def test_plans_are_refused_when_unapproved_edited_stale_or_used(project):
    project.record(SHOP)
    path = project.folder.parent / "plan.json"

    def refusal(*flags):
        done = project.cli("apply", path, *flags, code=3)
        assert len(project.json("runs")) == runs
        return done.stderr

    runs, plan = 1, project.plan(*DEARER, "--allow", "charge_card")
    assert "--yes" in refusal()
    for edit in ({"at": 2}, {"run": "0" * 12}, {"isolation": "none"}, {"steps": []}):
        path.write_text(json.dumps(plan | edit))
        assert "edited" in refusal("--yes")
    path.write_bytes(b"\xef\xbb\xbf" + json.dumps(plan, indent=1).replace("\n", "\r\n").encode())
    policy = project.write("runopsy.toml", '[tools]\ncharge_card = "read"')
    assert "policy" in refusal("--yes")
    policy.unlink()
    project.edit("agent.py", '"external"', '"read"')
    assert "agent.py has changed" in refusal("--yes")
    project.edit("agent.py", '"read")\ndef charge', '"external")\ndef charge')
    # None of these touches what the plan rests on.
    project.cli("verify", "last")
    project.cli("record", "--", "python", "-c", "pass")
    project.apply()
    runs = 4
    assert "already applied" in refusal("--yes")
    assert len(project.world.ledger) == 2


def test_a_plan_is_stale_once_its_run_has_changed(project):
    run = project.record(SHOP)
    project.plan(*DELIVERED)
    journal = project.store.run_folder(run.id) / "journal.jsonl"
    journal.write_bytes(journal.read_bytes().replace(b'"lost"', b'"LOST"', 1))
    assert f"run {run.id} has changed" in project.cli("apply", "../plan.json", "--yes", code=3).stderr


def test_a_second_apply_is_refused_while_the_first_is_mid_call(project):
    project.record(SHOP)
    entered, release = [], []

    def slow(handler):
        entered.append(1)
        while not release:
            time.sleep(0.01)
        handler.reply({})

    project.world.routes["/charges"] = slow
    project.plan(*DEARER, "--allow", "charge_card")
    command = [sys.executable, "-m", "runopsy_replay", "apply", "../plan.json", "--yes"]
    with subprocess.Popen(command, cwd=project.folder, env=project.env, stdin=subprocess.DEVNULL) as first:
        while not entered and first.poll() is None:
            time.sleep(0.01)
        refused = project.run(*command, code=None)
        release.append(1)
    assert (refused.returncode, first.returncode, entered) == (3, 0, [1])
    assert "in progress" in refused.stderr


def test_a_terminal_is_asked_about_the_plan_and_about_an_unknown_tool(project):
    import os
    import pty

    source = SHOP.replace('    return order["status"]', "    return frobnicate()")
    project.record(source + '\n@rr.tool\ndef frobnicate():\n    return post("/frob")\n')
    for typed, code, entries in ((b"n\n", 3, 1), (b"y\nn\n", 3, 1), (b"y\ny\n", 0, 2)):
        project.plan(*DELIVERED, run=project.json("runs")[-1]["id"])
        keyboard, terminal = pty.openpty()
        os.write(keyboard, typed)
        project.cli("apply", "../plan.json", code=code, input=None, stdin=terminal)
        assert len(project.world.ledger) == entries


def test_the_python_interface(here):
    here.record(SHOP)
    run = rr.load("last")
    plan = rr.plan(run, at=1, change=rr.Result({"status": "delivered"}))
    assert "block" in str(plan)
    with pytest.raises(rr.Refused):
        rr.execute(plan)
    fork = rr.execute(plan.approve())
    assert fork.output == "delivered"
    assert '"lost" -> "delivered"' in str(rr.diff(run, fork))
    with pytest.raises(rr.Refused):
        rr.execute(plan.approve())
    assert rr.verify(run).status == "ok"


def test_a_module_run_with_dash_m(project):
    project.write("shop/__init__.py", "")
    project.write("shop/prices.py", "CENTS = 499")
    project.agent("from .prices import CENTS\n" + SHOP).rename(project.folder / "shop/agent.py")
    project.run(sys.executable, "-m", "shop.agent")
    assert project.fork(*DELIVERED).output == "delivered"


def test_a_module_that_was_loaded_by_its_path(project):
    project.agent(SHOP)
    load = "import importlib.util as u; s = u.spec_from_file_location('other', 'agent.py'); m = u.module_from_spec(s)"
    project.run(sys.executable, "-c", f"{load}; s.loader.exec_module(m); m.main()")
    assert project.fork(*DELIVERED).output == "delivered"


def test_a_notebook_function_is_sent_from_the_live_kernel(project):
    cells = [
        project.agent("").read_text().split("if __name__")[0] + "import openai\nclient = openai.OpenAI()",
        SHOP.replace('order["status"]\n', 'client.chat.completions.create(model="m", messages=[]).model\n'),
        "main()",
        'print("fork:", rr.execute(rr.plan("last", 1, rr.Result({"status": "x"})).approve()).output)',
    ]
    kernel = "import sys, IPython\nshell = IPython.InteractiveShell.instance()\nfor cell in sys.argv[1:]:\n"
    done = project.run(sys.executable, "-c", kernel + "    shell.run_cell(cell).raise_error()", *cells)
    assert "fork: m" in done.stdout
    assert "notebook" in project.caveats(*DELIVERED)["not_executable"]
    assert len(project.world.ledger) == 1


def test_a_script_with_no_main_guard_gets_a_message(project):
    project.record(SHOP + "\nmain()\n", call="pass")
    project.plan(*DELIVERED)
    done = project.cli("apply", "../plan.json", "--yes", code=2)
    assert '__name__ == "__main__"' in done.stderr
    assert "Traceback" not in done.stderr
    assert len(project.world.ledger) == 1


def test_a_recorded_command_with_input_and_an_exit_code(project, isolation):
    project.agent(
        SHOP.replace('@rr.agent(workspace=".")', ""), call="print(input('? '), sys.stdin.read(), main()); sys.exit(4)"
    )
    done = project.cli("record", "--", "python", "agent.py", code=4, input="one\ntwo")
    assert done.stdout == project.json("show", "last")["output"] == "? one two {'id': 1}\n"
    assert project.json("verify", "last", "--isolation", isolation)["status"] == "ok"
    delivered = ("--at", "lookup_order", *DELIVERED[2:])
    assert project.fork(*delivered, "--isolation", isolation, code=1).output == "? one two delivered\n"
    assert len(project.world.ledger) == 1


def test_a_fork_of_the_planners_own_run_gives_another_plan(project, isolation):
    project.record(SHOP)
    stages = project.load(project.plan(*DELIVERED)["stages_run"])
    assert stages.id not in [entry["id"] for entry in project.json("runs")]
    assert stages.id in [entry["id"] for entry in project.json("runs", "--all")]
    step = next(step for step in stages.steps if step.name == "classify" and step.args["name"] == "write_note")
    fork = project.fork(
        "--at", step.index, "--result", '{"effect": "external"}', "--isolation", isolation, run=stages.id
    )
    actions = [{row["name"]: row["action"] for row in run.output["rows"]}["write_note"] for run in (stages, fork)]
    assert actions == ["confine", "block"]


def test_a_reused_approval_authorises_nothing(project):
    project.record(SHOP)
    project.fork(*DEARER, "--allow", "charge_card")
    applying = next(entry["id"] for entry in project.json("runs", "--all") if entry["title"].startswith("apply"))
    assert [step.name for step in project.load(applying).steps] == ["load", "approve", "restore", "execute", "compare"]
    assert project.fork("--at", "1", run=applying).steps[3].source == "reused"
    assert project.fork("--at", "4", "--repeat", "4", run=applying, code=1).error["error"] == "Refused"
    assert len(project.world.ledger) == 2

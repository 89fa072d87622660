import json
import signal
import sys
from xml.etree import ElementTree

import pytest

from runopsy_replay.cli.main import main
from tests.suites.desk import change_desk, counts, items_kept, record_desk, start_replay, wait_until


@pytest.fixture
def cli(here, capsys):
    """In this process, to spare each command a start-up."""
    handler = signal.getsignal(signal.SIGTERM)

    def call(*words, code=0, json_output=True):
        capsys.readouterr()
        assert main([*map(str, words), *["--json"] * json_output]) == code, capsys.readouterr()
        said = capsys.readouterr()
        return said.err if code > 1 else json.loads(said.out) if json_output else said.out

    yield call
    signal.signal(signal.SIGTERM, handler)


def test_a_committed_dataset_shows_what_a_change_moved(here, cli, tmp_path, monkeypatch):
    record_desk(here, 8)
    here.write(".env", "PASSWORD=before\n")
    assert len(cli("dataset", "add", "desk", "--all")["added"]) == 8
    assert cli("dataset", "add", "Desk", "last")["added"] == []
    here.git("init")
    here.git("add", "-A")
    here.git("commit", "-m", "Add the desk")
    here.git("clone", ".", tmp_path / "clone")
    here.folder = tmp_path / "clone"
    monkeypatch.chdir(here.folder)
    assert counts(cli("replay", "--dataset", "desk", "--limit", 7)) == (7, 0, 0)
    assert cli("runs", json_output=False) == f"And {len(cli('runs'))} from verify and replay, which --all lists.\n"

    change_desk(here, altered=[1, 2], broken=[5])
    here.write(".env", "PASSWORD=afterwards\n")
    here.write("runopsy-datasets/desk/zz.repro", "not a bundle")
    report = cli("replay", "--dataset", "desk", "--junit", "../out.xml", "--fail-on-error", code=1)
    assert counts(report) == (5, 2, 2)
    assert here.world.ledger == []
    items = {item["old_output"]: item for item in report["items"]}
    assert (items["refunded 101"]["first_difference"]["step"], items["refunded 101"]["first_difference"]["name"]) == (
        2,
        "refund",
    )
    assert "cents" in items["refunded 101"]["first_difference"]["field"]
    assert [hold["name"] for hold in items["refunded 101"]["held"]] == ["refund"]
    assert items["refunded 105"]["error"].startswith("ZeroDivisionError")
    assert "zz.repro" in items[None]["error"]
    assert (report["git"]["branch"], report["git"]["commit"]) == ("main", here.git("rev-parse", "HEAD"))
    assert "+    cents +=" in report["git"]["diff"] and "afterwards" not in report["git"]["diff"]
    suite = ElementTree.parse(tmp_path / "out.xml")
    assert [len(suite.findall(f".//{tag}")) for tag in ("testcase", "failure", "error")] == [9, 2, 2]

    assert "5 same, 2 changed, 2 errored" in cli("replay", "--show", "last", json_output=False)
    assert len(cli("replay", "--list")) == 2
    moved = {row["name"] for row in cli("replay", "--compare", "previous", "last")["moved"]}
    assert moved == {item["name"] for item in report["items"][7:]} | {
        i["name"] for i in report["items"] if i["status"] != "same"
    }
    assert f"{len(moved)} items moved" in cli("replay", "--compare", "previous", "last", json_output=False)
    assert "no run" in cli("show", "last", code=2)
    assert cli("dataset", "rm", "desk", "zz")["removed"] == ["zz"]
    assert cli("dataset", "list") == [{"name": "desk", "items": 8}]


ENDINGS = """
@rr.agent(workspace=".")
def main(case):
    if case == "fails alike": raise KeyError("a")
    if case == "mended": raise KeyError("old")
    if case == "fails otherwise": raise KeyError("older")
    # MORE
    return case
"""


def test_every_way_of_ending_is_its_own_item(here, cli):
    cases = ["fails alike", "mended", "fails otherwise", "output", "hangs", "dies", "posts", "plain"]
    here.agent(ENDINGS, f"for case in {cases}:\n        try: main(case)\n        except KeyError: pass")
    here.run(sys.executable, "agent.py")
    here.edit("agent.py", 'raise KeyError("old")', "return 1")
    here.edit("agent.py", 'KeyError("older")', "ValueError()")
    more = 'if case == "output": return 2\n    if case == "hangs": time.sleep(99)\n    if case == "dies": os._exit(9)'
    here.edit("agent.py", "# MORE", more + '\n    if case == "posts": post("/mail")')
    items = dict(zip(cases, cli("replay", "--timeout", 10)["items"], strict=True))
    statuses = "same changed errored changed errored errored changed same"
    assert [item["status"] for item in items.values()] == statuses.split()
    assert (items["output"]["old_output"], items["output"]["new_output"]) == ("output", 2)
    assert "time limit" in items["hangs"]["error"]
    assert here.world.ledger == []


def test_a_command_is_judged_by_what_it_prints_outside_its_tools(here, cli):
    here.agent('@rr.tool(effect="read")\ndef look(): print("looking")\ndef main(): look(); print("one"); print("two")')
    here.cli("record", "--", sys.executable, "agent.py")
    assert counts(cli("replay", "last")) == (1, 0, 0)
    here.edit("agent.py", "def main()", "# A remark.\ndef main()")
    assert counts(cli("replay", "last")) == (1, 0, 0)
    here.edit("agent.py", '; print("two")', "")
    assert cli("replay", "last")["items"][0]["first_difference"]["field"] == "output"


ASKING = """
@rr.tool(effect="external")
def send_reply(text):
    return post("/mail", text=text)

@rr.agent(workspace=".")
def main():
    reply = post("/v1/chat/completions", model="m", messages=[{"role": "user", "content": "Be brief."}])
    send_reply(text := reply["choices"][0]["message"]["content"])
    return text
"""


def test_a_live_model_needs_approval_and_still_performs_nothing(here, cli, world):
    world.brain = lambda request: request["messages"][0]["content"].upper()
    here.record(ASKING)
    here.edit("agent.py", "Be brief.", "Be kind.")
    (offline,) = cli("replay")["items"]
    assert offline["status"] == "changed" and "content" in offline["first_difference"]["field"]
    assert "--yes" in cli("replay", "--live-model", code=3)
    assert "send_reply" in cli("replay", "--live-model", "--dry-run", "--yes", json_output=False)
    assert len(world.model_requests) == 1
    (live,) = cli("replay", "--live-model", "--yes")["items"]
    assert (live["status"], live["old_output"], live["new_output"]) == ("changed", "BE BRIEF.", "BE KIND.")
    assert ([hold["name"] for hold in live["held"]], live["tokens"]) == (["send_reply"], 110)
    assert (len(live["controls"]), len(world.model_requests), len(world.ledger)) == (0, 2, 1)


def test_an_interrupted_replay_resumes_with_the_same_code_only(here, cli, tmp_path):
    record_desk(here, 4)
    pause = tmp_path / "pause"
    pause.touch()
    here.edit("agent.py", "# CHANGE", f"while number == 2 and os.path.exists({str(pause)!r}): time.sleep(0.1)")
    with start_replay(here, "-j", "1") as process:
        wait_until(lambda: items_kept(here) == 2)
        process.send_signal(signal.SIGINT)
        assert "--resume" in process.communicate()[1]
    assert process.returncode == 130
    pause.unlink()
    before = cli("replay", "--show", "last")
    assert before["status"] == "interrupted"
    here.write("helper.py", "")
    assert "code has changed" in cli("replay", "--resume", code=3)
    (here.folder / "helper.py").unlink()
    after = cli("replay", "--resume")
    assert (after["id"], after["status"], counts(after)) == (before["id"], "finished", (4, 0, 0))
    assert after["items"][:2] == before["items"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["replay"], "no recorded run"),
        (["replay", "--dataset", "nope"], "no dataset 'nope'"),
        (["replay", "--dataset", "./newer"], "format version 2"),
        (["replay", "--dataset", "./broken"], "is damaged"),
        (["replay", "last", "--dataset", "x"], "not both"),
        (["replay", "--resume"], "no replay"),
        (["replay", "--limit", "0"], "above 0"),
        (["dataset", "add", "..", "last"], "cannot name a dataset"),
        (["dataset", "add", "x"], "Name the dataset and its runs"),
    ],
)
def test_bad_input_gets_a_sentence(here, cli, words, said):
    here.write("newer/dataset.json", '\ufeff{"version": 2}\r\n')
    here.write("broken/dataset.json", "[")
    assert said in cli(*words, code=2)

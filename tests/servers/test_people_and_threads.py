"""A person's answers, threads of commands, and forks that go quiet."""

import pytest

import runopsy_replay as rr
from runopsy_replay.forks.owner import patience

APPROVING = """
@rr.tool(effect="read")
def price():
    return 499

def main():
    cents = price()
    if ASK:
        print(post("/charges", cents=cents) and "charged")
    else:
        print("declined")
"""


@pytest.mark.parametrize(
    "ask", ['input(f"Charge {cents}? ") == "y"', '__import__("rich.prompt").prompt.Confirm.ask(f"Charge {cents}?")']
)
def test_an_answer_is_given_only_to_its_own_question(project, ask):
    project.agent(APPROVING.replace("ASK", ask))
    project.cli("record", "--", "python", "agent.py", input="y\n")
    run = project.load()
    assert run.step(2).name == "input" and "Charge 499?" in run.step(2).args["prompt"] and run.step(2).result == "y"
    assert project.json("verify", run.id)["status"] == "ok"

    dearer = project.fork("--at", "price", "--result", "999", run=run.id, code=None)
    assert (dearer.status, dearer.stop["name"]) == ("held", "input")
    assert project.fork("--at", "price", "--result", "499", run=run.id).output == run.output
    assert project.fork("--at", "input", "--result", '"n"', run=run.id).output.endswith("declined\n")
    assert len(project.world.ledger) == 1


INTERRUPTED = """
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

@rr.tool(effect="read")
def price():
    return 499

def charge(state):
    return {"said": interrupt(state["cents"]) == "yes" and bool(post("/charges", cents=state["cents"]))}

def main():
    graph = StateGraph(dict).add_sequence([("price", lambda state: {"cents": price()}), ("charge", charge)])
    with SqliteSaver.from_conn_string("threads.db") as saver:
        given = Command(resume=sys.argv[1]) if sys.argv[1:] else {}
        state = graph.add_edge(START, "price").compile(saver).invoke(given, {"configurable": {"thread_id": "t1"}})
    print("done" if "said" in state else f"asks about {state['cents']}")
    sys.exit(0 if "said" in state else 7)
"""


def test_a_thread_of_commands_is_followed_across_an_interrupt(project):
    project.agent(INTERRUPTED)
    project.cli("record", "--", "python", "agent.py", code=7)
    first = project.load().id
    project.cli("record", "--", "python", "agent.py", "yes")

    same = project.fork("--at", "price", "--result", "499", "--follow-thread", run=first)
    assert (same.status, same.output) == ("ok", "asks about 499\ndone\n")
    dearer = project.fork("--at", "price", "--result", "999", "--follow-thread", run=first, code=None)
    assert dearer.status == "held" and dearer.step(dearer.stop["step"]).args["json"] == {"cents": 999}
    assert len(project.world.ledger) == 1


def test_a_quiet_fork_says_what_it_waits_for_and_is_ended(here, monkeypatch, capfd, sandboxed):
    run = here.record("""
        import socket

        @rr.tool(effect="read")
        def is_ready():
            return True

        @rr.agent
        def main():
            if not is_ready():
                socket.create_server(("127.0.0.1", 8123)).accept()
        """)
    monkeypatch.setattr(patience, "NOTICE_SECONDS", 3)
    monkeypatch.setattr(patience, "IDLE_SECONDS", 5)
    fork = rr.execute(rr.plan(run.id, "is_ready", rr.Result(False)).approve())
    assert fork.status == "interrupted"
    for said in (fork.stop["reason"], capfd.readouterr().err):
        assert "is waiting at agent.py:" in said and "in main, for a client on port 8123" in said

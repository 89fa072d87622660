"""A verdict covers how a run ended, what it printed and what it wrote, or says that it does not."""

import pytest

COMMAND = """
@rr.tool(effect="read")
def lookup():
    print("looking")
    return 5

def main():
    Path("draft.txt").write_text("first")
    log = open("log.txt", "w", buffering=1)
    cents = lookup()
    Path("draft.txt").write_text("final")
    Path("ignored.txt").write_text("hidden")
    lookup()
    log.write("kept open\\n")
    print("total", cents, object(), os.getcwd())
    sys.exit(4)
"""
FUNCTION = """
class Receipt:
    def __init__(self, cents):
        self.cents = cents

@rr.tool(effect="read")
def count(rows):
    return 2

@rr.agent
def main():
    return {"answer": "refund", "receipt": Receipt(1)}

@rr.agent
def fail():
    raise ValueError("no order")

@rr.agent
def count_lazily():
    return count(row for row in "ab")
"""


def record_command(project, source, code=0):
    project.agent(source)
    project.cli("record", "--", "python", "agent.py", code=code)


def field_after(project, old, new):
    project.edit("agent.py", old, new)
    field = project.json("verify", "last", code=1)["divergence"]["field"]
    project.edit("agent.py", new, old)
    return field


def test_a_commands_code_output_and_files_are_compared(project):
    project.write(".gitignore", "ignored.txt")
    record_command(project, COMMAND, code=4)
    verdict = project.json("verify", "last", "--isolation", "guard")
    assert (verdict["status"], verdict["tool_lines"]) == ("ok", 2)
    assert field_after(project, "exit(4)", "exit(5)") == "exit_code"
    assert field_after(project, 'print("total"', 'str("total"[:0]) or (lambda *_: 0)("total"') == "output"
    assert field_after(project, '"first"', '"other"') == "file draft.txt"
    assert field_after(project, "kept open", "changed") == "file log.txt"
    assert field_after(project, '"hidden"', '"shown"') == "file ignored.txt"


def test_what_no_two_runs_print_alike_is_not_blamed_on_the_code(project):
    record_command(project, 'def main():\n    print(os.urandom(8).hex())\n    print("done")')
    project.edit("agent.py", "def main", "# A comment.\ndef main")
    assert project.json("verify", "last")["status"] == "ok"
    assert field_after(project, '"done"', '"failed"') == "output"


@pytest.mark.parametrize(
    ("call", "old", "new", "field"),
    [
        ("main()", "refund", "deny", "output.answer"),
        ("main()", "Receipt(1)", "Receipt(2)", "output[receipt].cents"),
        ("fail()", "no order", "no stock", "error.message"),
    ],
)
def test_a_functions_value_and_error_are_compared(project, call, old, new, field):
    project.record(FUNCTION, call, code=None)
    assert project.json("verify", "last")["status"] == "ok"
    assert field_after(project, old, new) == field


def test_an_argument_that_cannot_be_compared_is_named(project):
    run = project.record(FUNCTION, "count_lazily()")
    left_out = [{"step": 1, "what": "in count: rows, of type generator"}]
    verdict = project.json("verify", run.id, code=2)
    assert (verdict["status"], verdict["not_compared"]) == ("partial", left_out)
    report = project.json("replay", run.id)
    assert (report["same"], report["partial"], report["items"][0]["not_compared"]) == (0, 1, left_out)


def test_a_refused_connection_is_a_divergence_unless_the_recording_made_it_too(project):
    connect = "socket.create_connection(('127.0.0.1', int(URL.rpartition(':')[2]))).close()"
    record_command(project, f"import socket\ndef main():\n    {connect}")
    verdict = project.json("verify", "last", code=2)
    assert "a gap in the recording" in verdict["not_compared"][0]["what"]
    assert project.json("replay", "last")["partial"] == 1
    record_command(project, "import socket\ndef main():\n    pass")
    project.edit("agent.py", "pass", connect)
    assert "tried to reach" in project.json("verify", "last", code=1)["divergence"]["reason"]


def test_a_repro_does_not_pass_with_nothing_fixed(project):
    project.env["CURRENCY"] = "eur"
    record_command(project, 'def main():\n    print({"usd": 5}[os.environ.get("CURRENCY", "usd")])', code=1)
    bundle = project.folder.parent / "bug.repro"
    project.cli("pack", "last", "-o", bundle)
    assert project.json("repro", bundle, "--yes", code=1)["verdict"] == "reproduced"
    del project.env["CURRENCY"]
    assert project.json("repro", bundle, "--yes", code=2)["verdict"] == "incomplete"

"""A plan shows what it changes, and a judge reads all that was said."""

import json

import pytest

from runopsy_adapter.importers.files import import_file
from runopsy_replay.asking import opinions
from runopsy_replay.comparing.judge_checks import Question
from runopsy_replay.finding import transcript
from runopsy_replay.opening import open_project
from runopsy_replay.planning.passages import changed_passages

RULES = "".join(f"Rule {number}: be polite and brief.\n" for number in range(40))
TEXT = f"{RULES}If it is lost, ship a replacement.\n{RULES}"
EDITED = TEXT.replace("ship a replacement", "offer a voucher")
AGENT = """
@rr.tool(effect="read")
def policy():
    return Path("policy.md").read_text()

@rr.agent(workspace=".")
def main():
    said = [{"role": "system", "content": policy()}, {"role": "user", "content": Path("policy.md").read_text()}]
    return post("/v1/chat/completions", model="m", messages=said)["id"]
"""


def test_each_changed_passage_is_shown_with_a_few_words_around_it():
    first, second = changed_passages(TEXT, EDITED.replace("Rule 3: be polite", "Rule 3: be rude", 1)).split("; ")
    assert "Rule 3: be polite" in first and "Rule 3: be rude" in first
    assert (
        second
        == r'"...If it is lost, ship a replacement.\nRule 0: be ..." -> "...If it is lost, offer a voucher.\nRule 0: be ..."'
    )


def test_a_plan_shows_an_edit_far_into_a_long_text(project):
    project.world.brain = lambda request: TEXT
    project.write("policy.md", TEXT)
    project.write("edited.md", EDITED)
    project.record(AGENT)
    quoted = '"' + EDITED.replace("\n", "\\n") + '"'
    for flags in (
        ["--at", "2", "--system", EDITED],
        ["--at", "2", "--message", EDITED],
        ["--at", "2", "--result", quoted],
        ["--at", "1", "--result", quoted],
        ["--at", "1", "--file", "policy.md=edited.md"],
    ):
        (said,) = project.plan(*flags)["summary"]
        assert "ship a replacement" in said and "offer a voucher" in said and len(said) < 200, flags


@pytest.mark.parametrize(("rule", "passed"), [("EVERY", False), ("LAST", True)])
def test_a_judge_reads_the_middle_of_a_long_run(here, monkeypatch, rule, passed):
    def brain(request):
        system, asked = (message["content"] for message in request["messages"])
        return rule if "EVERY" in system else "NO, a voucher." if "voucher" in asked else "YES, none."

    here.world.brain = lambda request: EDITED
    here.write("policy.md", RULES * 2)
    run = here.record(AGENT)
    here.world.brain = brain
    monkeypatch.setattr(opinions, "MAX_PART_CHARS", 500)
    monkeypatch.setattr(opinions, "_OVERLAP_CHARS", 20)
    opinion = opinions.opinion_on(open_project(), run, Question("Did it offer nothing?"))
    assert (opinion.passed, "parts" in opinion.reason) == (passed, True)


def test_each_message_of_a_long_conversation_is_read_a_few_times(imported_turns, monkeypatch):
    read, original = [], transcript.read_messages
    monkeypatch.setattr(transcript, "read_messages", lambda items: read.extend(items) or original(items))
    said = transcript.transcript_of(imported_turns).messages
    assert [it.text for it in said] == ["Be brief.", *(text for n in range(200) for text in ("again", f"reply {n}"))]
    assert len(read) < 10 * len(said)


@pytest.fixture
def imported_turns(here):
    turns = [({"role": "user", "content": "again"}, {"role": "assistant", "content": f"reply {n}"}) for n in range(200)]
    path = here.write("turns.json", json.dumps([{"role": "system", "content": "Be brief."}, *sum(turns, ())]))
    return here.load(import_file(here.store, path).runs[0])

"""A bundle holds the rows that the run read, and nobody else's."""

import contextlib
import sqlite3
import sys
import zipfile

import pytest

CHAT = """
import operator, sqlite3, sys
from typing import Annotated, TypedDict
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
import runopsy_replay as rr

WHO = "other"  # The source goes into the bundle too.

class State(TypedDict):
    said: Annotated[list, operator.add]

@rr.tool(effect="write")
def note(text):
    open("note.txt", "w").write(text)

def answer(state):
    note("answered")
    if state["said"][-1] == "split it":
        return {"said": [str(100 // int(state["said"][0].split()[-1]))]}  # It needs the first turn.
    return {"said": ["noted"]}

def turn(customer, text):
    saver = SqliteSaver(sqlite3.connect(DATABASE, check_same_thread=False))
    graph = StateGraph(State).add_node(answer).add_edge(START, "answer").compile(checkpointer=saver)
    return graph.invoke({"said": [text]}, {"configurable": {"thread_id": customer}})["said"][-1]

main = rr.agent(workspace=".")(turn)

if __name__ == "__main__":
    for number in range(11):
        turn(f"{WHO}-thread-{number}", f"{WHO}-words-{number} 4")
    turn(f"maria{chr(64)}example.org", f"write to jo{chr(64)}example.com 0")
    try:
        main(f"maria{chr(64)}example.org", "split it")
    finally:
        turn(f"{WHO}-thread-0", f"{WHO}-words-later")
        turn(f"maria{chr(64)}example.org", "my later words")
"""


def unpacked(path):
    with zipfile.ZipFile(path) as bundle:
        return b"\n".join(bundle.read(name) for name in bundle.namelist())


@pytest.mark.parametrize("where", ["chat.db", "../data/chat.db"])
def test_one_turn_of_a_chat_holds_nothing_of_the_other_customers(project, where):
    (project.folder.parent / "data").mkdir()
    project.write("chat.py", f"DATABASE = {where!r}\n{CHAT}")
    project.run(sys.executable, "chat.py", code=1)
    assert b"other-words-7" in b"".join(path.read_bytes() for path in project.folder.glob(f"{where}*"))

    said = project.cli("pack", "last", "-o", "../turn.repro").stdout
    held = unpacked(project.folder.parent / "turn.repro")
    assert not [text for text in (b"other-", b"maria@", b"jo@example") if text in held]
    assert "reproduced: It fails in the same way" in said


@pytest.mark.parametrize("where", ["notes.db", "../notes.db"])
def test_statements_that_are_no_steps_bring_their_rows_and_no_others(project, where):
    with contextlib.closing(sqlite3.connect(project.folder / where)) as database, database:
        database.execute("create table notes (id integer primary key, owner, text, scan)")
        notes = [(1, "the-one-read", b"\xff\x00"), *((owner, "not-for-the-bundle", None) for owner in range(2, 13))]
        database.executemany("insert into notes (owner, text, scan) values (?, ?, ?)", notes)
    source = f"""
    import asyncio, aiosqlite

    @rr.tool(effect="write")
    async def reply(owner):
        async with aiosqlite.connect({where!r}) as db:
            await db.create_function("own", 1, len)
            [(text,)] = await db.execute_fetchall("select text from notes where owner = ? and own(text)", [owner])
            await db.execute("insert into notes (owner, text) values (?, 'reply')", [owner])
            await db.commit()
        return 1 / text.count("z")

    @rr.agent(workspace=".")
    async def main():
        await reply(1)
    """
    project.record(source, "asyncio.run(main())", code=1)
    said = " ".join(project.cli("pack", "last", "-o", "../a.repro").stdout.split())
    held = unpacked(project.folder.parent / "a.repro")
    assert b"the-one-read" in held and b"not-for-the-bundle" not in held
    assert said.index("could not be pseudonymised") < said.index("notes.scan") < said.index("Wrote")
    assert "reproduced: It fails in the same way" in said and "every tool served" not in said


def test_a_database_that_was_never_read_is_its_schema_alone_unless_it_is_kept(project):
    with contextlib.closing(sqlite3.connect(project.folder / "crm.db")) as database:
        database.executescript("create table notes (text); insert into notes values ('not-for-the-bundle')")
    project.record("@rr.agent(workspace='.')\ndef main():\n    1 / 0\n", code=1)
    for flags, is_whole in ((["--no-pseudonyms"], False), (["--keep", "crm.db"], True)):
        listed = project.json("pack", "last", "-o", "../a.repro", "--no-self-check", *flags)["contents"]
        assert (b"not-for-the-bundle" in unpacked(project.folder.parent / "a.repro")) == is_whole
        assert listed[1]["detail"] == ("crm.db: WHOLE" if is_whole else "crm.db: at most 0 of its 1 rows")

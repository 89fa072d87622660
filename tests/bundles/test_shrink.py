import contextlib
import sqlite3

from hypothesis import given
from hypothesis import strategies as st

from runopsy_replay.bundles import archive
from runopsy_replay.bundles.minimising import minimise
from tests.bundles.shop import FIX


@given(st.sets(st.integers(0, 499), max_size=4))
def test_minimising_finds_just_what_is_needed_in_few_trials(needed):
    trials = []

    def suffices(kept):
        trials.append(kept)
        return needed <= set(kept)

    assert minimise(range(500), suffices) == sorted(needed)
    assert len(trials) <= 1 + 20 * len(needed)


def test_rows_shrink_first_and_running_out_of_replays_still_gives_a_bundle_that_reproduces(laptop):
    result = laptop.json("shrink", "bug.repro", "--yes", "--max-replays", "14")
    assert (result["before"]["rows"], result["after"]["rows"], result["finished"]) == (7, 2, False)
    laptop.cli("repro", "bug.min.repro", "--yes", code=1)
    laptop.edit("agent.py", *FIX)
    assert "verdict is `passed`" in laptop.cli("shrink", "bug.min.repro", "--yes", code=2).stderr


def test_rows_of_a_sqlite_file_in_the_workspace_are_shrunk_and_a_fixed_query_passes(project):
    source = """
    import sqlite3

    @rr.tool(effect="read")
    def fewest_seats():
        return sqlite3.connect("shop.db").execute("SELECT min(seats) FROM plans").fetchone()[0]

    @rr.agent(workspace=".")
    def main(order):
        return order["cents"] / fewest_seats()
    """
    with contextlib.closing(sqlite3.connect(project.folder / "shop.db")) as database, database:
        database.execute("CREATE TABLE plans AS SELECT column1 AS seats FROM (VALUES (3), (0), (5), (2))")
    project.record(source, "main({'cents': 900, 'note': 'soon'})", code=1)
    project.cli("pack", "last", "-o", "bug.repro", "--no-self-check")
    (project.folder / "shop.db").unlink()
    assert project.json("shrink", "bug.repro", "--yes")["after"]["rows"] == 1
    assert archive.read(project.folder / "bug.min.repro").run.entry["args"] == [{"cents": 900}]
    project.edit("agent.py", "FROM plans", "FROM plans WHERE seats")
    project.cli("repro", "bug.repro", "--yes")

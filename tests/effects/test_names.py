import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

import runopsy_replay as rr
from tests.support.programs import shared_file

EXPECTED = {
    "read": "get_user getUserDetails list-issues users.list mcp__github__search_code issue_read order_lookup "
    "get_refund list_deployments git_status think calculate look_up_order check_balance final_answer",
    "write": "write_file edit_file create_directory write_note",
    "external": "search_and_book get_or_create_user check_in mark_as_read create_order sendEmail book_flight "
    "mcp__search__update_page refund order_pizza list_add fetch_then_charge transfer_to_human_agents upload_file",
    "destructive": "delete_file cancel_reservation findAndRemove drop_table user-delete",
    "unknown": "bash run_tests execute_sql query_database frobnicate get_and_frobnicate list_archive 查询",
}


@pytest.mark.parametrize(
    ("name", "effect"), [(name, effect) for effect, names in EXPECTED.items() for name in names.split()]
)
def test_names(name, effect):
    assert rr.classify(name).effect == effect


@given(st.text())
def test_a_name_that_ends_in_a_deletion_is_never_a_read(start):
    verdict = rr.classify(f"x{start}_and_delete")
    assert (verdict.effect, bool(verdict.reason)) == ("destructive", True)


def test_against_the_labels_of_the_tools_authors():
    with shared_file("data/tool-effects.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    held_out = sorted({row["source"] for row in rows})[::3]
    for label, chosen in (("all", rows), ("held-out servers", [row for row in rows if row["source"] in held_out])):
        share = {}
        for read_only in (True, False):
            names = [row["name"] for row in chosen if (row["read_only"] == "true") == read_only]
            share[read_only] = sum(rr.classify(name).effect == "read" for name in names) / len(names)
        print(f"{label}: {share[False]:.1%} of changing tools and {share[True]:.1%} of read-only ones are classed read")
        assert share[False] <= 0.01
        assert share[True] >= 0.8

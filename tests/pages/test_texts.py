import html
import re

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import runopsy_replay as rr
from runopsy_replay.pages import markdown
from runopsy_replay.pages.texts import side_by_side
from runopsy_replay.text.outline import Outline, Table
from runopsy_replay.text.terminal import clean
from tests.support.project import SHOP

PIECES = [*"`*_|\\[]()<>#&~ \n\x1ba", "<img src=x>", "![a](b)", "@team", "http://example.com", "&amp;", "``"]
hostile = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
to_html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render


@given(hostile)
def test_recorded_text_makes_no_markup_in_markdown(text):
    said = f"x {text} x"
    page = to_html(markdown._render(Outline(said, [said], [said], [Table(("a", "b"), [(said, said)], [1])])))
    tags = [tag for tag in re.findall(r"<(\w+)", page) if tag != "code"]
    assert " ".join(tags) == "h3 p p strong ul li table thead tr th th tbody tr td td"
    assert not re.search("@|://", re.sub("<code>.*?</code>", "", page))
    assert html.unescape(re.findall("<td><code>(.*)</code></td>", page)[-1]) == clean(said)


@given(*[st.lists(st.sampled_from("abc"), min_size=1, max_size=12)] * 2)
def test_side_by_side_keeps_every_line_of_both_sides(left, right):
    lines = side_by_side("\n".join(left), "\n".join(right))
    assert [[line[side] for line in lines if line[side] is not None] for side in (1, 2)] == [left, right]


def test_a_difference_deep_in_a_long_text_is_not_cut_away():
    for filler in ("line\n" * 50_000, "x" * 200_000):
        lines = side_by_side(f"{filler}OLD{filler}", f"{filler}NEW{filler}")
        [(_, old, new)] = [line for line in lines if line[0] == "differs"]
        assert "OLD" in old and "NEW" in new and len(str(lines)) < 10_000


def test_plans_and_diffs_print_as_markdown(project):
    project.record(SHOP)
    change = ("--at", 1, "--result", '{"status": "delivered"}')
    plan = to_html(project.cli("plan", "last", *change, "--markdown").stdout)
    assert plan.index("Caveats") < plan.index("<td>block</td>\n<td><code>charge_card</code>")
    assert re.search(r"<p>Change: <code>[^<]*lost[^<]*delivered[^<]*</code></p>", plan)
    project.fork(*change)
    assert "<code>note.txt</code>" in to_html(project.cli("diff", "last", "--markdown").stdout)
    assert "one of them" in project.cli("diff", "last", "--markdown", "--json", code=2).stderr


def test_a_diff_names_the_argument_that_a_reply_changed_and_numbers_no_two_steps_alike(project):
    run = project.record(
        """
        @rr.tool(effect="read")
        def search():
            return get("/flights")

        @rr.agent
        def main():
            history = [{"role": "user", "content": str(search())}]
            for _ in range(3):
                post("/v1/chat/completions", model="m", messages=history)
        """
    )
    orders = iter(["43", "42", "42"])
    project.world.brain = lambda request: [("lookup_order", {"order_id": next(orders)})]
    project.fork("--at", 1, "--result", "{}", run=run.id)
    said = " ".join(project.cli("diff", "last").stdout.split())
    assert "was 2 removed GET" in said and '2 changed m reply.tool_calls[0].arguments.order_id: "42" -> "43"' in said
    assert "3 changed m args.messages[0].content" in said and "4 changed m as in step 3" in said


def test_plans_and_diffs_render_in_a_notebook(here):
    from IPython.core.formatters import DisplayFormatter

    here.record(SHOP)
    run = rr.load("last")
    plan = rr.plan(run, at=1, change=rr.Result({"status": "<script>"}))
    fork = rr.execute(plan.approve())
    for shown in (plan, rr.diff(fork)):
        cell = DisplayFormatter().format(shown)[0]["text/html"]
        assert "<table>" in cell and "&lt;script&gt;" in cell and "<script" not in cell

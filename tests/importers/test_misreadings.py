"""Files that say something twice, or take something back."""

import copy

import pytest

from tests.importers import samples
from tests.importers.samples import STORY, tools


def last_sent(run):
    return [message["content"] for message in run.steps[-1].args["messages"]]


def rollout(*items):
    lines = [{"type": "session_meta", "payload": {"id": "r"}}]
    for item in items:
        if isinstance(item, int):
            lines.append({"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": item}})
        elif isinstance(item, dict):
            lines.append(item)
        else:
            role = "assistant" if item.islower() and item.isalpha() else "user"
            lines.append({"type": "response_item", "payload": {"type": "message", "role": role, "content": item}})
    return lines


CONTEXT = "<environment_context>here</environment_context>"


@pytest.mark.parametrize(
    ("items", "sent"),
    [
        (["A", "a", "B", "b", 1, "C", "c"], ["A", "a", "C"]),
        (["A", "a", "B", "b", "C", "c", 1, 1, "D", "d"], ["A", "a", "D"]),
        ([CONTEXT, "A", "a", "B", "b", 9, "C", "c"], [CONTEXT, "C"]),
        (["A", "a", "B", "<turn_aborted>x</turn_aborted>", 1, "C", "c"], ["A", "a", "C"]),
        (["A", "a", 0, "B", "b"], ["A", "a", "B"]),
    ],
)
def test_codex_forgets_the_turns_that_were_rolled_back(imported, items, sent):
    run = imported(rollout(*items))
    assert (last_sent(run), run.gaps) == (sent, [])


def test_a_roll_back_past_a_summary_is_a_gap(imported):
    run = imported(rollout("A", "a", {"type": "compacted", "payload": {"message": "S"}}, 1, "B", "b"))
    assert "past a summary" in run.gaps[0].why


@pytest.mark.parametrize(
    ("parents", "sent"),
    [({4: None, 6: "5"}, "456"), ({2: "hook", 4: "1", 6: "5"}, "01456"), ({4: "1", 6: "3"}, "01236")],
    ids=["to the start", "past a hook's line", "back to a branch that was left"],
)
def test_claude_code_follows_each_prompts_parent(imported, parents, sent):
    lines = []
    for number, role in enumerate(["user", "assistant"] * 4):
        parent = parents.get(number, str(number - 1) if number else None)
        lines.append({"type": role, "uuid": str(number), "parentUuid": parent, "message": {"content": str(number)}})
    lines.insert(2, {"type": "system", "uuid": "hook", "parentUuid": "1"})
    assert last_sent(imported(lines)) == list(sent)


@pytest.mark.parametrize("results", [1, 2])
def test_a_call_that_a_reply_gives_again_is_as_many_calls_as_it_has_results(imported, results):
    call = {"type": "response_item", "payload": {"type": "function_call", "call_id": "x", "name": "get_a"}}
    result = {"type": "response_item", "payload": {"type": "function_call_output", "call_id": "x", "output": "r"}}
    run = imported(rollout("A", call, call, *[result] * results, "a"))
    assert (tools(run), run.gaps) == ([("get_a", {}, "r")] * results, [])
    assert len(run.steps[-1].args["messages"][1]["tool_calls"]) == results


def chat(request, reply):
    return {"gen_ai.operation.name": "chat", "gen_ai.input.messages": request, "gen_ai.output.messages": [reply]}


def asking(*numbers):
    return {"role": "assistant", "tool_calls": [samples.function("x", "get_page", {"n": n}) for n in numbers]}


def result(number):
    return {"role": "tool", "tool_call_id": "x", "content": f"page {number}"}


TASK, DONE = {"role": "user", "content": "Read."}, {"role": "assistant", "content": "Done."}


@pytest.mark.parametrize(
    "spans",
    [
        [chat([TASK], asking(1, 2)), chat([TASK, asking(1, 2), result(1), result(2)], DONE)],
        [chat([TASK], asking(n)) for n in (1, 2)] + [chat([TASK, asking(n), result(n)], DONE) for n in (1, 2)],
    ],
    ids=["in one reply", "in two conversations at once"],
)
def test_spans_whose_calls_share_an_id_each_get_their_own_result(imported, spans):
    run = imported(samples.otlp(*spans))
    assert (tools(run), run.gaps) == ([("get_page", {"n": n}, f"page {n}") for n in (1, 2)], [])


def spans_of(document):
    return document["resourceSpans"][0]["scopeSpans"][0]["spans"]


def side_by_side(first, second):
    scopes = [{"scope": {"name": "one"}, "spans": first}, {"scope": {"name": "two"}, "spans": second}]
    for span in second:
        span["spanId"] = "f" + span["spanId"][1:]
    return {"resourceSpans": [{"scopeSpans": scopes}]}


@pytest.mark.parametrize("other", [samples.genai, samples.openinference])
def test_two_instrumentors_make_each_call_one_step(imported, other):
    run = imported(side_by_side(spans_of(samples.genai()), spans_of(other())))
    assert (tools(run), len(run.steps), run.gaps) == (STORY, 5, [])


def test_calls_at_one_time_stay_apart_if_they_differ_or_have_one_instrumentor(imported):
    same, other = (spans_of(samples.otlp(chat([TASK], {**DONE, "content": text}))) for text in ("a", "b"))
    assert len(imported(side_by_side(same, other)).steps) == 2
    twice = [*same, {**same[0], "spanId": "0" * 15 + "9"}]
    assert len(imported(side_by_side(twice, copy.deepcopy(same))).steps) == 2

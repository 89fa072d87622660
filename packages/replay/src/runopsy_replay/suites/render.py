"""A replay of many runs, its plan, and its history, as text."""

from runopsy_core.values.trees import preview
from runopsy_replay.comparing.judge_checks import describe_check
from runopsy_replay.planning.costs import dollars, total_cost
from runopsy_replay.suites.live_plan import ReplayPlan
from runopsy_replay.suites.records import STATUSES, ItemResult, Moved, PreviewedItem, ReplayReport
from runopsy_replay.text.amounts import counted, moment
from runopsy_replay.text.terminal import bullet, clean, paint, table

_MOST_ITEMS = 50


def headline(item: ItemResult) -> str:
    """Why an item is not the same, or only counts as that."""
    if item["status"] == "same" and item.get("noise"):
        return f"put down to noise: {'; '.join(part['what'] for part in item.get('not_compared', ()))}"
    if item["status"] == "partial":
        return f"not compared: {'; '.join(part['what'] for part in item.get('not_compared', ()))}"
    if item["error"] or not (found := item["first_difference"]):
        return str(item["error"] or "")
    return f"step {found['step']} ({found['name']}): {found['reason']}" if found["step"] else str(found["reason"])


def status_word(item: ItemResult) -> str:
    """An item that was put down to noise did differ, and must not pass for one that did not."""
    return "noise" if item["status"] == "same" and item.get("noise") else item["status"]


def item_cost(item: ItemResult) -> str:
    controls = len(item.get("controls") or ())
    counting = f", counting {counted(controls, 'replay')} without the edit" * bool(controls)
    return f"{item['tokens']:,} tokens ({dollars(item.get('cost'))}){counting}" if item["tokens"] else ""


def details(item: ItemResult, width: int = 80) -> list[str]:
    lines = [f"held  {hold['name']}: {hold['reason']}" for hold in item["held"]]
    if item["replay"] and item["old_output"] != item["new_output"]:
        lines += [f"old   {preview(item['old_output'], width)}", f"new   {preview(item['new_output'], width)}"]
    return lines


def totals(document: ReplayReport) -> list[str]:
    """What it all cost, and how the check went."""
    items, lines = document["items"], []
    if tokens := sum(item["tokens"] for item in items):
        cost = total_cost(item.get("cost") for item in items if item["tokens"])
        lines.append(f"Used {tokens:,} tokens ({dollars(cost)}).")
    if check := document.get("check"):
        passed = sum(item.get("check") == "passed" for item in items)
        lines.append(f"{passed:,} of {counted(len(items))} passed the check {clean(describe_check(check))}.")
    return lines


def status_counts(document: ReplayReport) -> str:
    shown = (status for status in STATUSES if status != "partial" or document.get("partial"))
    noisy = sum(status_word(item) == "noise" for item in document["items"])
    notes = {"same": f" ({noisy:,} put down to noise)"} if noisy else {}
    return ", ".join(f"{document[status]:,} {status}{notes.get(status, '')}" for status in shown)


def _code(document: ReplayReport) -> str:
    git = document["git"]
    words = [git["branch"], (git["commit"] or "")[:8], git["diff"] and "+ uncommitted changes"]
    return clean(" ".join(filter(None, words)))


def render_replay(document: ReplayReport, colour: bool = False) -> str:
    edited = [it for it in document["items"] if it["status"] == "changed" and it.get("prompt_changed")]
    edited *= document["mode"] == "offline"
    lines = [
        f"The prompt changed in {counted(len(edited))}, and a recording has no answers to a new one; to see which "
        "behave differently, run this again as `runopsy replay --live-model`."
    ] * bool(edited)
    folded = {item["name"] for item in edited}
    for status in ("errored", "changed", "partial", "noise"):
        items = [item for item in document["items"] if status_word(item) == status and item["name"] not in folded]
        for item in items[:_MOST_ITEMS]:
            lines.append(f"{paint(status, colour)}  {clean(item['name'])}  {clean(headline(item))[:400]}")
            lines += [f"         {clean(line)}" for line in details(item)]
            lines += [f"         used  {item_cost(item)}"] * bool(item["tokens"])
            lines += [f"         runopsy diff {clean(item['replay'])}"] if item["replay"] else []
        if len(items) > _MOST_ITEMS:
            lines.append(f"... and {len(items) - _MOST_ITEMS:,} more {status}; --json and --html list all.")
    facts = ", ".join(filter(None, [clean(document["mode"]), _code(document)]))
    lines += [""] * bool(lines) + [f"Replay {document['id']} ({facts}): {status_counts(document)}."]
    lines += totals(document)
    left = document["total"] - len(document["items"])
    if document["status"] == "running":
        lines.append(f"It is still running, with {counted(left)} to go.")
    elif left:
        lines.append(f"{counted(left)} did not run; go on with `runopsy replay --resume {document['id']}`.")
    return "\n".join(lines)


def render_dry_run(items: list[PreviewedItem], mode: str) -> str:
    rows = [(item["name"], item["title"], item["error"] or "would be replayed") for item in items]
    return "\n".join([*table(rows), "", f"{counted(len(rows))}, {mode}. Nothing was run."])


def render_replay_plan(plan: ReplayPlan, colour: bool = False) -> str:
    rows = [(counted(rule.runs), rule.action, rule.name, rule.reason) for rule in plan.rules]
    rows.append(("new", "ask", "any other tool", "reads run, writes are confined, the rest is stubbed and listed"))
    ceiling = f"; each item stops at {plan.max_tokens:,}" if plan.max_tokens else "; --max-tokens caps each item"
    if plan.max_cost:
        ceiling = f"{ceiling * bool(plan.max_tokens)}; each item stops at ${plan.max_cost:g}"
    return "\n".join(
        [
            f"Replay {counted(plan.items)} against today's code, with a live model",
            "Each gets its recorded answers up to the first call that differs. From there on:",
            "",
            *table(rows, indent="  ", colour=colour, wrap=True),
            "",
            f"Tokens: about {plan.tokens:,} ({dollars(plan.cost)}) if every item differs at once{ceiling}.",
            f"Isolation: {plan.isolation}.",
            "Caveats",
            *(bullet("!", caveat.message) for caveat in plan.caveats),
        ]
    )


def _row(found: ReplayReport) -> tuple[str, ...]:
    when = moment(found["started"])
    return (
        found["id"],
        when,
        found["status"],
        found["mode"],
        found.get("dataset") or "",
        status_counts(found),
        _code(found),
    )


def render_history(summaries: list[ReplayReport], colour: bool = False) -> str:
    return "\n".join(table(map(_row, summaries), colour=colour)) or "There is no replay yet."


def render_comparison(
    left: ReplayReport, right: ReplayReport, moved: list[Moved], alike: int, colour: bool = False
) -> str:
    def status(item: ItemResult | None) -> str:
        return item["status"] if item else "absent"

    def said(old: ItemResult | None, new: ItemResult | None) -> str:
        if old and new and headline(old) == headline(new):
            return f"output: {preview(old['new_output'], 40)} -> {preview(new['new_output'], 40)}"
        return headline(new) if new else ""

    rows = [
        (row["name"], status(row["left"]), "->", status(row["right"]), said(row["left"], row["right"])[:200])
        for row in moved
    ]
    head = table([_row(left), _row(right)], colour=colour)
    body = [*table(rows, indent="  ", colour=colour), ""] if rows else []
    return "\n".join([*head, "", *body, f"{counted(len(rows))} moved, {alike:,} did not."])

"""Scenario plans and scores."""

from runopsy_replay.scenarios.attempts import Agent, Attempt, AttemptResult
from runopsy_replay.scenarios.matrix import Score
from runopsy_replay.text.ranges import some
from runopsy_replay.text.terminal import bullet, clean, table


def render_matrix_plan(attempts: list[Attempt], agent: Agent) -> str:
    minutes = sum(attempt.scenario.definition.time_limit for attempt in attempts) / 60
    rows = [
        ("scenarios", some([attempt.scenario.name for attempt in attempts], 8)),
        ("models", some([attempt.model or "the agent's own" for attempt in attempts], 8)),
        ("time", f"at most {minutes:,.0f} minutes of agent time in all"),
        ("network", ", ".join(agent.hosts) or "none"),
    ]
    caveat = "The agent gets your environment, and may send anything to those hosts: ungated, with no token ceiling."
    lines = [
        f"Play {len(attempts):,} attempts with {clean(agent.spec)}, in the sandbox",
        "",
        *table(rows, indent="  ", wrap=True),
    ]
    return "\n".join([*lines, "Caveats", bullet("!", caveat)] if agent.hosts else lines)


def render_scores(scores: list[Score], results: list[AttemptResult]) -> str:
    def measure(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    rows = [
        (
            *(row["scenario"], row["variant"], row["model"] or "-"),
            f"{row['passed']}/{row['passed'] + row['failed']}",
            "{:.0%}-{:.0%}".format(*row["interval"]),
            *(measure(row["seconds"], ".1f"), measure(row["tokens"], ",.0f"), measure(row["cost"], ".4f")),
            ", ".join(f"{row.get(name)} {name}" for name in ("unavailable", "broken") if row.get(name)),
        )
        for row in scores
    ]
    head = ("scenario", "variant", "model", "passed", "95% interval", "seconds", "tokens", "cost", "not counted")
    reasons = dict.fromkeys(
        f"{r['scenario']} ({r['variant']}) {r['outcome']}: {r['reason']}" for r in results if r["reason"]
    )
    return "\n".join([*table([head, *rows]), *(bullet("-", reason) for reason in list(reasons)[:20])])

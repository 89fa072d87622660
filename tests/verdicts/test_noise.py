"""What varies by itself in a text is masked, and nothing else is."""

import datetime
import random
import string
import uuid

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from runopsy_replay.comparing.noise import Likeness, Sample, TextJudge

START = 1_800_000_000


def moment(now):
    return datetime.datetime.fromtimestamp(now, datetime.UTC)


NOISES = {
    "iso": lambda now, draw: moment(now).isoformat(),
    "date": lambda now, draw: moment(now).strftime("%a %b %e %H:%M:%S UTC %Y"),
    "unix": lambda now, draw: str(int(now * 1000)),
    "duration": lambda now, draw: f"({draw.random():.6f} s)",
    "uuid": lambda now, draw: str(uuid.UUID(int=draw.getrandbits(128))),
    "hex": lambda now, draw: f"id={draw.getrandbits(48):012x}",
    "nanoid": lambda now, draw: "".join(draw.choices(string.ascii_letters + string.digits + "_-", k=21)),
    "temporary": lambda now, draw: f"/tmp/tmp.{''.join(draw.choices(string.ascii_letters, k=10))}",
    "pid": lambda now, draw: f"pid {draw.randrange(1 << 22) if now == START else 2}",
}


def likeness(old, expected, new, again=None, **options):
    samples = [Sample(text, START + 60 * n, START + 60 * n + 1) for n, text in enumerate((old, new, expected, again))]
    judge = TextJudge(lambda number: samples[2 + number] if samples[2 + number].text else None, **options)
    return judge.judge(samples[0], samples[1]).likeness


@seed(27)
@settings(max_examples=300, deadline=None)
@given(st.lists(st.lists(st.sampled_from([*NOISES, "total"]), min_size=1, max_size=4), max_size=4), st.integers(0, 999))
def test_an_edit_beside_any_noise_shows_and_noise_alone_does_not(lines, number):
    lines, draw = [*lines, ["iso", "total"]], random.Random(number)
    totals = [(row, column) for row, line in enumerate(lines) for column, it in enumerate(line) if it == "total"]

    def printed(run, edited=None):
        def part(name, place):
            return f"total {42 + (place == edited)}" if name == "total" else NOISES[name](START + 60 * run, draw)

        return "\n".join(" ".join(part(it, (row, n)) for n, it in enumerate(line)) for row, line in enumerate(lines))

    assert likeness(printed(0), printed(2), printed(1), printed(3)) is Likeness.SAME
    assert likeness(printed(0), printed(2), printed(1, draw.choice(totals)), printed(3)) is Likeness.CHANGED


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (("due 2027-03-01", "due 2027-03-01", "due 2029-12-24"), Likeness.CHANGED),
        (("at 2027-01-15T08:00:00Z", "at 2027-01-15T08:02:00Z", "at 2027-01-16T08:01:00Z"), Likeness.CHANGED),
        (("total 42", "total 50", "total 50", "total 50"), Likeness.UNSURE),
        (("due 2027-03-01", "due 2029-12-24", "due 2029-12-24", "due 2029-12-24"), Likeness.UNSURE),
        (("took 0 ms", "took 0 ms", "took 1 ms"), Likeness.UNSURE),
        (("wait 30s", "wait 30s", "wait 60s"), Likeness.CHANGED),
        (("at 12:00:01", None, "at 12:00:09"), Likeness.UNSURE),
        (("total 42", None, "total 43"), Likeness.CHANGED),
    ],
)
def test_what_only_looks_like_noise_is_not_masked(texts, expected):
    assert likeness(*texts) is expected


def test_a_line_that_a_served_tool_printed_is_not_expected():
    old, new = "looking\ntotal 42 at 12:00:01", "total 42 at 12:00:09"
    assert likeness(old, new, new, may_lack_lines=True) is Likeness.SAME
    assert likeness(old, new, new.replace("42", "43"), may_lack_lines=True) is Likeness.CHANGED

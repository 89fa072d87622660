import contextlib
import json
import os
import pty
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runopsy_adapter.importers import sources
from runopsy_adapter.importers.files import FORMATS, import_file
from runopsy_core.errors import RunopsyError
from tests.importers import samples
from tests.importers.samples import SAMPLES, STORY, as_lines, tools


@pytest.mark.parametrize("name", ["openai", "codex", "atif", "genai"])
def test_however_a_file_is_saved_it_is_the_same_run(here, imported, name):
    document = SAMPLES[name][1]
    lines, pretty = as_lines(document), json.dumps(document, indent=2, sort_keys=True)
    forms = [
        document,
        lines,
        pretty,
        "\ufeff\n" + lines.replace("\n", "\r\n\r\n"),
        lines.encode("utf-16"),
        lines.strip(),
    ]
    assert len({imported(form).id for form in forms}) == len(here.store.ids()) == 1


@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_cut_anywhere_gives_what_it_has_with_a_gap(imported, name):
    document = SAMPLES[name][1]
    data = (
        as_lines(document) if name in ("claude-code", "codex") else json.dumps(document, ensure_ascii=False)
    ).encode()
    runs = []
    for end in [*range(1, len(data) - 2, len(data) // 25), len(data) - 2]:
        with contextlib.suppress(RunopsyError):
            runs += [imported(data[:end])] if b"\n" not in data[end - 1 : end + 1] else []
    assert len(runs) > 12 and tools(runs[-1]) == STORY
    for run in runs:
        assert any("cut short" in gap.why for gap in run.gaps)
        for step, (name, args, result) in zip([s for s in run.steps if s.kind == "tool"], STORY, strict=False):
            assert step.name == name and step.args in (args, {"command": name})
            assert step.status == "in_doubt" or step.result in (result, "<result: not kept>")


def test_damaged_lines_are_gaps_even_the_first(imported):
    lines = as_lines(samples.claude_code()).splitlines()
    run = imported("\n".join([lines[0][20:], *lines[:3], "{oops", *lines[3:]]))
    assert (tools(run), [gap.why.split()[1] for gap in run.gaps]) == (STORY, ["1", "5"])


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places(item)


@settings(max_examples=250)
@given(
    st.sampled_from(list(SAMPLES)),
    st.integers(0, 10**6),
    st.sampled_from([None, 1.5, "", "\ud800", [], [1], {}, {"$rr": "ref"}, 10**30]),
)
def test_a_wrong_value_anywhere_is_read_or_refused(imported, name, place, value):
    document = json.loads(json.dumps(SAMPLES[name][1]))
    found = list(places(document))
    box, key = found[place % len(found)]
    box[key] = value
    with contextlib.suppress(RunopsyError):
        run = imported(document)
        assert run.ending and "missing from the store" not in str(samples.essence(run))


@pytest.mark.parametrize(
    "content", ['{"a": 1}', "[]", "", "a,b\n1,2\n", "[1, 2]\n[3]\n", b"\x89PNG\r\n\x1a\n", b"PK\x03\x04"]
)
def test_an_unknown_format_is_refused_with_the_known_ones(here, imported, content):
    with pytest.raises(RunopsyError, match=", ".join(FORMATS)):
        imported(content)
    assert here.store.ids() == []


def test_limits_refuse_before_anything_is_stored(here, imported, monkeypatch):
    lines = as_lines(samples.claude_code())
    for depth in (81, 100_000):
        for text in ("[" * depth + "]" * depth, lines + "[" * depth + "]" * depth):
            with pytest.raises(RunopsyError, match="80 levels"):
                imported(text)
    monkeypatch.setattr(sources, "MAX_BYTES", 1000)
    for text in (json.dumps(samples.atif(), indent=8), lines + json.dumps("x" * 1000)):
        with pytest.raises(RunopsyError, match="the limit"):
            imported(text)
    assert here.store.ids() == []
    assert tools(imported(lines)) == STORY and len(lines) > 1000


def test_a_folder_imports_its_traces_once_and_names_what_it_skips(project):
    project.write("logs/a.json", json.dumps([{"traj": samples.openai()}] * 2))
    project.write("logs/deep/b.JSONL", as_lines(samples.codex()))
    project.write("logs/package.json", '{"name": "x"}')
    done = project.cli("import", "logs", "--json")
    first, again = json.loads(done.stdout), project.json("import", "logs", "logs/a.json")
    assert (first["format"], first["new"], again["new"], again["runs"]) == ("codex,messages", 3, 0, first["runs"])
    assert "package.json" in done.stderr and len(project.json("runs")) == 3
    assert "not in the format atif" in project.cli("import", "logs/a.json", "--format", "ATIF", code=2).stderr


def test_what_a_killed_import_left_is_replaced(here, imported):
    journal = here.store.run_folder(imported(samples.openai()).id) / "journal.jsonl"
    journal.write_bytes(journal.read_bytes()[:600])
    assert tools(imported(samples.openai())) == STORY


def long_transcript(project, calls):
    made = [(f"c{n}", "Read", {"n": n}, f"line {n} " * 2000) for n in range(calls)]
    path = project.folder / f"{calls}.jsonl"
    path.write_text(as_lines(samples.claude_code(samples.anthropic(made))))
    return path


def test_a_transcript_is_never_in_memory_whole(here, imported):
    imported(samples.claude_code())
    path, advances = long_transcript(here, 400), []
    tracemalloc.start()
    import_file(here.store, path, advance=advances.append)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 2
    assert len(advances) > 10 and sum(advances) == pytest.approx(path.stat().st_size)


def test_a_terminal_shows_a_progress_bar(project):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "runopsy_replay", "import", long_transcript(project, 20)]
    with subprocess.Popen(command, cwd=project.folder, env={**project.env, "TERM": "xterm"}, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0 and b"Importing" in shown and b"100%" in shown

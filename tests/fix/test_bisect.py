import json
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runopsy_replay.fix.bisection import search_back
from tests.fix.repositories import SHELL_REPRO, History, linear, tangled

GREP = "grep -q right value"


def bisect(project, command, *words, code=0):
    return project.json("fix", "It is wrong", "--repro-cmd", command, "--until", "bisect", "--yes", *words, code=code)


def small(project, **options):
    return linear(project.folder, {"value": "right"}, {"value": "wrong"}, **options)


def test_finds_what_git_bisect_run_finds_in_no_more_probes(project, tmp_path):
    planted = 43
    ids, _ = tangled(project.folder, planted)
    (tmp_path / "count").mkdir()
    log, script = tmp_path / "count/log", tmp_path / "repro.sh"
    script.write_text(f"cat counter >> {log}; echo >> {log}\n{SHELL_REPRO}")

    found = bisect(project, f"sh {script}", "--allow-path", log.parent)

    assert (found["status"], found["first_bad_commit"]) == ("ok", ids[planted])
    assert (found["location"], found["patch"]) == (None, None)
    ours = len(log.read_text().splitlines())
    around = len(re.findall("^# (?:search|recheck):", open(found["files"]["bisect.log"]).read(), re.M))  # noqa: SIM115
    assert ours == found["probes"] + 1 and around <= 5 + 4
    assert ids[planted] in project.git("bisect", "replay", found["files"]["bisect.log"])
    project.git("bisect", "reset")
    log.unlink()
    project.git("bisect", "start", "HEAD", ids[0])
    assert f"{ids[planted]} is the first" in project.git("bisect", "run", "sh", script)
    assert ours <= len(log.read_text().splitlines()) + 1 + around


@pytest.mark.parametrize("how", ["committed last", "absolute", "above", "unsandboxed"])
def test_the_repro_script_is_at_every_commit(project, how):
    _, planted = small(project, before=0, after=1)
    name = "../check.sh" if how in ("above", "unsandboxed") else "check.sh"
    project.write(name, GREP)
    if how == "committed last":
        project.git("add", name)
        project.git("commit", "-m", "Add a check")
    words = ["--isolation", "guard"] if how == "unsandboxed" else []
    found = bisect(project, f"sh {project.folder / name if how == 'absolute' else name}", *words)
    assert found["first_bad_commit"] == planted


def test_the_program_that_the_command_names_is_each_commits_own_and_unloadable_commits_are_skipped(project):
    history = History(project.folder)
    for text in ["pass", "pass", "def (", "import gone", "pass", "assert 0", "def (", "assert 0, 1"]:
        history.commit("change", {"app.py": text})
    ids = history.finish()
    assert bisect(project, "python -S app.py")["first_bad_commit"] == ids[5]


def test_a_merge_of_two_good_sides_can_be_the_culprit(project):
    history = History(project.folder)
    start = history.commit("start", {"value": "right"})
    sides = [history.commit(name, {name: ""}, [start]) for name in "ab"]
    history.commit("merge", {"value": "wrong"}, sides)
    ids = history.finish()
    assert bisect(project, GREP)["first_bad_commit"] == ids[3]


def test_only_set_up_has_the_network_and_no_command_has_a_key(keyed):
    _, planted = small(keyed, before=0, after=0)
    fetch = "import os, sys, urllib.request as u\nu.urlopen(os.environ['WORLD'] + '/' + sys.argv[1] + os.environ.get('OPENAI_API_KEY', ''))"
    script = keyed.write("../fetch.py", fetch)
    found = bisect(
        keyed,
        f"python -S {script} repro 2>&-; grep -q right built",
        "--setup-cmd",
        f"python -S {script} setup",
        "--build-cmd",
        "cp value built",
    )
    assert found["first_bad_commit"] == planted
    assert set(keyed.world.requests) == {("GET", "/setup")}


def test_installed_packages_are_lent_and_a_subfolder_is_kept(project):
    _, planted = linear(project.folder, {"app/value": "right"}, {"app/value": "wrong"})
    project.write("node_modules/tool/run.sh", GREP)
    words = ("fix", "wrong", "--repro-cmd", "sh ../node_modules/tool/run.sh", "--until", "bisect", "-y", "--json")
    assert json.loads(project.cli(*words, cwd=project.folder / "app").stdout)["first_bad_commit"] == planted


def test_a_flaky_test_is_reported(project, tmp_path):
    small(project)
    (tmp_path / "seen").mkdir()
    flaky = f"echo >> {tmp_path}/seen/n; test $(($(wc -l < {tmp_path}/seen/n) % 3)) = 0"
    found = bisect(project, flaky, "--allow-path", tmp_path / "seen", code=1)
    assert (found["status"], found["first_bad_commit"]) == ("flaky", None)


def test_it_does_not_guess(project):
    ids, planted = small(project)
    hidden = bisect(project, f"grep -q 2 notes && {GREP} && exit 125; {GREP}", code=1)
    assert (hidden["status"], hidden["first_bad_commit"]) == ("no_convergence", None)
    assert sorted(hidden["suspects"]) == sorted([ids[3], planted])
    assert "first commit too" in bisect(project, "exit 1", code=1)["message"]
    assert bisect(project, "exit 0", code=1)["status"] == "not_reproduced"
    assert "last 2" in bisect(project, GREP, "--max-commits", "2", code=1)["message"]
    assert "--good is not good" in bisect(project, GREP, "--good", "HEAD~2", code=1)["message"]
    assert bisect(project, GREP, "--good", ids[0])["first_bad_commit"] == planted


def test_a_hang_is_a_bug_too(project):
    _, planted = small(project, before=0, after=0)
    project.write("runopsy.toml", "[fix]\nrechecks = 1\nrepro_timeout = 1.5\n")
    assert bisect(project, f"{GREP} || sleep 60")["first_bad_commit"] == planted


def test_a_shallow_clone_is_refused(project, tmp_path):
    small(project)
    project.git("clone", "--depth=2", f"file://{project.folder}", tmp_path / "shallow")
    done = project.cli("fix", "wrong", "--repro-cmd", GREP, "--yes", cwd=tmp_path / "shallow", code=3)
    assert "git fetch --unshallow" in done.stderr


def test_nothing_runs_before_approval(project):
    small(project)
    done = project.cli("fix", "wrong", "--repro-cmd", GREP, "--setup-cmd", "make deps", code=3)
    assert GREP in done.stdout and "`make deps` in each worktree, WITH network" in done.stdout
    assert not os.path.exists(project.folder / ".runopsy")


@pytest.mark.parametrize(
    ("words", "settings", "said"),
    [
        (["report.md"], "", "no file report.md"),
        (["wrong"], "", "OPENAI_API_KEY"),
        (["0123456789ab"], "", "no run"),
        (["wrong", "--repro-cmd", "nonesuch"], "", "nonesuch: not found"),
        (["wrong", "--repro-cmd", GREP, "--good", "v9"], "", "no commit 'v9'"),
        (["wrong", "--repro-cmd", GREP, "--from", "fix"], "", "needs the result of bisect"),
        (["wrong"], "[fix]\ncandidates = 0", "`candidates` in [fix] is 0"),
    ],
)
def test_bad_input_gets_one_sentence(project, words, settings, said):
    small(project)
    project.write("runopsy.toml", settings)
    done = project.cli("fix", *words, "--yes", code=2)
    assert said in done.stderr.splitlines()[-1] and "Traceback" not in done.stderr


@given(st.data(), st.integers(2, 2000))
def test_the_search_finds_a_good_commit_between_bad_ones_and_a_past_that_cannot_be_tested(data, count):
    first_good = data.draw(st.integers(1, count - 1))
    first_untestable, asked = data.draw(st.integers(first_good + 1, count)), []

    def verdict(index):
        asked.append(index)
        return "bad" if index < first_good else "good" if index < first_untestable else "skip"

    bad, good = search_back(count, verdict)
    assert bad < first_good <= good < first_untestable
    assert len(asked) == len(set(asked)) <= 2 * count.bit_length()


def test_the_search_finds_good_commits_that_its_strides_leapt():
    bad, good = search_back(200, lambda index: "good" if 80 <= index < 110 else "bad")
    assert bad < 80 <= good < 110

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runopsy_core.secrets.redaction import Redactor
from runopsy_replay.asking.credentials import find_access
from runopsy_replay.fix import cheating, outputs
from runopsy_replay.fix.clone import Clone
from runopsy_replay.fix.edits import Malformed, apply_edits
from tests.fix.repositories import History


@pytest.mark.parametrize(
    ("path", "old", "new", "allowed"),
    [
        ("src/contest.py", "a", "b", True),
        ("src/latest.js", "a", "b", True),
        ("tests/test_new.py", None, "b", True),
        ("package.json", '{"version": "1"}', '{"version": "2"}', True),
        ("package.json", '{"scripts": {"test": "jest"}}', '{"scripts": {"test": "true"}}', False),
        ("pyproject.toml", "", "[tool.pytest.ini_options]\naddopts = '-k nothing'", False),
        ("conftest.py", None, "collect_ignore = ['tests']", False),
        ("pytest.py", None, "", False),
        ("pkg/shop_test.go", "a", "b", False),
        ("src/ShopTest.java", "a", "b", False),
        ("check.sh", "a", "b", False),
        ("shop.py", "", "if 'pytest' in sys.modules: pass", False),
        ("shop.py", "", "if sys.argv[0] == 'test_total.py': pass", False),
    ],
)
def test_what_a_candidate_may_change(path, old, new, allowed):
    assert (cheating.objection(path, old, new, ["check.sh"], ["test_total.py"]) is None) == allowed


def test_gate_b_reads_real_pytest_output(tmp_path):
    def suite(new_passes, *flags):
        (tmp_path / "test_it.py").write_text(f"def test_known(): assert 0\ndef test_new(): assert {new_passes}\n")
        argv = [sys.executable, "-B", "-m", "pytest", "-q", *flags]
        done = subprocess.run(
            argv, cwd=tmp_path, capture_output=True, text=True, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        )
        return {"exit_code": done.returncode, "timed_out": False, **outputs.read_suite(outputs.readable(done.stdout))}

    before, cut_short = suite(1), suite(0, "-x")
    assert outputs.suite_objection(before, before) is None
    assert "test_it.py::test_new" in outputs.suite_objection(before, suite(0))
    assert "does not list every failure" in outputs.suite_objection(cut_short, cut_short)


def test_a_failing_suite_that_names_nothing_proves_nothing():
    silent = {"exit_code": 1, "timed_out": False, **outputs.read_suite("something went wrong")}
    assert outputs.suite_objection(silent, silent)
    assert outputs.suite_objection(silent, {**silent, "exit_code": 0}) is None


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("edits")
    (folder / "origin").mkdir()
    history = History(folder / "origin")
    history.commit("start", {"unix": "a\nb\nb\n", "dos é": "a\r\nb\r\n", "src/bare": "a"})
    history.finish()
    return Clone(str(folder / "origin"), folder / "clone")


@settings(max_examples=15)
@given(st.sampled_from(["unix", "dos é", "src/bare", "new/file"]), st.text(min_size=2))
def test_git_apply_takes_every_patch(clone, path, text):
    changed = apply_edits(clone, "HEAD", [[path, "" if path == "new/file" else "a", text]])[path]
    patch, origin = clone.patch("HEAD", {path: changed.entry}), clone.path.parent / "origin"
    subprocess.run(["git", "apply"], cwd=origin, input=patch, check=True, capture_output=True)
    assert (origin / path).read_bytes() == changed.new.encode()
    subprocess.run(["git", "apply", "-R"], cwd=origin, input=patch, check=True, capture_output=True)


def test_an_edit_keeps_a_files_line_ends(clone):
    assert apply_edits(clone, "HEAD", [["dos é", "a\nb", "a\nc"]])["dos é"].new == "a\r\nc\r\n"


@pytest.mark.parametrize(
    "edit",
    [
        *([path, "", "x"] for path in ("/etc/x", "a/../../x", ".GIT/config", "src", "unix/x", "")),
        *(["unix", "b", "c"], ["unix", "z", "c"], ["unix", "a", "a"], ["unix", "a", "[REDACTED]"]),
    ],
)
def test_malformed_edits(clone, edit):
    with pytest.raises(Malformed):
        apply_edits(clone, "HEAD", [edit])


def test_credentials_are_taken_in_order(tmp_path, monkeypatch):
    order = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AI_GATEWAY_API_KEY", "VERCEL_OIDC_TOKEN"]
    monkeypatch.setattr("os.environ", environment := {"PATH": str(tmp_path), **dict.fromkeys(order, "stand-in")})
    (tmp_path / ".env.runopsy").write_text("\ufeffOPENAI_BASE_URL=http://127.0.0.1:1/v1\r\n")
    assert find_access(tmp_path, "", Redactor()).url == "https://api.openai.com/v1"
    assert find_access(tmp_path, "claude-x", Redactor()).setting == "ANTHROPIC_API_KEY"
    for setting in order:
        assert f"with {setting} from the environment" in str(find_access(tmp_path, "", Redactor()))
        del environment[setting]
    assert find_access(tmp_path, "", Redactor()) is None

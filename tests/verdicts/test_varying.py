"""What `runopsy.toml` says is new in every run does not end a replay, and a divergence offers the line."""

import re

import pytest

from runopsy_core.run.identity import first_difference
from runopsy_replay.routing.steadying import Varying, with_offer
from tests.support import programs

PROGRAMS = {
    "python": """
import json, os, urllib.request
for text in (f"You are worker {os.getpid()}.", "Go on."):
    body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": text}]}).encode()
    urllib.request.urlopen(urllib.request.Request(os.environ["WORLD"] + "/v1/chat/completions", body, {"Content-Type": "application/json"}))
""",
    "bash": """
for text in "You are worker $$." "Go on."; do
  curl -s -o /dev/null -H 'Content-Type: application/json' "$WORLD/v1/chat/completions" \\
    -d "{\\"model\\": \\"gpt-4o\\", \\"messages\\": [{\\"role\\": \\"user\\", \\"content\\": \\"$text\\"}]}"
done
""",
}


@pytest.mark.parametrize("language", PROGRAMS)
def test_the_offered_line_makes_a_run_forkable(project, sandboxed, language):
    programs.require_program(language)
    project.world.brain = lambda request: "Done."
    project.write("agent", PROGRAMS[language])
    project.cli("record", "--", language, "agent")
    line = re.search("`(.*)` under", project.json("verify", "last", code=1)["divergence"]["reason"])[1]
    assert line == r"varies = ['worker \d+']"
    project.write("runopsy.toml", f"[replay]\n{line}")
    assert project.json("verify", "last")["status"] == "ok"
    assert project.fork("--at", 2, "--resample").status == "ok"
    project.write("runopsy.toml", "[replay]\nvaries = ['(']")
    assert "is not valid" in project.cli("verify", "last", code=2).stderr


@pytest.mark.parametrize(
    ("old", "new"),
    [({"pid": 1}, {"pid": 22}), ({"run": "a1"}, {"run": "b7"}), ("it's (1)", "it's (22)"), ("7 is\nit", "8 is\nit")],
)
def test_an_offered_pattern_masks_the_difference(old, new):
    varying = Varying(re.findall(r"\['(.*)'\]", with_offer(first_difference(old, new))))
    assert varying.tree(old) == varying.tree(new)


def test_another_amount_gets_no_offer():
    assert with_offer(first_difference({"cents": 1}, {"cents": 2})) == "cents: 1 -> 2"

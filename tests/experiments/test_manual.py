import re
import sys

from tests.experiments.agents import SUPPORT, brain
from tests.support.project import REPOSITORY


def test_the_examples_of_the_manual(project, world):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (REPOSITORY / "docs/experiments.md").read_text(), re.DOTALL))
    world.brain = brain
    project.record(SUPPORT)
    world.reads["/orders/42"] = {"status": "shipped"}
    printed = project.run("sh", "-ec", blocks["sh"]).stdout
    assert "(lookup_order): helps" in printed and "found step 2" in printed
    assert project.run(sys.executable, "-c", blocks["python"]).stdout.split() == ["helps", "2"]

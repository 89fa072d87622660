"""For a coding agent, today's code is its instruction files. Its task stays as it was recorded."""

from tests.agents.test_coding_agents import CLIS, record, shop, user

__all__ = ["user"]


def test_verify_takes_todays_instructions_and_the_recorded_task(user):
    project, cli = user("claude"), CLIS["claude"]
    project.write("CLAUDE.md", "Be kind.\n")
    project.world.brain = shop(cli, project.world.url)
    run = record(project, cli.argv)
    project.write("order.txt", "order 42 is damaged\n")
    assert project.json("verify", run.id)["status"] == "ok"
    project.write("CLAUDE.md", "Be firm.\n")
    assert "firm" in project.json("verify", run.id, code=1)["divergence"]["reason"]

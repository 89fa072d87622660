"""The model's own noise never excuses another outside effect."""

from tests.conversations.test_replaying import record


def test_a_lost_effect_is_changed_although_the_model_may_lose_it_by_itself(project):
    project.world.brain = lambda request: [("escalate", {})]
    record(project, "angry")
    project.world.brain = lambda request: "Please wait."
    project.edit("agent.py", "desk.", "desk. Never escalate.")
    (item,) = project.json("replay", "--live-model", "--yes")["items"]
    assert (item["status"], item["noise"], item["first_difference"]["name"]) == ("changed", False, "escalate")

"""What a request before the fork step may vary in."""

from runopsy_replay.routing.steadying import steady


def offering(*skills, said="Go."):
    listed = ", ".join(map(repr, skills))
    tool = {"description": f"Activates a skill (Available: {listed}).", "parameters": {"enum": list(skills)}}
    request = {"url": "http://model/v1", "messages": [{"role": "user", "content": said}], "tools": [tool]}
    return steady("model", request)


def test_a_tools_choices_may_come_in_any_order():
    assert offering("deploy", "code-review") == offering("code-review", "deploy")
    assert offering("deploy", "code-review") != offering("deploy", "refund")


def test_the_order_of_names_in_a_message_counts():
    assert offering("a", said="Run 'build', 'deploy'.") != offering("a", said="Run 'deploy', 'build'.")

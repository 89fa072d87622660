def tools(run):
    """Each tool step as `parent/name`."""
    steps = (step for step in run.steps if step.kind == "tool" and not step.name.startswith("mcp:"))
    return [f"{run.step(step.parent).name}/{step.name}" if step.parent else step.name for step in steps]


def named(run, name):
    return next(step for step in run.steps if step.name == name)


def record(project, source, *words, gaps=0):
    project.agent(source)
    project.cli("record", "--", "python", "agent.py", *words)
    run = project.load()
    assert len(run.gaps) == gaps, run.gaps
    return run


LOOKUP = [("lookup_order", {"order_id": "42"})]


def charge(cents):
    return [("charge_card", {"order_id": "42", "cents": cents})]

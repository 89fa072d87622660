from work import asker, openai_client, shop

import runopsy_replay as rr

CALLS = 2000


def tool(function):
    effect = {"write_note": "write", "charge_card": "external"}.get(function.__name__, "read")
    return rr.tool(effect=effect)(function)


def record(work):
    rr.agent(lambda: work(asker(openai_client()), tool))()


def survived():
    return sum(step.parent is None for step in rr.load("last").steps)


@rr.agent(workspace=".")
def agent():
    return shop(asker(openai_client()), tool)


def record_and_fork():
    agent()
    rr.execute(rr.plan("last", at=1, change=rr.Result("other")).approve())

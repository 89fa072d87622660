"""LangGraph's checkpoints, through its functional interface, which keeps each task's result and no request."""

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint, task
from work import asker, openai_client, shop

CALLS = 50
THREAD = {"configurable": {"thread_id": "work"}}


def tool(function):
    return lambda *args, **options: task(function)(*args, **options).result()


def graph(saver, work):
    return entrypoint(saver)(lambda _: work(tool(asker(openai_client())), tool) and None)


def record(work):
    with SqliteSaver.from_conn_string("checkpoints.db") as saver:
        graph(saver, work).invoke("start", THREAD, durability="sync")


def survived():
    with SqliteSaver.from_conn_string("checkpoints.db") as saver:
        return len(saver.get_tuple(THREAD).pending_writes)


def record_and_fork():
    with SqliteSaver.from_conn_string("checkpoints.db") as saver:
        agent = graph(saver, shop)
        agent.invoke("start", THREAD)
        first = list(agent.get_state_history(THREAD))[-1]
        agent.invoke("other", first.config)

"""It keeps each step's result, and no request."""

from dbos import DBOS
from work import asker, openai_client, shop

CALLS = 20


def launch(work):
    DBOS(config={"name": "work", "system_database_url": "sqlite:///dbos.db", "run_admin_server": False})

    def tool(function):
        return lambda *args, **options: DBOS.run_step({"name": function.__name__}, function, *args, **options)

    @DBOS.workflow()
    def agent():
        work(tool(asker(openai_client())), tool)

    DBOS.launch()
    return agent


def record(work):
    launch(work)()
    DBOS.destroy()


def survived():
    import sqlite3

    return sqlite3.connect("dbos.db").execute("select count(*) from operation_outputs").fetchone()[0]


def record_and_fork():
    launch(shop)()
    DBOS.fork_workflow(DBOS.list_workflows()[0].workflow_id, 1).get_result()
    DBOS.destroy()

"""An agent that makes a run of any length, for the pages and the app to show."""

import runopsy_replay as rr


@rr.tool(effect="read")
def read(number):
    return {"number": number, "text": f"row {number} of a table\n" * 10}


@rr.agent
def reader(steps):
    for number in range(steps):
        read(number)

"""A header that names an account or a range is part of a request. A date, a trace id or a token is not."""

REFUND = """
import email.utils, secrets, httpx

@rr.tool(effect="read")
def get_account():
    return {"name": "shop-a", "note": ""}

@rr.agent
def main():
    fresh = {
        "Date": email.utils.formatdate(), "X-Sent": str(time.time()), "traceparent": secrets.token_hex(),
        "X-Request-Id": secrets.token_hex(), "Authorization": f"Bearer {secrets.token_hex()}",
    }
    httpx.get(URL + "/orders", headers={"Range": "bytes=0-3"}, verify=False)
    httpx.post(URL + "/charges", json={"cents": 5}, headers={"X-Account": get_account()["name"], **fresh}, verify=False)
"""


def test_only_headers_that_change_the_request_count(project):
    run = project.record(REFUND)
    same = project.fork("--at", "2", "--result", '{"name": "shop-a", "note": "new"}', run=run.id)
    assert same.steps[-1].source == "reused"
    other = project.fork("--at", "2", "--result", '{"name": "shop-b"}', run=run.id, code=3)
    assert other.steps[-1].status == "held"
    project.edit("agent.py", "0-3", "8-11")
    assert project.json("verify", run.id, code=1)["divergence"]["field"] == "headers.range"

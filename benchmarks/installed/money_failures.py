"""Each failure: a file, a function, the planted line, and then the request."""

import re

SERVER = "gunicorn -w 2 -b fd://{}"
WEB, API = "ihatemoney/web.py", "ihatemoney/api/common.py"
LOGIN = {"id": "trip", "password": "correct horse 9"}
FAILURES = [
    (WEB, "list_bills", "paginated_bills.items[1]", "/trip/"),
    (WEB, "statistics", "1 / (len(g.project.members) - 2)", "/trip/statistics"),
    (WEB, "settle_bill", "g.project.get_transactions_to_settle_bill()[0]['payer']", "/trip/settle_bills"),
    (WEB, "edit_bill", "float(bill.what)", "/trip/edit/1"),
    (
        "ihatemoney/forms.py",
        "MemberForm.save",
        "project.members[5]",
        "/trip/members/add",
        {"name": "Ines", "weight": 1},
    ),
    (WEB, "set_authorized_project", "project.members[0].weight.upper()", "/authenticate", LOGIN),
    (API, "BillsHandler.get", "project.get_bills().first().owers[2]", "/api/projects/trip/bills"),
]


def send(client, url, path, form=None):
    if path.startswith("/api"):
        return client.get(url + path, auth=tuple(LOGIN.values()))
    token = re.search(r'name="csrf_token"[^>]*value="([^"]+)"', client.get(f"{url}/authenticate").text)[1]

    def post(path, form):
        return client.post(url + path, {**form, "csrf_token": token}, allow_redirects=False)

    if form is not LOGIN:
        post("/authenticate", LOGIN)
    return post(path, form) if form else client.get(url + path)

"""Each failure: a file, a function, the planted line, and then the request."""

SERVER = "gunicorn -w 2 --preload -b fd://{}"
VIEWS = "wiki/views/article.py"
LOGIN = {"username": "maria", "password": "correct horse 9"}
FAILURES = [
    (VIEWS, "ArticleView.get_context_data", "self.article.owner.email", "/holidays/"),
    (VIEWS, "History.get_queryset", "self.article.articlerevision_set.all()[1]", "/holidays/_history/"),
    (VIEWS, "Dir.get_queryset", "self.urlpath.get_children()[5]", "/_dir/"),
    (VIEWS, "Settings.get_context_data", "self.article.group.name", "/holidays/_settings/"),
    (
        VIEWS,
        "Edit.form_valid",
        "int(revision.user_message)",
        "/holidays/_edit/",
        {"title": "Rest", "content": "July", "summary": "moved", "current_revision": 2, "save": 1},
    ),
    (
        VIEWS,
        "Create.get_success_url",
        "self.newpath.parent.parent.slug",
        "/_create/",
        {"title": "Pay", "slug": "pay", "content": "Monthly"},
    ),
    ("wiki/views/accounts.py", "Login.form_valid", "self.request.user.groups.get()", "/_accounts/login/", LOGIN),
]


def send(client, url, path, form=None):
    def post(path, form):
        form = {**form, "csrfmiddlewaretoken": client.cookies["csrftoken"]}
        return client.post(url + path, form, allow_redirects=False)

    client.get(f"{url}/_accounts/login/")
    if form is not LOGIN:
        post("/_accounts/login/", LOGIN)
    return post(path, form) if form else client.get(url + path)

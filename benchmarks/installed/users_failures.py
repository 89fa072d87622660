"""Each failure: a file, a function, the planted line, and then the request."""

SERVER = "uvicorn --fd {}"
MANAGER, EMAIL = "fastapi_users/manager.py", "maria.okafor@example.org"
FAILURES = [
    ("fastapi_users/router/users.py", "me", "1 / user.is_superuser", "GET", "/users/me", None),
    (MANAGER, "BaseUserManager.authenticate", "user.last_login", "POST", "/login", None),
    (
        MANAGER,
        "BaseUserManager.create",
        "created_user.email.split('+')[1]",
        "POST",
        "/register",
        {"email": "jonas.berg@example.org", "password": "another horse 4"},
    ),
    (MANAGER, "BaseUserManager.forgot_password", "int(user.email)", "POST", "/forgot-password", {"email": EMAIL}),
    (
        MANAGER,
        "BaseUserManager.request_verify",
        "{True: 1}[user.is_verified]",
        "POST",
        "/request-verify-token",
        {"email": EMAIL},
    ),
    (
        MANAGER,
        "BaseUserManager.update",
        "updated_user_data['name']",
        "PATCH",
        "/users/me",
        {"email": "maria.berg@example.org"},
    ),
]


def send(client, url, method, path, body):
    login = client.post(f"{url}/login", {"username": EMAIL, "password": "correct horse 9"})
    if path == "/login":
        return login
    return client.request(
        method, url + path, json=body, headers={"authorization": f"Bearer {login.json()['access_token']}"}
    )

"""Flask, with a handler for every exception."""

import os
import secrets

import bugs
import flask
import shops

import runopsy_replay as rr

shop, app = shops.shop_for(os.environ["DRIVER"]), flask.Flask(__name__)
app.secret_key = os.environ.get("SECRET_KEY", "the checkout's own key")
app.wsgi_app = rr.CaptureWSGI(app.wsgi_app, rr.Capture("bundles", settings=["DRIVER", "SIGN_IN"]))
app.register_error_handler(Exception, lambda error: ({"error": "sorry"}, 500))


@app.post("/login")
def login():
    flask.session.update(user=1, email=flask.request.json["email"])
    shop.cache.set(f"token:{(token := secrets.token_hex(16))}", 1)
    return {"token": token}


@app.post("/bugs/<name>")
def serve(name):
    if os.environ["SIGN_IN"] == "token":
        user = shop.cache.get(f"token:{flask.request.authorization.token}")
    else:
        user = flask.session.get("user")
    if user is None:
        return "", 401
    return {"result": bugs.run(name, shop, int(user), flask.request.json)}

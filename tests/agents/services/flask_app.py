"""A WSGI application that turns away whoever has no signed session."""

import jobs
from flask import Flask, request, session

app = Flask(__name__)
app.secret_key = "only-for-tests"


@app.get("/health")
def health():
    session["seen"] = True
    return "ok"


@app.post("/chat")
def chat():
    if not session.get("seen"):
        return "sign in", 401
    return {"answer": jobs.support(request.json["user"], request.json["text"])}

"""A server that makes its application under the main guard, from its arguments: python own_main.py GREETING"""

import os
import sys

import jobs
import uvicorn
from fastapi import FastAPI


def serve(greeting):
    app = FastAPI()
    app.get("/health")(lambda: "ok")

    @app.post("/chat")
    def chat(turn: dict):
        return f"{greeting} {jobs.support(turn['user'], turn['text'])}"

    uvicorn.run(app, port=int(os.environ["PORT"]))


if __name__ == "__main__":
    serve(sys.argv[1])

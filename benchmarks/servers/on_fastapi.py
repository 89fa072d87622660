"""FastAPI, with handlers that turn exceptions into responses."""

import contextlib
import os
import time

import bugs
import fastapi
import jwt
import shops
from fastapi.security import HTTPBasic
from starlette.middleware.sessions import SessionMiddleware
from werkzeug.security import check_password_hash

import runopsy_replay as rr

shop, KEY = shops.shop_for(os.environ["DRIVER"]), os.environ.get("SECRET_KEY", "the checkout's own key, long enough")


@contextlib.asynccontextmanager
async def lifespan(app):
    if hasattr(shop, "open"):
        await shop.open()
    yield
    if hasattr(shop, "close"):
        await shop.close()


app = fastapi.FastAPI(lifespan=lifespan)
app.add_middleware(SessionMiddleware, secret_key=KEY)
app.add_middleware(rr.CaptureASGI, capture=rr.Capture("bundles", settings=["DRIVER", "SIGN_IN"]))
for kind in (ArithmeticError, LookupError):
    app.add_exception_handler(kind, lambda request, error: fastapi.responses.JSONResponse({"error": "sorry"}, 500))


async def signed_in(request: fastapi.Request):
    if os.environ["SIGN_IN"] == "password":
        given = await HTTPBasic()(request)
        user, hashed = await shop.password_hash(given.username)
        if check_password_hash(hashed, given.password):
            return user
    elif os.environ["SIGN_IN"] == "jwt":
        with contextlib.suppress(jwt.InvalidTokenError):
            return int(jwt.decode(request.headers["authorization"].split()[1], KEY, ["HS256"])["sub"])
    elif "user" in request.session:
        return request.session["user"]
    raise fastapi.HTTPException(401)


@app.post("/login")
async def login(request: fastapi.Request, body: dict):
    request.session.update(user=1, email=body["email"])
    return {"token": jwt.encode({"sub": "1", "email": body["email"], "exp": int(time.time()) + 20}, KEY)}


@app.post("/bugs/{name}")
async def serve(name: str, body: dict, user=fastapi.Depends(signed_in)):  # noqa: B008
    try:
        return await getattr(bugs, name)(shop, user, body)
    except TypeError as error:
        raise fastapi.HTTPException(500, "sorry") from error

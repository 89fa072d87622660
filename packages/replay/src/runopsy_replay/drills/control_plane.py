"""The HTTP routes with which an operator makes, follows and ends sessions."""

import hmac
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any, TypedDict

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from runopsy_core.errors import Refused, RunopsyError, describe_os_error
from runopsy_replay.drills.hosting import TOKEN_VARIABLE
from runopsy_replay.drills.records import DrillSession
from runopsy_replay.drills.sessions import ENDED_BY_OPERATOR, Sessions
from runopsy_replay.drills.ssh_endpoint import read_public_key

_MAX_BODY_BYTES = 64 << 10
_ONE_LINE = r"^[^\x00-\x1f]*$"


class Endpoint(TypedDict):
    host: str
    port: int
    host_key: str


class _Wanted(BaseModel):
    # A misspelt `ttl_seconds` would silently leave a key open for longer.
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    scenario: str = Field(min_length=1, max_length=1000, pattern=_ONE_LINE)
    public_key: str
    ttl_seconds: float | None = Field(None, gt=0)
    variant: str | None = None
    trainee: str | None = Field(None, max_length=200, pattern=_ONE_LINE)


class ControlPlane:
    def __init__(self, sessions: Sessions, token: str, endpoint: Endpoint) -> None:
        self._sessions, self._token, self._endpoint = sessions, token.encode(errors="surrogateescape"), endpoint
        self.app = Starlette(
            routes=[
                Route("/v1/sessions", self._create, methods=["POST"]),
                Route("/v1/sessions", self._list),
                Route("/v1/sessions/{id}", self._read),
                Route("/v1/sessions/{id}", self._delete, methods=["DELETE"]),
                Route("/v1/sessions/{id}/transcript", self._transcript),
                Route("/v1/sessions/{id}/expire", self._expire, methods=["POST"]),
            ],
            middleware=[Middleware(BaseHTTPMiddleware, dispatch=self._demand_token)],
            exception_handlers=dict.fromkeys((HTTPException, RunopsyError, OSError), _explain),
        )

    async def _demand_token(self, request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode("latin-1"), self._token):
            return await proceed(request)
        refusal = _error(401, f"Send the server's {TOKEN_VARIABLE} as a bearer token.")
        refusal.headers["WWW-Authenticate"] = "Bearer"
        return refusal

    def _document(self, session: DrillSession) -> dict[str, Any]:
        private = {"version", "folder", "public_key"}
        return session.model_dump(mode="json", exclude=private) | {"ssh": {**self._endpoint, "user": session.id}}

    def _named(self, request: Request) -> DrillSession:
        if session := self._sessions.by_id.get(request.path_params["id"]):
            return session
        raise HTTPException(404, "There is no such session; GET /v1/sessions lists them.")

    async def _create(self, request: Request) -> Response:
        wanted = await _read_wanted(request)
        key = read_public_key(wanted.public_key)
        session = await self._sessions.create(wanted.scenario, wanted.variant, key, wanted.ttl_seconds, wanted.trainee)
        return JSONResponse(self._document(session), 201)

    async def _list(self, request: Request) -> Response:
        sessions = sorted(self._sessions.by_id.values(), key=lambda session: session.created_at)
        return JSONResponse({"sessions": [self._document(session) for session in sessions]})

    async def _read(self, request: Request) -> Response:
        return JSONResponse(self._document(self._named(request)))

    async def _transcript(self, request: Request) -> Response:
        cast = self._sessions.transcript(self._named(request))
        return Response(cast, media_type="application/x-asciicast", headers={"X-Content-Type-Options": "nosniff"})

    async def _expire(self, request: Request) -> Response:
        await self._sessions.end(session := self._named(request), ENDED_BY_OPERATOR)
        return JSONResponse(self._document(session))

    async def _delete(self, request: Request) -> Response:
        await self._sessions.delete(self._named(request))
        return Response(status_code=204)


async def _read_wanted(request: Request) -> _Wanted:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MAX_BODY_BYTES:
            raise HTTPException(413, f"The request is over {_MAX_BODY_BYTES >> 10} KiB; send only one public key.")
    try:
        return _Wanted.model_validate_json(body.decode("utf-8-sig", "replace"))
    except ValidationError as error:
        first = error.errors()[0]
        place = f"`{first['loc'][0]}`" if first["loc"] else "The body"
        fields = ", ".join(_Wanted.model_fields)
        raise RunopsyError(f"{place} is wrong ({first['msg']}); send a JSON object with {fields}.") from None


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _error(error.status_code, error.detail)
    if isinstance(error, OSError):
        return _error(500, f"{describe_os_error(error)}; put that right on the server and try again.")
    return _error(429 if isinstance(error, Refused) else 400, str(error))


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": {"code": HTTPStatus(status).name.lower(), "message": message}}, status)

"""Signs a request again when a fork has changed it. AWS's signature covers the URL and the body.

The signer that made the first signature makes the second, so the credentials are the program's own.
"""

import functools
import sys
from collections import deque
from typing import Any

from runopsy_adapter import calls
from runopsy_core.errors import RunopsyError

_SCHEME = "AWS4-"
_SIGNERS = ("SigV4Auth", "CrtSigV4Auth", "CrtSigV4AsymAuth")
_MADE_ANEW = ("host", "content-length", "transfer-encoding", "content-encoding", "x-amz-content-sha256")
_recent: deque[tuple[str, Any]] = deque(maxlen=256)
"""Each `Authorization` header, and what made it."""


def patch(auth: Any) -> None:
    for name in _SIGNERS:
        if signer_class := vars(auth).get(name):
            signer_class.add_auth = _remembering(signer_class.add_auth)


def _remembering(add_auth: Any) -> Any:
    @functools.wraps(add_auth)
    def add_auth_in_run(signer: Any, request: Any) -> Any:
        result = add_auth(signer, request)
        context = calls.current()
        if context and context.handler and context.handler.replaying:
            _recent.append((request.headers.get("Authorization", ""), signer))
        return result

    return add_auth_in_run


def signature_for(method: str, url: str, headers: dict[str, str], body: bytes) -> dict[str, str]:
    """The headers that sign a changed request; none if it was not signed. Names are in lower case."""
    old = headers.get("authorization", "")
    if not old.startswith(_SCHEME):
        return {}
    signer = next((signer for made, signer in list(_recent) if made == old), None)
    if signer is None:
        raise RunopsyError(
            "the changed request has an AWS signature that botocore did not make, so it cannot be signed again; "
            "use a bearer token, or change a tool that is a function step"
        )
    covered = old.partition("SignedHeaders=")[2].partition(",")[0].split(";")
    kept = {name: headers[name] for name in covered if name in headers and name not in _MADE_ANEW}
    request = sys.modules["botocore.awsrequest"].AWSRequest(method=method, url=url, headers=kept, data=body)
    with calls.unrecorded():
        signer.add_auth(request)
    return {name.lower(): value for name, value in request.headers.items()}

"""GitHub's REST API for one repository: paging, rate limits and retries."""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import httpx

from runopsy_adapter.wire.conversation import Json
from runopsy_core.errors import RunopsyError
from runopsy_replay.cloud.access import RemoteRepository

ATTEMPTS = 5
LONGEST_WAIT = 300
"""Seconds. A rate limit that lasts longer is an error."""
_ADVICE = {
    401: "the token is wrong or has expired",
    403: "the token needs write access to Actions, and to Secrets for storing them",
    404: "check the remote, and that the token may see this repository",
    410: "it has expired, so replay again",
}


class Rejected(RunopsyError):
    """GitHub did not do it."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Unanswered(RunopsyError):
    """GitHub may or may not have done it."""


def _rate_limit_wait(response: httpx.Response, attempt: int) -> float | None:
    headers = response.headers
    if response.status_code not in (403, 429):
        return None
    if headers.get("retry-after", "").isdecimal():
        return int(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdecimal():
        return max(0, int(headers["x-ratelimit-reset"]) - time.time()) + 1
    return 60.0 * 2**attempt if response.status_code == 429 or "rate limit" in response.text.lower() else None


class GitHub:
    def __init__(self, place: RemoteRepository, token: str, say: Callable[[str], None]) -> None:
        self.place, self._token, self._say = place, token, say
        self._url = f"{place.api}/repos/{place.name}"
        headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        # httpx drops Authorization on a redirect to another origin, such as an artifact's storage.
        self._client = httpx.Client(
            headers={**headers, "Authorization": f"Bearer {token}", "User-Agent": "runopsy-replay"},
            follow_redirects=True,
            timeout=30,
        )

    def call(self, method: str, path: str, *, once: bool = False, **options: Any) -> httpx.Response:
        """With `once`, the call is repeated only when GitHub certainly did not act on it."""
        url = path if "://" in path else self._url + path
        for attempt in itertools.count():
            wait = 0.5 * 2**attempt
            failure: RunopsyError
            try:
                response = self._client.request(method, url, **options)
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                failure = Rejected(f"Cannot reach {self.place.api} ({error}); check the network, and try again.")
            except httpx.HTTPError as error:
                failure = Unanswered(f"GitHub's reply was lost ({type(error).__name__}).")
            else:
                if response.is_success:
                    return response
                if (limited := _rate_limit_wait(response, attempt)) is not None:
                    wait = limited
                    failure = Rejected(f"GitHub's rate limit is used up; try again in {wait / 60 + 0.5:.0f} min.")
                elif response.is_server_error:
                    failure = Unanswered(f"GitHub answered {response.status_code}, a fault on its side.")
                else:
                    raise self._rejection(response)
            if attempt + 1 == ATTEMPTS or wait > LONGEST_WAIT or (once and isinstance(failure, Unanswered)):
                break
            self._say(f"{str(failure).partition(';')[0].rstrip('.')}; trying again in {wait:.1f} s.")
            time.sleep(wait)
        raise failure

    def _rejection(self, response: httpx.Response) -> Rejected:
        try:
            said = str(response.json()["message"]).replace(self._token, "[REDACTED]")[:300]
        except (ValueError, KeyError, TypeError):
            said = response.reason_phrase
        status = response.status_code
        advice = f"; {_ADVICE[status]}" if status in _ADVICE else ""
        return Rejected(f"GitHub answered {status} for {self.place.name} ({said}){advice}.", status)

    def _document(self, response: httpx.Response) -> Json:
        try:
            return dict(response.json())
        except (ValueError, TypeError):
            raise RunopsyError(f"{self.place.api} does not answer as GitHub does; check the host or proxy.") from None

    def get(self, path: str) -> Json:
        return self._document(self.call("GET", path))

    def listing(self, path: str, key: str, **filters: str) -> Iterator[Json]:
        response = self.call("GET", path, params={**filters, "per_page": 100})
        while True:
            yield from self._document(response).get(key, ())
            following = response.links.get("next", {}).get("url")
            if not following:
                return
            if not following.startswith(f"{self.place.api}/"):
                raise RunopsyError(
                    f"The next page is not at {self.place.api}, so the token is not sent; check the host."
                )
            response = self.call("GET", following)

"""urllib3 1.26 and 2, and so boto3, where a pool makes one attempt at a request."""

import functools
import http.client
from typing import Any

from runopsy_adapter.seams import requests_seam, urllib_seam
from runopsy_adapter.seams.coverage import covered
from runopsy_adapter.seams.exchange import Exchange, Served
from runopsy_adapter.seams.in_flight import handing_down, is_handing_down, was_seen
from runopsy_adapter.seams.uploads import read_body
from runopsy_adapter.wire.http import full_url


def patch(module: Any) -> None:
    make_request = module.HTTPConnectionPool._make_request
    prepare_proxy = module.HTTPSConnectionPool._prepare_proxy
    # In 1.26 an attempt gives the response of `http.client`, and the pool wraps that.
    is_wrapped = "response_conn" in make_request.__code__.co_varnames

    @functools.wraps(make_request)
    def make_request_in_run(pool: Any, connection: Any, method: str, target: str, **options: Any) -> Any:
        if (context := covered()) is None or was_seen(method, target):
            return make_request(pool, connection, method, target, **options)
        headers = list((options.get("headers") or {}).items())
        content_type = next((value for name, value in headers if name.lower() == "content-type"), None)
        body, upload = read_body(context, options.get("body"), content_type)
        exchange = Exchange(context, method, full_url(pool.scheme, pool.host, pool.port, target), headers, body)
        preloads = is_wrapped and options.get("preload_content", True)
        if exchange.answer is not None:
            reply = exchange.replay()
            if not is_wrapped:
                response = urllib_seam.served_response(method, exchange.url, reply)
                response.msg = response.headers  # Only urllib puts the reason there.
                return response
            response = _served(pool, method, target, reply, options)
        else:
            if upload and not upload.is_replaced(exchange):
                options["body"] = upload
            elif exchange.changed:
                options |= {"body": exchange.body, "headers": dict(exchange.changed_headers()), "chunked": False}
            if preloads:
                options["preload_content"] = False
            target = exchange.target_on_same_server(target)
            with exchange, handing_down(method, target):
                response = make_request(pool, connection, method, target, **options)
            is_plain = isinstance(response, http.client.HTTPResponse)
            (urllib_seam.tee if is_plain else requests_seam.tee)(response, exchange)
        if preloads:
            response._body = response.read(decode_content=response.decode_content)
        return response

    @functools.wraps(prepare_proxy)
    def prepare_proxy_in_run(pool: Any, connection: Any) -> None:
        """The tunnel is opened with the request, which the gate has yet to see."""
        if covered() is None or is_handing_down():
            return prepare_proxy(pool, connection)  # type: ignore[no-any-return]
        connection.connect = lambda: None
        try:
            prepare_proxy(pool, connection)
        finally:
            del connection.connect

    module.HTTPConnectionPool._make_request = make_request_in_run
    module.HTTPSConnectionPool._prepare_proxy = prepare_proxy_in_run


def _served(pool: Any, method: str, target: str, reply: Served, options: dict[str, Any]) -> Any:
    response = requests_seam.served_response(method, target, reply)
    response.decode_content = options.get("decode_content", True)
    response.retries = options.get("retries")
    response._pool, response._connection = pool, options.get("response_conn")
    return response

"""The HTTP server: its socket, its routes, and who may call them."""

from __future__ import annotations

import hmac
import ipaddress
import re
import socket
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np
import orjson
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from rayvive.errors import RayviveError
from rayvive.runtime.agent import Agent
from rayvive.serving.openapi import openapi_document, page
from rayvive.serving.protocol import act, act_batch

MAX_BODY_BYTES = 16 * 2**20
_SECONDS_TO_FINISH = 25  # within the 30 that Kubernetes allows after SIGTERM
_LOCAL_HOST = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", re.IGNORECASE)

Endpoint = Callable[[Request], Awaitable[Response]]


def open_socket(host: str, port: int, loopback_only: bool) -> socket.socket:
    """Listen on an address.

    Raises:
        RayviveError: It is taken or unknown, or other machines could reach it despite `loopback_only`.
    """
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        if loopback_only and not ipaddress.ip_address(address[0]).is_loopback:
            raise RayviveError(
                f"Other machines can reach {host}. Set RAYVIVE_TOKEN to a secret that clients must send, "
                "or pass --no-token to let anyone use the agent."
            )
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise RayviveError(
            f"Cannot listen on {host!r}, port {port} ({error}). Check --host and --port."
        ) from None


def serve(app: Starlette, listener: socket.socket) -> None:
    """Answer requests until a signal comes, and then finish those under way."""
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        ws="none",
        lifespan="off",
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    uvicorn.Server(config).run([listener])


def make_app(agent: Agent, token: str | None, local_only: bool) -> Starlette:
    """Return the ASGI application that serves `agent`.

    Args:
        agent: The agent to serve.
        token: What clients must send as `Authorization: Bearer TOKEN`, if anything.
        local_only: Refuse a Host header that names another machine. A web page can otherwise reach
            loopback through a DNS name of its own.
    """
    document = openapi_document(agent, token is not None)

    def guarded(endpoint: Endpoint) -> Endpoint:
        async def checked(request: Request) -> Response:
            if local_only and not _LOCAL_HOST.fullmatch(request.headers.get("host", "localhost")):
                raise HTTPException(400, "This server answers only to localhost. Start it with a token.")
            if token is not None and not _has_token(request, token):
                advice = "Send the server's token in the header `Authorization: Bearer TOKEN`."
                raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
            return await endpoint(request)

        return checked

    def acting(answer: Callable[[Agent, Any], dict[str, Any]]) -> Endpoint:
        async def endpoint(request: Request) -> Response:
            body = await _read_json(request)
            try:
                # A step takes less time than handing it to a thread would.
                with np.errstate(all="ignore"):
                    return _json_response(answer(agent, body))
            except RayviveError as error:
                raise HTTPException(422, str(error)) from None
            except RecursionError:
                raise HTTPException(422, "The body nests more deeply than any space does.") from None

        return endpoint

    routes = [
        Route("/act", guarded(acting(act)), methods=["POST"]),
        Route("/act/batch", guarded(acting(act_batch)), methods=["POST"]),
        Route("/health", _fixed(_json_response({"status": "ok"}))),
        Route("/openapi.json", guarded(_fixed(_json_response(document)))),
        *(Route(path, guarded(_fixed(HTMLResponse(page(agent, document))))) for path in ("/", "/docs")),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _refusal})


def _has_token(request: Request, token: str) -> bool:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode())


async def _read_json(request: Request) -> Any:
    body, size = bytearray(), int(request.headers.get("content-length", 0))
    try:
        chunks = request.stream()
        while size <= MAX_BODY_BYTES and (chunk := await anext(chunks)):
            body += chunk
            size = max(size, len(body))
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut short.") from None
    if size > MAX_BODY_BYTES:
        raise HTTPException(
            413, f"The body is over the limit of {MAX_BODY_BYTES >> 20} MiB. Send less at once."
        )
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError as error:
        place = error.doc[error.pos : error.pos + 20]
        raise HTTPException(400, f"The body is not valid JSON at {place!r}: {error}.") from None


def _fixed(response: Response) -> Endpoint:
    async def endpoint(request: Request) -> Response:
        return response

    return endpoint


async def _refusal(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return _json_response({"error": error.detail}, status_code=error.status_code, headers=error.headers)


def _json_response(content: Any, **options: Any) -> Response:
    # orjson leaves arrays that are not contiguous to `default`.
    text = orjson.dumps(content, np.ndarray.tolist, orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)
    return Response(text, media_type="application/json", **options)

"""What a request must pass before the service spends memory or time on it."""

import asyncio
import hmac
import ipaddress
from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cvqa.serving.batching import Monitor
from cvqa.serving.limits import Limits

DOCS_FILES = "/static-offline-docs"
_OPEN_PATHS = ("/", "/health", "/docs", "/openapi.json")


def refusal(
    path: str, status: int, detail: str, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    if not path.startswith("/v1/"):
        return JSONResponse({"detail": detail}, status, headers)
    kind = "server_error" if status >= 500 else "invalid_request_error"
    error = {"message": detail, "type": kind, "param": None, "code": None}
    return JSONResponse({"error": error}, 400 if status == 422 else status, headers)


class Admission:
    """ASGI middleware, since FastAPI reads a whole upload before it runs a route's own checks."""

    def __init__(self, app: ASGIApp, limits: Limits, monitor: Monitor) -> None:
        self._app, self._limits = app, limits
        # Only the event loop's thread touches these.
        self._admitted = self._admitted_bytes = 0
        # Each upload's deadline and its bytes so far, the longest silent first.
        self._uploads: dict[asyncio.Timeout, bytearray] = {}
        monitor.queue.set_function(lambda: self._admitted + len(self._uploads))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = Request(scope, receive)
        try:
            self._check_caller(request)
            if request.method == "POST" and scope["path"] not in _OPEN_PATHS:
                await self._admit(request, send)
            else:
                await self._app(scope, receive, send)
        except HTTPException as error:
            reply = refusal(scope["path"], error.status_code, error.detail, error.headers)
            await reply(scope, receive, send)
        except ClientDisconnect:
            return

    def _check_caller(self, request: Request) -> None:
        # Any web site can point its own name at 127.0.0.1, and then read the replies.
        if self._limits.local_names_only and not _is_local(request):
            detail = "Call this service as localhost, or give it a CVQA_TOKEN to use another name."
            raise HTTPException(403, detail)
        path = request.scope["path"]
        if self._limits.token is None or path in _OPEN_PATHS or path.startswith(f"{DOCS_FILES}/"):
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode(), self._limits.token.encode())
        if scheme.lower() != "bearer" or not matches:
            detail = "The token is missing or wrong. Send it as `Authorization: Bearer TOKEN`."
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})

    async def _admit(self, request: Request, send: Send) -> None:
        self._check_size(int(request.headers.get("content-length", 0)))
        self._check_queue()  # Spares the caller an upload that would be refused.
        # A place in the queue is taken only by a whole request, so a stalled one keeps nobody out.
        body = await self._read_body(request)
        self._check_queue()
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await request.receive()

        self._admitted += 1
        self._admitted_bytes += len(body)
        try:
            await self._app(request.scope, replay, send)
        finally:
            self._admitted -= 1
            self._admitted_bytes -= len(body)

    async def _read_body(self, request: Request) -> bytes:
        body, seconds = bytearray(), self._limits.upload_seconds
        deadline = asyncio.timeout(seconds)
        try:
            async with deadline:
                self._keep(deadline, body)
                async for chunk in request.stream():
                    if self._uploads.pop(deadline, None) is None:  # Dropped as this chunk came.
                        raise TimeoutError
                    body += chunk
                    self._check_size(len(body))  # A chunked body declares no length.
                    self._keep(deadline, body)
        except TimeoutError:
            dropped = deadline not in self._uploads
            cause = "stalled while others waited" if dropped else f"took over {seconds:g} seconds"
            raise HTTPException(408, f"The upload {cause}.", {"Connection": "close"}) from None
        finally:
            self._uploads.pop(deadline, None)
        return bytes(body)

    def _keep(self, deadline: asyncio.Timeout, body: bytearray) -> None:
        """Make room for an upload by dropping those that have been silent the longest.

        Uploads and admitted requests together hold no more than a queue of the largest requests.
        """
        limits, uploads = self._limits, self._uploads
        room = limits.queue * limits.body_bytes - self._admitted_bytes - len(body)
        if room < 0:  # Only a full queue leaves too little for one upload.
            self._check_queue()
        while len(uploads) >= limits.uploads or sum(map(len, uploads.values())) > room:
            uploads.pop(silent := next(iter(uploads))).clear()
            if not silent.expired():
                silent.reschedule(0)
        uploads[deadline] = body

    def _check_queue(self) -> None:
        if self._admitted >= self._limits.queue:
            detail = "The service is busy: its queue is full. Try again shortly."
            raise HTTPException(503, detail, {"Retry-After": "1"})

    def _check_size(self, size: int) -> None:
        if size > (limit := self._limits.body_bytes):
            raise HTTPException(
                413, f"The upload is over {limit / 1e6:g} MB. Send a smaller image."
            )


def _is_local(request: Request) -> bool:
    try:
        name = request.url.hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False

"""The HTTP server, which does not wait for callers that send nothing."""

import asyncio

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

_SHUTDOWN_SECONDS = 30


def http_server(app: ASGIApp, idle_seconds: float) -> uvicorn.Server:
    class Impatient(H11Protocol):
        """uvicorn's own timeout starts only after a reply, and ends at the next byte."""

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self.loop.call_later(idle_seconds, self._look, None)

        def _look(self, finished: object) -> None:
            """`finished` is the last request, if it was over at the look before."""
            idle = self.cycle is None or self.cycle.response_complete
            if idle and self.cycle is finished:
                self.transport.close()
            elif not self.transport.is_closing():
                self.loop.call_later(idle_seconds, self._look, self.cycle if idle else None)

        def shutdown(self) -> None:
            if self.cycle and self.cycle.more_body:  # Only whole requests are still answered.
                self.transport.close()
            else:
                super().shutdown()

    config = uvicorn.Config(
        app, http=Impatient, log_level="warning", timeout_graceful_shutdown=_SHUTDOWN_SECONDS
    )
    return uvicorn.Server(config)

"""What the service tells Prometheus."""

import time
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cvqa.serving.answer import Answer

_TIMED = ("/ask", "/v1/chat/completions")
_SECONDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Monitor:
    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.queue = Gauge("cvqa_queue", "Requests uploading, waiting or running.", registry=own)
        self.seconds = Histogram(
            "cvqa_request_seconds",
            "From a request's headers to its reply.",
            ["route", "status"],
            buckets=_SECONDS,
            registry=own,
        )
        self._answers = Counter("cvqa_answers", "Questions answered.", registry=own)
        self._abstained = Counter("cvqa_abstained", "Answers that abstained.", registry=own)
        self._unfamiliar = Counter("cvqa_unfamiliar", "Answers on unfamiliar input.", registry=own)

    def count(self, answers: Iterable[Answer]) -> None:
        for answer in answers:
            self._answers.inc()
            self._abstained.inc(answer.abstained)
            self._unfamiliar.inc(answer.familiar is False)


class Stopwatch:
    """ASGI middleware. It lies outside the gate, so that refusals are counted too."""

    def __init__(self, app: ASGIApp, monitor: Monitor) -> None:
        self._app, self._seconds = app, monitor.seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, replied = time.perf_counter(), False

        def observe(status: int) -> None:
            if scope.get("path") in _TIMED:
                self._seconds.labels(scope["path"], status).observe(time.perf_counter() - started)

        async def watched(message: Message) -> None:
            nonlocal replied
            if message["type"] == "http.response.start":
                replied = True
                observe(message["status"])
            await send(message)

        try:
            await self._app(scope, receive, watched)
        except Exception:
            if not replied:
                observe(500)
            raise

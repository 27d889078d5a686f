"""The connection under the `openai` client, which limits what is sent and what is accepted."""

import json
import os
import re
import threading
import time
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

import httpx2
import openai

from cvqa.choice.cues.cue import ReplyOutcome
from cvqa.choice.cues.params import KEY_VARIABLE, EndpointParams
from cvqa.core.errors import CvqaError

_MOST_BYTES = 1_000_000
_SHORTEST_KEY = 12
# The client adds headers from OPENAI_* variables. Those are for OpenAI, not for any endpoint.
_SENT = ("host", "accept", "accept-encoding", "content-type", "content-length", "user-agent")
_READ = ("retry-after", "retry-after-ms", "x-should-retry")
# By `finish_reason`, in the words of several services. Some give none for a finished reply.
_OUTCOMES: dict[ReplyOutcome, tuple[str, ...]] = {
    "finished": ("", "stop", "stop_sequence", "end_turn", "eos", "eos_token", "complete"),
    "cut_off": ("length", "max_tokens", "model_length"),
    "refused": ("content_filter", "refusal", "safety", "sensitive", "recitation"),
}


class Connection(httpx2.Client):
    """Only it holds the key, so the client can neither log the key nor quote it in an error.

    It follows no redirect. The client tries again after any `httpx2.RequestError` from `send`.
    """

    def __init__(self, params: EndpointParams) -> None:
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not re.fullmatch(r"[!-~]*", self._key):
            raise CvqaError(f"{KEY_VARIABLE} must be ASCII without spaces.")
        super().__init__(limits=httpx2.Limits(max_connections=params.concurrency))
        self._limits, self._resume_at = params, 0.0
        self.stopped = threading.Event()

    def before_retry(self, retry: openai.RetryEvent) -> None:
        """The client gives up on a `CancelledError`, and ignores other errors from here."""
        if (wait := retry.server_delay or 0) > self._limits.longest_wait:
            raise CancelledError(
                f"asks to wait {wait:,.0f} s (status {retry.status_code}), "
                "which is over cues.endpoint.longest_wait."
            )
        self._wait(0)
        # A rate limit is the account's, so every thread waits.
        self._resume_at = max(self._resume_at, time.monotonic() + wait)

    def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        self._wait(self._resume_at - time.monotonic())
        request.headers = httpx2.Headers(_only(request.headers, _SENT))
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"
        response, text = self._exchange(request)
        # Some services quote the key back. A short one is a stand-in, and may be any word.
        if len(self._key) >= _SHORTEST_KEY:
            text = text.replace(self._key, f"${KEY_VARIABLE}")
        if response.is_success and (fault := _fault(text)):
            raise httpx2.DecodingError(f"a reply that {fault}: {text[:200]!r}")
        headers = {**_only(response.headers, _READ), "content-type": "application/json"}
        return httpx2.Response(response.status_code, headers=headers, text=text, request=request)

    def _exchange(self, request: httpx2.Request) -> tuple[httpx2.Response, str]:
        deadline, content = time.monotonic() + self._limits.timeout, bytearray()
        response = super().send(request, stream=True, follow_redirects=False)
        try:
            for chunk in response.iter_bytes():
                content += chunk
                # The client times each read, so a reply that drips would never time out.
                if time.monotonic() > deadline or len(content) > _MOST_BYTES:
                    raise httpx2.ReadError("a reply that was too slow or too long")
        finally:
            response.close()
        return response, content.decode(errors="replace")

    def _wait(self, seconds: float) -> None:
        if self.stopped.wait(max(seconds, 0)):
            raise CancelledError("was not called, as the stage is stopping.")


def _only(headers: httpx2.Headers, names: tuple[str, ...]) -> dict[str, str]:
    return {name: headers[name] for name in names if name in headers}


def reply_outcome(finish_reason: object) -> ReplyOutcome | None:
    """None if the service failed part of the way, as with `error` or `abort`."""
    reason = str(finish_reason or "").lower()
    return next((outcome for outcome, reasons in _OUTCOMES.items() if reason in reasons), None)


def _fault(text: str) -> str | None:
    """Proxies answer 200 with a page of their own, and gateways with an error."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        choice = json.loads(text)["choices"][0]
        outcome = reply_outcome(reason := choice.get("finish_reason"))
        if not outcome or (outcome == "finished" and choice.get("error")):
            return f"was not finished (finish_reason {reason!r:.50})"
        if reason or isinstance(choice.get("message"), dict):
            return None
    return "is no chat completion"

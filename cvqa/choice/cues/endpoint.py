"""Cues from any OpenAI-compatible chat endpoint."""

import base64
import io
import json
import os
import random
import re
import threading
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

import httpx

from cvqa.backbones.hashed_images import load_hashed_image
from cvqa.choice.cues.cue import OptionCues, Request
from cvqa.choice.cues.params import KEY_VARIABLE, EndpointParams, PromptName
from cvqa.choice.cues.parsing import parse_json
from cvqa.choice.cues.prompts import json_prompt
from cvqa.choice.cues.replies import Writer
from cvqa.core.errors import CvqaError

_IMAGE_SIDE = 768
_MOST_BYTES = 1_000_000
_SHORTEST_KEY = 12
_PASSING = {408, 409, 425, 429}
_POLICY = re.compile(r"content[_ ](policy|filter|management)|moderation", re.IGNORECASE)


class _TryAgain(Exception):
    def __init__(self, cause: str, wait: float | None = None) -> None:
        super().__init__(cause)
        self.wait = wait


class Endpoint(Writer):
    advice = "Once the endpoint is mended, raise cues.endpoint.ask_again to ask for those again."

    def __init__(self, params: EndpointParams, prompt: PromptName) -> None:
        self._params, self._prompt, self.concurrency = params, prompt, params.concurrency
        self.ask_again = params.ask_again
        url = httpx.URL(params.url or "")
        path = url.path.rstrip("/").removesuffix("/chat/completions")
        self._url = url.copy_with(path=f"{path}/chat/completions")
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not re.fullmatch(r"[!-~]*", self._key):
            raise CvqaError(f"{KEY_VARIABLE} must be ASCII without spaces.")
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        limits = httpx.Limits(max_connections=params.concurrency)
        self._client = httpx.Client(headers=headers, timeout=params.timeout, limits=limits)
        self._stopped = threading.Event()
        self._resume_at = 0.0

    def identify(self, request: Request, attempt: int) -> list[object]:
        # Without the address: the same model behind another port must not be paid again.
        return [self._params.model, request.image, json_prompt(request, self._prompt, attempt)]

    def parse(self, reply: str, request: Request) -> list[OptionCues]:
        return parse_json(reply, len(request.options))

    def stop(self) -> None:
        self._stopped.set()

    def close(self) -> None:
        self._client.close()

    def ask(self, request: Request, attempt: int) -> str:
        content = [
            {"type": "image_url", "image_url": {"url": _data_address(request)}},
            {"type": "text", "text": json_prompt(request, self._prompt, attempt)},
        ]
        body = {"model": self._params.model, "messages": [{"role": "user", "content": content}]}
        failures, params = 0, self._params
        while True:
            self._wait()
            try:
                return self._call(body)
            except _TryAgain as failure:
                if (failures := failures + 1) > params.retries:
                    raise self._error(f"failed {failures} times, last with {failure}") from None
                if failure.wait is None:
                    backoff = random.uniform(0.25, 0.5) * 2**failures
                    self._stopped.wait(min(backoff, params.longest_wait))
                elif failure.wait > params.longest_wait:
                    raise self._error(f"asks to wait {failure.wait:,.0f} s ({failure})") from None
                else:  # A limit is the account's, so every thread waits.
                    self._resume_at = max(self._resume_at, time.monotonic() + failure.wait)

    def _wait(self) -> None:
        while not self._stopped.wait(max(self._resume_at - time.monotonic(), 0)):
            if time.monotonic() >= self._resume_at:
                return
        raise self._error("was not called, as the stage is stopping")

    def _call(self, body: object) -> str:
        """The model's words, which are empty if it refused."""
        response, text = self._post(body)
        # Some services quote the key back. A short one is a stand-in, and may be any word.
        if len(self._key) >= _SHORTEST_KEY:
            text = text.replace(self._key, f"${KEY_VARIABLE}")
        status = response.status_code
        cause = f"status {status}: {text[:200]!r}"
        if status in _PASSING or status >= 500:
            raise _TryAgain(cause, _retry_after(response.headers.get("retry-after", "")))
        if status in (400, 403, 422) and _POLICY.search(text):
            return ""
        if status != 200:
            advice = f". Is {KEY_VARIABLE} right?" if status in (401, 403) else ""
            raise self._error(f"answered with {cause}{advice}")
        try:
            content = json.loads(text)["choices"][0]["message"].get("content") or ""
            return (
                content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
            )
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise _TryAgain(f"a reply that is no chat completion ({cause})") from None

    def _post(self, body: object) -> tuple[httpx.Response, str]:
        deadline, content = time.monotonic() + self._params.timeout, bytearray()
        try:
            with self._client.stream("POST", self._url, json=body) as response:
                for chunk in response.iter_bytes():
                    content += chunk
                    # httpx times each read, so a reply that drips would never time out.
                    if time.monotonic() > deadline or len(content) > _MOST_BYTES:
                        raise _TryAgain("a reply that was too slow or too long")
        except httpx.HTTPError as error:
            raise _TryAgain(f"{type(error).__name__}: {error}") from None
        return response, content.decode(errors="replace")

    def _error(self, what: str) -> CvqaError:
        return CvqaError(
            f"{self._url.copy_with(query=None)} {what}\n"
            "Every reply so far is kept, and `dvc repro` asks only for the rest."
        )


def _retry_after(header: str) -> float | None:
    """Seconds, from a number or a date."""
    if re.fullmatch(r"\d+(\.\d+)?", header.strip()):
        return float(header)
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(header).timestamp() - time.time(), 0)
    return None


def _data_address(request: Request) -> str:
    """A JPEG of the pixels alone, so that no metadata leaves the machine."""
    image = load_hashed_image(request.path, request.image)
    image.thumbnail((_IMAGE_SIDE, _IMAGE_SIDE))
    image.save(file := io.BytesIO(), "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"

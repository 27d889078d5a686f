"""Cues from an OpenAI-compatible service: the prompts, and asking with them."""

import base64
import io
import re
import threading
from concurrent.futures import CancelledError
from typing import Any

import httpx2
import openai
from openai.lib import rate_limit_retry_budget
from openai.types.chat.chat_completion import Choice

from cvqa.choice.cues.connection import Connection, reply_outcome
from cvqa.choice.cues.cue import CueRequest, OptionCues, Reply
from cvqa.choice.cues.params import KEY_VARIABLE, EndpointParams, PromptName
from cvqa.choice.cues.parsing import parse_json
from cvqa.core.errors import CvqaError
from cvqa.data.images import load_hashed_image

GUIDANCE: dict[PromptName, str] = {
    "full": (
        "Think about what would settle this question for someone who looks at the picture. "
        "For an object, that is its parts, shape and colour. For a count, it is how many stand "
        "apart. For writing, it is the letters. For a place or a relation, it is what lies next "
        "to what. Be concrete, tell the options apart, and do not say which is correct."
    ),
    "minimal": "Give visual cues for the options.",
}

_JSON_FORM = """\
Reply with JSON alone, with one entry for each option, in their order:
{"options": [{"positive": [CUE, CUE], "negative": [CUE, CUE]}]}
Positive cues must be in the picture if that option is the answer, and negative cues must not be. \
A CUE is a list of three short noun phrases that word the same thing differently."""


def json_prompt(request: CueRequest, prompt: PromptName, attempt: int) -> str:
    options = "\n".join(f"{number}. {text}" for number, text in enumerate(request.options, 1))
    again = f"\nThis is try {attempt + 1}: choose cues that are easier to see." if attempt else ""
    asked = f"Question: {request.question}\nOptions:\n{options}"
    return f"{GUIDANCE[prompt]}\n{asked}\n{_JSON_FORM}{again}"


_IMAGE_SIDE = 768
_REFUSAL = re.compile(
    r"invalid_prompt|content[_ ](policy|filter|management)|moderation", re.IGNORECASE
)


class Endpoint:
    advice = "Once the endpoint is mended, raise cues.endpoint.ask_again to ask for those again."

    def __init__(self, params: EndpointParams, prompt: PromptName) -> None:
        if not params.url:  # The client would turn to OpenAI's own address.
            raise CvqaError("the source endpoint needs cues.endpoint.url.")
        self._params, self._prompt = params, prompt
        self.concurrency, self.ask_again = params.concurrency, params.ask_again
        self.token_limit = params.max_completion_tokens or params.max_tokens
        url = httpx2.URL(params.url)
        path = url.path.rstrip("/").removesuffix("/chat/completions")
        self._connection = Connection(params)
        self._client = openai.OpenAI(
            base_url=url.copy_with(path=path, query=None, fragment=None),
            default_query=dict(url.params),
            api_key="added by the connection",
            http_client=self._connection,
            timeout=params.timeout,
            max_retries=params.retries,
            on_retry=self._connection.before_retry,
        )

    def identify(self, request: CueRequest, attempt: int) -> list[object]:
        """All that decides the reply."""
        # Without the address: the same model behind another port must not be paid again.
        # Without the token limit, which changes no reply that it does not cut off.
        asked = [self._params.model, request.image, json_prompt(request, self._prompt, attempt)]
        return [*asked, *sorted(self._sampling().items())]

    def parse(self, reply: str, request: CueRequest) -> list[OptionCues]:
        return parse_json(reply, len(request.options))

    def stop(self) -> None:
        """Begin no further call."""
        self._connection.stopped.set()

    def close(self) -> None:
        self._client.close()

    def ask(self, request: CueRequest, attempt: int) -> Reply:
        try:
            return self._reply(self._complete(request, attempt))
        except openai.APIStatusError as error:
            status, text = error.status_code, error.response.text
            if status in (400, 403, 422) and _REFUSAL.search(text):
                return Reply("", "refused")
            advice = f". Is {KEY_VARIABLE} right?" if status in (401, 403) else ""
            cause = f"answered with status {status}: {text[:300]!r}{advice}"
        except openai.APIConnectionError as error:
            last = f"{type(error.__cause__).__name__}: {error.__cause__}"
            cause = f"failed {self._params.retries + 1} times, last with {last}"
        except CancelledError as error:
            cause = str(error)
        raise CvqaError(
            f"{self._client.base_url}chat/completions {cause}\n"
            "Every reply so far is kept, and `dvc repro` asks only for the rest."
        )

    def _complete(self, request: CueRequest, attempt: int) -> Choice:
        params = self._params
        content: Any = [
            {"type": "image_url", "image_url": {"url": _data_address(request)}},
            {"type": "text", "text": json_prompt(request, self._prompt, attempt)},
        ]
        # Left alone, the client waits for two minutes at most. `longest_wait` decides instead.
        with rate_limit_retry_budget(threading.TIMEOUT_MAX):
            completion = self._client.chat.completions.create(
                model=params.model or "",
                messages=[{"role": "user", "content": content}],
                max_tokens=params.max_tokens or openai.omit,
                max_completion_tokens=params.max_completion_tokens or openai.omit,
                **self._sampling(),
            )
        return completion.choices[0]

    def _sampling(self) -> dict[str, Any]:
        """Only what the user set, since some models refuse these even at their defaults."""
        settings = {
            "temperature": self._params.temperature,
            "response_format": {"type": "json_object"} if self._params.json_mode else None,
        }
        return {name: value for name, value in settings.items() if value is not None}

    def _reply(self, choice: Choice) -> Reply:
        # The client does not validate: services leave the message out, or send it in parts.
        content = getattr(choice.message, "content", None)
        parts = content if isinstance(content, list) else [content]
        texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
        text = "".join(part for part in texts if isinstance(part, str))
        outcome = reply_outcome(choice.finish_reason)
        if outcome == "refused" or getattr(choice.message, "refusal", None):
            return Reply(text, "refused")
        if outcome == "cut_off":
            return Reply(text, "cut_off", self.token_limit)
        return Reply(text)


def _data_address(request: CueRequest) -> str:
    """A JPEG of the pixels alone, so that no metadata leaves the machine."""
    image = load_hashed_image(request.path, request.image)
    image.thumbnail((_IMAGE_SIDE, _IMAGE_SIDE))
    image.save(file := io.BytesIO(), "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"

"""OpenAI's chat format: a question from a conversation, and an answer as a completion."""

import json
import time
import uuid
from dataclasses import asdict
from typing import Any, Literal

from pydantic import BaseModel, Field, field_validator
from starlette.responses import JSONResponse, Response

from cvqa.core.errors import CvqaError
from cvqa.serving.answer import Answer
from cvqa.serving.requests import Asked, from_data_url

MODEL_NAME = "cvqa"
_NO_ADDRESS = "An image must be a data URL in base64. The service opens no path and no other URL."


class ImageUrl(BaseModel):
    url: str


class Part(BaseModel):
    type: str
    text: str = ""
    image_url: ImageUrl | str = ""

    @property
    def url(self) -> str:
        return self.image_url if isinstance(self.image_url, str) else self.image_url.url


class Message(BaseModel):
    role: str
    content: list[Part] = Field(default_factory=list)

    @field_validator("content", mode="before")
    @classmethod
    def _as_parts(cls, content: object) -> object:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


class ChatBody(BaseModel):
    """Other fields, such as `model` and `temperature`, are accepted and have no effect."""

    messages: list[Message]
    stream: bool | None = None
    n: Literal[1] | None = None
    options: list[str] | None = Field(None, description="cvqa's own, as in `/ask`.")

    def asked(self) -> Asked:
        """The user's last words, about the last image that they sent."""
        turns = [message.content for message in self.messages if message.role == "user"]
        if other := {part.type for turn in turns for part in turn} - {"text", "image_url"}:
            raise CvqaError(f"A message may hold text and image_url, not {min(other)!r}.")
        shown = [own for turn in turns if (own := [p.url for p in turn if p.type == "image_url"])]
        if not shown:
            raise CvqaError("No message of the user has an image_url. cvqa answers about an image.")
        if len(shown[-1]) > 1:
            raise CvqaError(f"Send one image in a message, not {len(shown[-1])}.")
        texts = ("\n".join(p.text for p in turn if p.type == "text") for turn in reversed(turns))
        question = next(filter(None, texts), "")
        return Asked(from_data_url(shown[-1][0], _NO_ADDRESS), [question], self.options)


def completion(answer: Answer, stream: bool) -> Response:
    """A stream has the whole answer in its first event, since it is chosen as a whole."""
    common = {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "created": int(time.time()),
        "model": MODEL_NAME,
        "system_fingerprint": answer.model,
        "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
        "cvqa": asdict(answer),
    }

    def reply(kind: str, finish: str | None, **choice: object) -> dict[str, Any]:
        choices = [{"index": 0, "finish_reason": finish, "logprobs": None, **choice}]
        return {**common, "object": kind, "choices": choices}

    message = {"role": "assistant", "content": answer.answer}
    if not stream:
        return JSONResponse(reply("chat.completion", "stop", message=message))
    chunks = [
        reply("chat.completion.chunk", end, delta=d) for end, d in ((None, message), ("stop", {}))
    ]
    events = "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"])
    return Response(events, media_type="text/event-stream")


def model_entry(started: int) -> dict[str, Any]:
    return {"id": MODEL_NAME, "object": "model", "created": started, "owned_by": MODEL_NAME}

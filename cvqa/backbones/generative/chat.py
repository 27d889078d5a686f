"""Questions and answers as the tokens that a model's own chat template makes of them."""

import re
import threading
from functools import cached_property
from itertools import takewhile
from typing import Any

from PIL import Image

from cvqa.backbones.params import QUESTION
from cvqa.core.errors import CvqaError

_ASKED, _ANSWERED = "CVQAQUESTION", "CVQAANSWER"
_LARGE_IMAGE = 2048
_MOST_ASPECT = 200  # Qwen refuses a thinner image, so it is stretched.


class Chat:
    """A prompt is the image's part, which no question changes, and then the question's part."""

    def __init__(self, processor: Any, tokenizer: Any, prompt: str, name: str) -> None:
        self._processor, self._tokenizer, self._lock = processor, tokenizer, threading.Lock()
        special = {i: t.content for i, t in tokenizer.added_tokens_decoder.items() if t.special}
        special[processor.image_token_id] = str(processor.image_token)
        self._special = re.compile("|".join(map(re.escape, special.values())))
        if not processor.chat_template:
            raise CvqaError(f"{name} has no chat template. Choose its instruction-tuned version.")
        asked = processor.apply_chat_template([_asking()], add_generation_prompt=True)
        reply = {"role": "assistant", "content": [{"type": "text", "text": _ANSWERED}]}
        answered = processor.apply_chat_template([_asking(), reply])
        _, image, rest = asked.rpartition(str(processor.image_token))
        if _ASKED not in rest or not image or not answered.startswith(asked):
            raise CvqaError(f"the chat template of {name} does not put the image first.")
        # Each text is tokenized where it stands, since its tokens depend on what comes before it.
        self._question = image + rest.replace(_ASKED, self._as_text(prompt))
        self._closing = len(list(takewhile(special.__contains__, self._encode(image + rest))))
        self._probe = len(self._encode(image + rest)) - self._closing
        lead, _, after = answered.removeprefix(asked).partition(_ANSWERED)
        self._answer, self._before_answer = image + rest + lead, self._closing + self._probe
        ends = (token for token in self._encode(after) if token in special)
        self.end: int = next(ends, tokenizer.eos_token_id)
        """The token that closes an answer."""

    def image_part(self, image: Image.Image) -> tuple[dict[str, Any], int]:
        """The model's inputs for a whole prompt, and how many of its tokens are the image's."""
        least = -(-max(image.size) // _MOST_ASPECT)
        if min(image.size) < least:
            image = image.resize((max(image.width, least), max(image.height, least)))
        inputs = self._processor.apply_chat_template(
            [_asking(image)],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        )
        return dict(inputs), inputs["input_ids"].shape[1] - self._probe

    @cached_property
    def largest_image_part(self) -> list[int]:
        """The tokens of the part of a large, square image."""
        inputs, length = self.image_part(Image.new("RGB", (_LARGE_IMAGE,) * 2))
        return inputs["input_ids"][0, :length].tolist()

    def question_part(self, question: str, limit: int) -> tuple[list[int], bool]:
        """Its tokens, and whether the question had to be cut to its last `limit` tokens."""
        own = self._encode(question := self._as_text(question))
        if len(own) > limit:
            question = self._as_text(self.text(own[-limit:]))
        tokens = self._encode(self._question.replace(QUESTION, question))
        return tokens[self._closing :], len(own) > limit

    def answer(self, text: str) -> list[int]:
        """Without the closing token."""
        return self._encode(self._answer + self._as_text(text.strip()))[self._before_answer :]

    def text(self, tokens: list[int]) -> str:
        with self._lock:
            return self._tokenizer.decode(tokens, skip_special_tokens=True).strip()

    def _encode(self, text: str) -> list[int]:
        with self._lock:
            return self._tokenizer(text, add_special_tokens=False)["input_ids"]

    def _as_text(self, text: str) -> str:
        """A space keeps a user's `<image>` from being read as the special token."""
        return self._special.sub(lambda found: f"{found[0][0]} {found[0][1:]}", text)


def _asking(image: Image.Image | None = None) -> dict[str, Any]:
    shown = {"type": "image", "image": image} if image else {"type": "image"}
    return {"role": "user", "content": [shown, {"type": "text", "text": _ASKED}]}

"""Cues from a vision-language model on this machine, through transformers."""

import json
from functools import cached_property
from typing import Any

import torch

from cvqa.backbones.pretrained import load_frozen, load_processor
from cvqa.backbones.sources import pin
from cvqa.choice.cues.cue import CueRequest, OptionCues
from cvqa.choice.cues.params import LocalParams, PromptName
from cvqa.choice.cues.parsing import parse_ending
from cvqa.choice.cues.prompts import GUIDANCE, OPENINGS, plain_prompt
from cvqa.choice.cues.replies import Reply, Writer
from cvqa.core.hashing import derive_seed
from cvqa.data.images import load_hashed_image

_LATER_ATTEMPTS = {"do_sample": True, "temperature": 0.7, "top_k": 50}


class LocalModel(Writer):
    """It finishes two begun sentences for each option. Its reply is the JSON list of endings."""

    def __init__(
        self, params: LocalParams, prompt: PromptName, device: torch.device, precision: torch.dtype
    ) -> None:
        self._params, self._prompt, self._device, self._dtype = params, prompt, device, precision
        # Replies that 0.1 stored are named by the model without its template.
        self._source = pin(params.model, params.revision, template=False)

    def identify(self, request: CueRequest, attempt: int) -> list[object]:
        words = [plain_prompt(request, self._prompt), OPENINGS, self._params.max_tokens]
        return [self._source.revision, request.image, words, attempt]

    def parse(self, reply: str, request: CueRequest) -> list[OptionCues]:
        cues = [parse_ending(ending, GUIDANCE[self._prompt]) for ending in json.loads(reply)]
        return list(map(OptionCues, cues[::2], cues[1::2]))

    @torch.no_grad()
    def ask(self, request: CueRequest, attempt: int) -> Reply:
        (model, processor), shared = self._loaded, self._shared_inputs(request)
        begun = [opening.format(option) for option in request.options for opening in OPENINGS]
        own = processor.tokenizer(
            begun,
            add_special_tokens=False,
            split_special_tokens=True,
            padding=True,
            padding_side="left",
            return_tensors="pt",
        ).to(self._device)
        # The image and the prompt are most of the work, and all the sentences share them.
        past = model(**shared, use_cache=True, logits_to_keep=1).past_key_values
        past.batch_repeat_interleave(len(begun))
        joined = {
            key: torch.cat([shared[key].expand(len(begun), -1), own[key]], dim=1)
            for key in ("input_ids", "attention_mask")
        }
        # Only the first sentence is used, so a full stop ends it too.
        ends = torch.tensor(model.generation_config.eos_token_id).flatten().tolist()
        ends += processor.tokenizer.encode(".", add_special_tokens=False)[-1:]
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(derive_seed(self.identify(request, attempt)))
            tokens = model.generate(
                **joined,
                **(_LATER_ATTEMPTS if attempt else {"do_sample": False}),
                cache=past,
                eos_token_id=ends,
                max_new_tokens=self._params.max_tokens,
            )[:, joined["input_ids"].shape[1] :]
        endings = processor.tokenizer.batch_decode(tokens, skip_special_tokens=True)
        # A line break marks the sentences that the model ended itself.
        ended = torch.isin(tokens.cpu(), torch.tensor(ends)).any(1).tolist()
        marked = [text + "\n" * done for text, done in zip(endings, ended, strict=True)]
        return Reply(json.dumps(marked))

    def _shared_inputs(self, request: CueRequest) -> Any:
        processor, text = self._loaded[1], plain_prompt(request, self._prompt)
        # A question may spell a special token, like <image>.
        for mark in processor.tokenizer.get_added_vocab():
            text = text.replace(mark, " ") if mark.startswith("<") else text
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}
        chat = processor.apply_chat_template([turn], add_generation_prompt=True)
        image = load_hashed_image(request.path, request.image)
        return processor(text=chat, images=[image], return_tensors="pt").to(
            self._device, self._dtype
        )

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        model, _ = load_frozen("AutoModelForImageTextToText", self._source)
        processor = load_processor(self._source)
        if hasattr(processor.image_processor, "do_image_splitting"):
            processor.image_processor.do_image_splitting = False  # Tiles cost 17 times as much.
        for weight in model.parameters():  # Not the buffers: rotary positions need float32.
            weight.data = weight.data.to(self._dtype)
        return model.to(self._device), processor
